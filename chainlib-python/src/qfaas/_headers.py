"""The headers of a request or a response."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, MutableMapping
    from typing import Any
else:
    # `collections.abc` would import all of `collections`.
    from _collections_abc import Mapping, MutableMapping


class Headers(MutableMapping[str, str]):
    """Ignores the case of names. As in `requests`, `[name]` joins a repeated header's values by commas.

    `get_all` and `multi_items` keep them apart, and so does sending.
    """

    __slots__ = ("_fields",)

    def __init__(self, headers: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None) -> None:
        self._fields: dict[str, tuple[Any, ...]] = {}
        """By lower-case name: the name as written, then each value."""
        if type(headers) is Headers:
            self._fields = headers._fields.copy()
        elif headers is None:
            pass
        elif hasattr(headers, "items"):
            for name, value in headers.items():
                self[name] = value
        else:
            for name, value in headers:
                self.add(name, value)

    def add(self, name: str, value: str) -> None:
        """Adds a line, and keeps those of the same name."""
        name = _as_text(name)
        key = name.lower()
        self._fields[key] = (*self._fields.get(key, (name,)), value)

    def get_all(self, name: str) -> list[str]:
        """Each of the header's values, in order: `get_all("Set-Cookie")`."""
        return list(self._fields.get(name.lower(), ())[1:])

    getlist = get_all

    def multi_items(self) -> list[tuple[str, str]]:
        """A name and a value for each line."""
        return [(field[0], value) for field in self._fields.values() for value in field[1:]]

    def copy(self) -> Headers:
        return Headers(self)

    def __getitem__(self, name: str) -> str:
        field = self._fields[name.lower()]
        return field[1] if len(field) == 2 else ", ".join(map(_as_text, field[1:]))

    def __setitem__(self, name: str, value: str) -> None:
        name = _as_text(name)
        self._fields[name.lower()] = (name, value)

    def __delitem__(self, name: str) -> None:
        del self._fields[name.lower()]

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self._fields

    def __iter__(self) -> Iterator[str]:
        return (field[0] for field in self._fields.values())

    def __len__(self) -> int:
        return len(self._fields)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        ours = {key: self[key] for key in self._fields}
        return ours == {str(name).lower(): value for name, value in other.items()}

    def __repr__(self) -> str:
        return repr(dict(self))


def _as_text(text: str | bytes) -> str:
    return text.decode("latin-1") if isinstance(text, bytes) else text
