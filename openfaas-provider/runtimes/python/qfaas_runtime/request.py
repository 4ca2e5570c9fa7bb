"""Reads HTTP/1.1 requests from a connection."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

MAX_HEAD_BYTES = 256 * 1024
MAX_BODY_BYTES = 1024**3
READ_BYTES = 64 * 1024


class BadRequestError(Exception):
    """The request can't be served, and the connection is out of step."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Request:
    """`fields` is the unparsed header section: most functions never look at it."""

    __slots__ = ("body", "fields", "keep_alive", "method", "target")

    def __init__(self, method: str, target: str, fields: str, body: bytes, keep_alive: bool) -> None:
        self.method = method
        self.target = target
        self.fields = fields
        self.body = body
        self.keep_alive = keep_alive

    def header(self, name: str) -> str | None:
        """The values of a header, joined by commas. `name` is in lower case."""
        fields = (line.partition(":") for line in self.fields.split("\r\n"))
        return ", ".join(value.strip(" \t") for key, _, value in fields if key.lower() == name) or None


class Reader:
    """Raises EOFError when the peer closes, so a body that was cut never reaches the function."""

    def __init__(self, connection: socket) -> None:
        self._recv = connection.recv
        self._buffer = b""
        self._start = 0

    def request(self) -> Request:
        head = self._until(b"\r\n\r\n").decode("latin-1")
        line, _, fields = head.partition("\r\n")
        try:
            method, target, version = line.split(" ")
        except ValueError:
            raise BadRequestError(400, "the request line is not HTTP") from None

        lowered = head.lower()
        if "\r\ntransfer-encoding:" in lowered:
            if _field(lowered, "\r\ntransfer-encoding:") != "chunked":
                raise BadRequestError(501, "the only transfer encoding is chunked")
            body = self._chunked()
        elif "\r\ncontent-length:" in lowered:
            body = self._exactly(_size(_field(lowered, "\r\ncontent-length:"), 10, 0))
        else:
            body = b""
        closes = "\r\nconnection:" in lowered and "close" in _field(lowered, "\r\nconnection:")
        return Request(method, target, fields, body, version == "HTTP/1.1" and not closes)

    def _chunked(self) -> bytes:
        body = bytearray()
        while size := _size(self._until(b"\r\n").partition(b";")[0].decode("latin-1"), 16, len(body)):
            body += self._exactly(size)
            if self._until(b"\r\n"):
                raise BadRequestError(400, "a chunk is longer than its size says")
        while self._until(b"\r\n"):
            pass  # The template has no place for trailers.
        return bytes(body)

    def _until(self, mark: bytes) -> bytes:
        while (end := self._buffer.find(mark, self._start)) < 0:
            if len(self._buffer) - self._start > MAX_HEAD_BYTES:
                raise BadRequestError(431, f"the headers pass the runtime's limit of {MAX_HEAD_BYTES} bytes")
            data = self._recv(READ_BYTES)
            if not data:
                raise EOFError
            self._buffer = self._buffer[self._start :] + data
            self._start = 0
        found = self._buffer[self._start : end]
        self._start = end + len(mark)
        return found

    def _exactly(self, size: int) -> bytes:
        data = self._buffer[self._start : self._start + size]
        self._start += len(data)
        missing = size - len(data)
        if not missing:
            return data
        parts = [data]
        while missing:
            data = self._recv(min(missing, 4 * READ_BYTES))
            if not data:
                raise EOFError
            parts.append(data)
            missing -= len(data)
        return b"".join(parts)


def _field(head: str, prefix: str) -> str:
    return head.partition(prefix)[2].partition("\r\n")[0].strip()


def _size(text: str, base: int, already_read: int) -> int:
    try:
        # int() alone would take a sign or underscores.
        size = int(text, base) if text.isalnum() else -1
    except ValueError:
        size = -1
    if size < 0:
        raise BadRequestError(400, f"{text[:40]!r} is not a length")
    if already_read + size > MAX_BODY_BYTES:
        raise BadRequestError(
            413,
            f"the body passes the {MAX_BODY_BYTES} bytes that a Python handler takes in memory: "
            "stream it to an fprocess function instead",
        )
    return size
