"""Writes HTTP/1.1 responses."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Callable, Iterable, Iterator

# Above this, copying the body behind the head costs more than a second write.
ONE_WRITE_BYTES = 64 * 1024

_TOKEN_CHARACTERS = "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyz"
_FRAMING = frozenset(("content-length", "transfer-encoding", "connection"))


class Response:
    """Checks and encodes the head at once, while a mistake in it can still become a 500."""

    __slots__ = ("body", "finish", "head", "status")

    def __init__(
        self,
        status: int,
        body: bytes | Iterator[str | bytes],
        content_type: str | None,
        headers: Iterable[tuple[str, object]] = (),
    ) -> None:
        if not 200 <= status <= 999:
            raise ValueError(f"{status} is not the status of a final HTTP response")
        head = f"HTTP/1.1 {status} \r\n"
        for name, value in headers:
            lowered, text = name.lower(), str(value)
            if not name or not name.isascii() or lowered.strip(_TOKEN_CHARACTERS):
                raise ValueError(f"{name!r} is not a valid header name")
            if "\r" in text or "\n" in text or "\0" in text:
                raise ValueError(f"the value of the header {name} holds a line break or NUL")
            if lowered == "content-type":
                content_type = None
            if lowered not in _FRAMING:
                head += f"{name}: {text}\r\n"
        if content_type:
            head += f"Content-Type: {content_type}\r\n"
        self.status = status
        self.head = head.encode("latin-1")
        self.body = body
        self.finish: Callable[[], object] | None = getattr(body, "close", None)
        """To call when the answer is over, whether or not all of it was sent."""

    @classmethod
    def text(cls, status: int, message: str, headers: Iterable[tuple[str, str]] = ()) -> Response:
        return cls(status, f"{message}\n".encode(errors="replace"), "text/plain; charset=utf-8", headers)

    def send(self, connection: socket, *, head_only: bool = False, keep_alive: bool = False) -> None:
        head = self.head if keep_alive else self.head + b"Connection: close\r\n"
        body = self.body
        if self.status in (204, 304):
            connection.sendall(head + b"\r\n")
        elif not isinstance(body, bytes):
            connection.sendall(head + b"Transfer-Encoding: chunked\r\n\r\n")
            if not head_only:
                _send_chunks(connection, body)
        elif head_only or len(body) > ONE_WRITE_BYTES:
            connection.sendall(b"%bContent-Length: %d\r\n\r\n" % (head, len(body)))
            if not head_only:
                connection.sendall(body)
        else:
            connection.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))


class StreamError(Exception):
    """The function failed after its answer had begun. The cause is chained."""


def _send_chunks(connection: socket, body: Iterator[str | bytes]) -> None:
    while True:
        try:
            piece = next(body)
            data = piece.encode() if isinstance(piece, str) else bytes(memoryview(piece))
        except StopIteration:
            break
        except Exception as error:
            raise StreamError("the function failed in the middle of its answer") from error
        if data:
            connection.sendall(b"%x\r\n%b\r\n" % (len(data), data))
    connection.sendall(b"0\r\n\r\n")
