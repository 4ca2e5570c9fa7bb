"""What HTTP/1.1 and HTTP/3 share: a request that is safe to send, and the interface of one exchange."""

from __future__ import annotations

from ._request import as_bytes
from .exceptions import InvalidHeader, ReadTimeout, _BodyTimeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ._headers import Headers
    from ._io import Io

PIECE_BYTES = 256 * 1024
MAX_EARLY_BYTES = 4 * 1024 * 1024
"""How much of an answer is kept while its request is still being sent.

A function that answers as it reads stops reading when nobody takes its output. Past this, the caller
gets the response, and the upload goes on as that is read.
"""

_TOKEN = "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


class Settings:
    """The arguments that say how to send, rather than what."""

    __slots__ = ("cert", "connect_timeout", "io", "proxies", "read_timeout", "trust_env", "verify")

    def __init__(self, io: Io, timeout: Any, verify: Any, cert: Any, proxies: Any, trust_env: bool) -> None:
        pair = timeout if isinstance(timeout, tuple) else (timeout, timeout)
        if timeout is not None and not (len(pair) == 2 and _is_timeout(pair[0]) and _is_timeout(pair[1])):
            raise ValueError(
                f"timeout must be positive seconds, None, or a (connect, read) pair: {timeout!r}"
            )
        self.connect_timeout: float | None = pair[0]
        self.read_timeout: float | None = pair[1]
        self.io, self.verify, self.cert, self.proxies, self.trust_env = io, verify, cert, proxies, trust_env


def _is_timeout(seconds: object) -> bool:
    return seconds is None or (isinstance(seconds, (int, float)) and seconds is not True and seconds > 0)


class Message:
    """A request whose head has been checked, and whose length agrees with its body."""

    __slots__ = ("_missing", "_pieces", "body", "fields", "length", "method")

    def __init__(self, method: str, fields: dict[str, tuple[Any, ...]], body: Any) -> None:
        if not is_token(method):
            raise ValueError(f"{method!r} is not an HTTP method")
        # The body decides the framing. A length that it contradicts would let it pose as another call.
        fields.pop("transfer-encoding", None)
        declared = fields.pop("content-length", None)
        self.method = method
        self.fields = _all_checked(list(fields.values()))
        self.body = b"" if body is None else body.encode() if isinstance(body, str) else body
        self.length: int | None = None
        if isinstance(self.body, bytes):
            self.length = len(self.body)
        elif declared:
            text = _checked(*declared[:2])[1]
            if not (text.isascii() and text.isdigit()):
                raise InvalidHeader("the header Content-Length must be a number")
            self.length = int(text)
        if self.length or (self.length == 0 and method not in ("GET", "HEAD")):
            self.fields.append(("Content-Length", str(self.length)))
        self._missing = self.length
        self._pieces: Any = None

    async def next_piece(self, io: Io) -> bytes:
        """Empty at the end."""
        piece = await self._read(io)
        if self._missing is not None:
            self._missing -= len(piece)
            if self._missing < 0 or (self._missing and not piece):
                raise InvalidHeader(f"the body does not have the {self.length} bytes of its Content-Length")
        return piece

    async def _read(self, io: Io) -> bytes:
        body = self.body
        if isinstance(body, bytes):
            self.body = b""
            return body
        if isinstance(body, Exchange):
            return await body.read()
        if io.suspends and hasattr(body, "__aiter__"):
            self._pieces = self._pieces or body.__aiter__()
            try:
                while not (piece := await self._pieces.__anext__()):
                    pass
            except StopAsyncIteration:
                return b""
            return as_bytes(piece)
        if hasattr(body, "read"):
            return as_bytes(await io.blocking(body.read, PIECE_BYTES) or b"")
        if not hasattr(body, "__iter__"):
            raise TypeError("an asynchronous body needs qfaas.aio")
        self._pieces = self._pieces or filter(None, body)
        return as_bytes(await io.blocking(next, self._pieces, b""))


def is_token(text: object) -> bool:
    return isinstance(text, str) and text != "" and not text.strip(_TOKEN)


def _all_checked(fields: list[Any]) -> list[tuple[str, str]]:
    try:
        # Usually each name has one plain value, and one look at all of them is enough.
        usual = dict(fields)
        values = "".join(usual.values())
        if values.isascii() and values.isprintable() and "" not in usual and is_token("".join(usual)):
            return fields
    except (TypeError, ValueError):
        pass
    return [_checked(field[0], value) for field in fields for value in field[1:]]


def _checked(name: str, value: object) -> tuple[str, str]:
    if not is_token(name):
        raise InvalidHeader(f"{name!r} is not a valid header name")
    text = value.decode("latin-1") if isinstance(value, bytes) else value
    # The value stays out of the messages: it may be a credential.
    if not isinstance(text, str):
        raise InvalidHeader(f"the header {name} must be str or bytes, not {type(value).__name__}")
    if not (text.isascii() and text.isprintable()) and any(map(_is_forbidden, text)):
        raise InvalidHeader(f"the header {name} holds a line break, a control or a non-Latin-1 character")
    return name, text


def _is_forbidden(character: str) -> bool:
    return (character < " " and character != "\t") or character == "\x7f" or character > "\xff"


def header_lines(fields: Iterable[tuple[str, object]]) -> str:
    return "".join("{}: {}\r\n".format(*_checked(name, value)) for name, value in fields)


class Exchange:
    """One request and its answer. Dropping it cancels the call."""

    status = 0
    reason = ""
    headers: Headers
    version = "HTTP/1.1"
    length: int | None = None
    """The size of the answer's body as it travels, if it was announced."""
    whole: bytes | None = None
    """The body, if it came with the head and has not been read."""
    io: Io
    timeout: float | None

    async def read(self) -> bytes:
        """The next piece of the answer's body. Empty at its end, and never if it was cut."""
        raise NotImplementedError

    async def read_into(self, space: memoryview) -> int:
        """Like `read`, for a body of known length, and with room for all that is left of it."""
        piece = await self.read()
        space[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        raise NotImplementedError

    def __del__(self) -> None:
        self.close()

    def timed_out(self) -> ReadTimeout:
        kind = _BodyTimeout if self.status >= 200 else ReadTimeout
        return kind(f"the callee was silent for timeout={self.timeout} seconds; it may have run")


def has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status not in (204, 304)


def announced_length(headers: Headers) -> int | None:
    """Raises ValueError for a Content-Length that is not one number."""
    field = headers._fields.get("content-length")
    if field is None:
        return None
    text = field[1]
    if len(field) > 2 or "," in text:
        text, *others = {part.strip() for part in headers["content-length"].split(",")}
        if others:
            raise ValueError("the answer has several lengths")
    if not (text.isascii() and text.isdigit()):
        raise ValueError("the answer's Content-Length is not a number")
    return int(text)
