"""Encodes a call's arguments as `requests` does."""

from __future__ import annotations

import io

from ._headers import Headers
from ._url import escape, quote
from .exceptions import UnrewindableBodyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ._url import Url


class PreparedRequest:
    """A call as it is sent: `response.request`, and what an `auth` function receives and may change."""

    def __init__(self, method: str, url: Url, headers: Headers) -> None:
        self.method = method
        self.headers = headers
        self.body: Any = None
        """None, bytes, a file or an iterator."""
        self._url = url
        self._withheld: tuple[str, ...] = ()
        """The headers that the author set to None, which the context must not bring back."""
        self._body_position: int | None = None

    @property
    def url(self) -> str:
        return self._url.origin + self._url.target

    @url.setter
    def url(self, text: str) -> None:
        self._url = type(self._url)(text)

    @property
    def path_url(self) -> str:
        return self._url.target

    def copy(self) -> PreparedRequest:
        twin = PreparedRequest.__new__(PreparedRequest)
        vars(twin).update(vars(self), headers=self.headers.copy())
        return twin

    def register_hook(self, event: str, hook: object) -> None:
        raise NotImplementedError(
            "an auth that answers challenges, such as HTTPDigestAuth, needs `requests` itself: "
            "qfaas takes a (user, password) pair, or a function that sets headers"
        )

    def __repr__(self) -> str:
        return f"<PreparedRequest [{self.method}]>"


def with_query(url: Url, params: Any) -> Url:
    if isinstance(params, (str, bytes)):
        query = escape(params if isinstance(params, str) else params.decode())
    else:
        query = _form(params)
    if not query:
        return url
    path, _, given = url.target.partition("?")
    return url.with_target(f"{path}?{given}&{query}" if given else f"{path}?{query}")


def set_body(request: PreparedRequest, data: Any, json: object, files: Any) -> None:
    body: Any = None
    content_type = length = None
    is_form = isinstance(data, (list, tuple)) or (hasattr(data, "items") and not hasattr(data, "read"))
    if files:
        from ._multipart import encode_multipart

        if data and not is_form:
            raise ValueError("with files, data must be a dict or a list of pairs")
        body, content_type = encode_multipart(form_pairs(data or ()), files)
    elif not data and json is not None:
        from ._json import encode

        body, content_type = encode(json), "application/json"
    elif isinstance(data, (str, bytes, bytearray, memoryview)):
        body = as_bytes(data) or None
    elif is_form:
        if data:
            body, content_type = _form(data).encode(), "application/x-www-form-urlencoded"
    elif hasattr(data, "read") and not hasattr(data, "__aiter__"):
        body = data
        request._body_position, length = _extent(data)
    elif hasattr(data, "__iter__") or hasattr(data, "__aiter__"):
        body, length = data, len(data) if hasattr(data, "__len__") else None
    elif data is not None:
        raise TypeError(f"data must be bytes, str, a form, a file or an iterator, not {type(data).__name__}")

    request.body, fields = body, request.headers._fields
    if isinstance(body, bytes):
        length = len(body)
    elif body is None and request.method not in ("GET", "HEAD"):
        length = 0
    if length is not None:
        fields["content-length"] = ("Content-Length", str(length))
    if content_type:
        fields.setdefault("content-type", ("Content-Type", content_type))


def rewind(request: PreparedRequest) -> None:
    if request.body is None or isinstance(request.body, (bytes, str)):
        return
    if request._body_position is None:
        raise UnrewindableBodyError(
            "a redirect asks for a streamed body again: pass allow_redirects=False to get the redirect itself"
        )
    request.body.seek(request._body_position)


def as_bytes(piece: str | bytes | bytearray | memoryview) -> bytes:
    if isinstance(piece, bytes):
        return piece
    return piece.encode() if isinstance(piece, str) else bytes(memoryview(piece))


def form_pairs(fields: Any) -> Iterator[tuple[str | bytes, str | bytes]]:
    for name, values in fields.items() if hasattr(fields, "items") else fields:
        single = isinstance(values, (str, bytes)) or not hasattr(values, "__iter__")
        for value in [values] if single else values:
            if value is not None:
                yield _spelled(name), _spelled(value)


def _spelled(value: object) -> str | bytes:
    return value if isinstance(value, bytes) else str.__str__(value) if isinstance(value, str) else str(value)


def _form(fields: Any) -> str:
    return "&".join(f"{quote(name)}={quote(value)}" for name, value in form_pairs(fields)).replace("%20", "+")


def _extent(file: Any) -> tuple[int | None, int | None]:
    """Where the file stands and how many bytes follow, as far as it can tell."""
    try:
        position = file.tell()
        file.seek(0, io.SEEK_END)
        end = file.tell()
        file.seek(position)
    except (AttributeError, OSError):
        return None, getattr(file, "len", None)
    # A text file's positions don't count the bytes that will be sent. Files under /proc report no size.
    return position, None if isinstance(file, io.TextIOBase) or end <= position else end - position
