"""The `event` and `context` of a python3-http handler, with the methods that Flask gives them."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from .request import Request


class MissingParameterError(KeyError):
    """`event.query[name]` found nothing. Unless the handler catches it, the caller gets a 400."""


def _converted(value: str | None, default: Any, convert: Callable[[str], Any] | None) -> Any:
    if value is None:
        return default
    try:
        return convert(value) if convert else value
    except (ValueError, TypeError):
        return default


class Headers:
    """Request headers by any spelling of their name. Iterating gives (name, value) pairs."""

    __slots__ = ("_fields", "_parsed")

    def __init__(self, fields: str) -> None:
        self._fields = fields
        self._parsed: dict[str, str] | None = None

    def _all(self) -> dict[str, str]:
        if self._parsed is None:
            parsed: dict[str, str] = {}
            for line in self._fields.split("\r\n"):
                name, _, value = line.partition(":")
                # Look-ups read `_` as `-`, so X_Qfaas_Caller could pose as X-Qfaas-Caller.
                if name and "_" not in name:
                    name, value = name.title(), value.strip(" \t")
                    parsed[name] = f"{parsed[name]}, {value}" if name in parsed else value
            self._parsed = parsed
        return self._parsed

    def __getitem__(self, key: str) -> str:
        return self._all()[key.replace("_", "-").title()]

    def get(self, key: str, default: Any = None, type: Callable[[str], Any] | None = None) -> Any:
        return _converted(self._all().get(key.replace("_", "-").title()), default, type)

    def getlist(self, key: str, type: Callable[[str], Any] | None = None) -> list[Any]:
        value = self.get(key, None, type)
        return [] if value is None else [value]

    get_all = getlist

    def items(self, lower: bool = False) -> list[tuple[str, str]]:
        return [(name.lower() if lower else name, value) for name, value in self._all().items()]

    def keys(self, lower: bool = False) -> list[str]:
        return [name for name, _ in self.items(lower)]

    def values(self) -> list[str]:
        return list(self._all().values())

    def to_wsgi_list(self) -> list[tuple[str, str]]:
        return self.items()

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.get(key) is not None

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._all().items())

    def __len__(self) -> int:
        return len(self._all())

    def __str__(self) -> str:
        return "".join(f"{name}: {value}\r\n" for name, value in self) + "\r\n"

    def __repr__(self) -> str:
        return f"Headers({self.items()!r})"


class Query(dict[str, str]):
    """Each parameter's first value. `getlist` gives all of them."""

    def __init__(self, text: str) -> None:
        self._lists: dict[str, list[str]] = {}
        for pair in text.replace("+", " ").split("&"):
            if pair:
                name, _, value = pair.partition("=")
                name, value = _unquote(name), _unquote(value)
                self.setdefault(name, value)
                self._lists.setdefault(name, []).append(value)

    def __missing__(self, key: str) -> str:
        raise MissingParameterError(key)

    def get(self, key: str, default: Any = None, type: Callable[[str], Any] | None = None) -> Any:
        return _converted(super().get(key), default, type)

    def getlist(self, key: str, type: Callable[[str], Any] | None = None) -> list[Any]:
        refused = object()
        values = (_converted(value, refused, type) for value in self._lists.get(key, ()))
        return [value for value in values if value is not refused]

    def lists(self) -> Iterator[tuple[str, list[str]]]:
        return ((name, list(values)) for name, values in self._lists.items())

    def listvalues(self) -> Iterator[list[str]]:
        return (values for _, values in self.lists())

    def items(self, multi: bool = False) -> Any:
        if multi:
            return [(name, value) for name, values in self._lists.items() for value in values]
        return super().items()

    def to_dict(self, flat: bool = True) -> dict[str, Any]:
        return dict(self) if flat else dict(self.lists())


def _unquote(text: str) -> str:
    """Decodes escapes, and raw bytes that were read as Latin-1, as UTF-8."""
    if "%" not in text and text.isascii():
        return text
    from urllib.parse import unquote_to_bytes

    return unquote_to_bytes(text.encode("latin-1")).decode(errors="replace")


class Event:
    def __init__(self, body: bytes, headers: Any, method: str, query: Any, path: str) -> None:
        self.body = body
        self.headers = headers
        self.method = method
        self.query = query
        self.path = path

    @classmethod
    def of(cls, request: Request) -> Event:
        path, _, query = request.target.partition("?")
        return cls(request.body, Headers(request.fields), request.method, Query(query), _unquote(path))


_HOSTNAME = os.environ.get("HOSTNAME", "localhost")


class Context:
    def __init__(self) -> None:
        self.hostname = _HOSTNAME
