"""HTTP/1.1, to the request handler or to any server. A call is never sent twice."""

from __future__ import annotations

import _socket

from . import _pool
from ._headers import Headers
from ._io import READ, WRITE
from ._wire import MAX_EARLY_BYTES, PIECE_BYTES, Exchange, announced_length, has_body
from .exceptions import ChunkedEncodingError, ConnectionError, RequestException, _NoAnswer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._peer import Peer
    from ._wire import Message, Settings

MAX_HEAD_BYTES = 512 * 1024
MAX_INTERIM_ANSWERS = 100
# Above this, copying the body behind the head costs more than a second write.
ONE_WRITE_BYTES = 64 * 1024


class Http1(Exchange):
    _link: _socket.socket | None = None
    _waiting = False

    def __init__(self, peer: Peer, settings: Settings) -> None:
        self.io, self.timeout, self._peer = settings.io, settings.read_timeout, peer
        self._generation = _pool.generation
        self._reusable = True
        self._uploading: Message | None = None
        self._more_to_send = False
        self._unsent: bytes | memoryview = b""
        self._early: list[bytes] = []
        self._early_bytes = 0
        self._buffer, self._start = b"", 0
        self._missing: int | None = None
        """Of the body, or of its current chunk. None if the body ends when the connection does."""
        self._chunked = self._in_chunk = self._ended = False

    async def start(self, message: Message, target: str, settings: Settings) -> None:
        """Returns once the answer's head has arrived."""
        lines = "\r\n".join(map(": ".join, message.fields))
        framing = "Transfer-Encoding: chunked\r\n" if message.length is None else ""
        first = f"{message.method} {target} HTTP/1.1\r\n{lines}\r\n{framing}\r\n".encode("latin-1")
        if isinstance(message.body, bytes) and len(message.body) <= ONE_WRITE_BYTES:
            first += message.body
        else:
            self._more_to_send = True
        try:
            self._unsent = first[await self._send_first(first, settings) :]
            if self._unsent or self._more_to_send:
                self._uploading = message
            await self.read_head(message.method)
        except _Broken as error:
            self.close()
            raise _NoAnswer(f"{self._peer.name} gave no answer ({error}); the call may have run") from None
        except BaseException:
            self.close()
            raise

    async def _send_first(self, data: bytes, settings: Settings) -> int:
        peer = self._peer
        while True:
            idle = _pool.take(peer.key)
            self._link = connection = idle or await peer.connect(settings)
            try:
                if not idle or peer.is_usable(idle):
                    return connection.send(data, peer.send_flags)
            except peer.would_block:
                return 0
            except OSError as error:
                # A write that fails has sent nothing, so another connection repeats nothing.
                if not idle:
                    raise ConnectionError(f"{peer.name} took no call: {error}") from error
            connection.close()

    async def read_head(self, method: str) -> None:
        for _ in range(MAX_INTERIM_ANSWERS):
            while (head := self._take_head()) is None:
                await self._extend()
            line, *lines = head.decode("latin-1").split("\n")
            code = line[9:12]
            if not (line.startswith("HTTP/1.") and code.isascii() and code.isdigit() and line[12:13] <= " "):
                raise _Broken("what arrived is not HTTP/1.1")
            if code[0] != "1" or code == "101":
                break
        else:
            raise _Broken(f"over {MAX_INTERIM_ANSWERS} interim answers")
        self.version, self.status, self.reason = line[:8], int(code), line[13:].strip()
        self.headers = _parse_fields(lines)
        fields = self.headers._fields

        if "connection" in fields:
            options = self.headers["connection"].lower()
            self._reusable &= "close" not in options and (line[7] != "0" or "keep-alive" in options)
        elif line[7] == "0":
            self._reusable = False
        if not has_body(method, self.status) or self.status == 101:
            self._missing = self.length = 0
            self._reusable &= self.status != 101
        elif "transfer-encoding" in fields:
            self._chunked = self.headers["transfer-encoding"].lower().endswith("chunked")
            self._missing = 0 if self._chunked else None
        else:
            try:
                self._missing = self.length = announced_length(self.headers)
            except ValueError as error:
                raise _Broken(str(error)) from None
        if self.length is not None and self.length <= len(self._buffer) - self._start:
            end = self._start + self.length
            self.whole, self._start = self._buffer[self._start : end], end
            self._finish()

    async def read(self) -> bytes:
        if self._ended:
            piece, self.whole = self.whole or b"", None
            return piece
        try:
            if self._missing == 0 and not await self._next_chunk():
                self._finish()
                return b""
            if self._start == len(self._buffer):
                self._buffer, self._start = await self._receive(), 0
            if self._missing is None:
                piece, self._buffer, self._start = self._buffer[self._start :], b"", 0
                if not piece:
                    self._reusable = False
                    self._finish()
                return piece
            piece = self._buffer[self._start : self._start + self._missing]
            if not piece:
                raise _Broken("the connection closed")
            self._start += len(piece)
            self._missing -= len(piece)
            if self._missing == 0 and not self._chunked:
                self._finish()
            return piece
        except _Broken as error:
            self.close()
            raise ChunkedEncodingError(
                f"the answer was cut short ({error}): the callee failed or ran out of time"
            ) from None
        except BaseException:
            self.close()
            raise

    async def read_into(self, space: memoryview) -> int:
        connection = self._link
        buffered = self._start < len(self._buffer) or self._early or self._peer.encrypted
        if connection and self._missing and not (buffered or self._uploading):
            try:
                await self._wait(connection, READ)
                if count := connection.recv_into(space[: self._missing]):
                    self._missing -= count
                    if not self._missing:
                        self._finish()
                    return count
            except BaseException as error:
                # For a failure of the socket, `read` finds the words.
                if isinstance(error, RequestException) or not isinstance(error, (OSError, _Broken)):
                    self.close()
                    raise
        return await super().read_into(space)

    async def _next_chunk(self) -> bool:
        if self._in_chunk and await self._line():
            raise _Broken("a chunk is longer than it said")
        size = (await self._line()).partition(b";")[0].strip()
        if not size or size.strip(b"0123456789abcdefABCDEF"):
            raise _Broken("a chunk has no size")
        self._missing, self._in_chunk = int(size, 16), True
        if self._missing:
            return True
        while await self._line():
            pass  # `requests` has no place for trailers.
        return False

    def _finish(self) -> None:
        self._ended = True
        in_step = self._start == len(self._buffer) and not self._early and not self._uploading
        if self._link and in_step and self._reusable and self._generation == _pool.generation:
            connection, self._link = self._link, None
            _pool.keep(self._peer.key, connection)
        self._buffer, self._start = b"", 0
        self.close()

    def close(self) -> None:
        connection, self._link = self._link, None
        if connection and self._waiting and self._generation == _pool.generation:
            # This wakes the reader, which closes it. Until then its number must not go to another socket.
            try:  # noqa: SIM105 - `contextlib` is slow to import.
                _socket.socket.shutdown(connection, _socket.SHUT_RDWR)
            except OSError:
                pass
        elif connection:
            connection.close()

    async def _wait(self, connection: _socket.socket, wanted: int) -> int:
        self._waiting = True
        try:
            ready = self._link and await self.io.ready(connection.fileno(), wanted, self.timeout)
        finally:
            self._waiting = False
            if self._link is None:
                connection.close()
        if self._link is None:
            raise _Broken("the response is closed")
        if not ready:
            raise self.timed_out()
        return ready

    async def _line(self) -> bytes:
        while (end := self._buffer.find(b"\n", self._start)) < 0:
            await self._extend()
        line, self._start = self._buffer[self._start : end], end + 1
        return line.rstrip(b"\r")

    def _take_head(self) -> bytes | None:
        if not self._buffer:
            return None
        end = self._buffer.find(b"\n\r\n", self._start)
        # Some servers end their lines with a bare LF.
        bare = self._buffer.find(b"\n\n", self._start, end + 1 if end >= 0 else None)
        if end < 0 and bare < 0:
            return None
        end, after = (bare, bare + 2) if bare >= 0 else (end, end + 3)
        head, self._start = self._buffer[self._start : end], after
        return head

    async def _extend(self) -> None:
        if len(self._buffer) - self._start > MAX_HEAD_BYTES:
            raise _Broken(f"headers pass the limit of {MAX_HEAD_BYTES} bytes")
        if not (data := await self._receive(ONE_WRITE_BYTES)):
            raise _Broken("the connection closed")
        self._buffer, self._start = self._buffer[self._start :] + data, 0

    async def _receive(self, size: int = PIECE_BYTES) -> bytes:
        if (connection := self._link) is None:
            raise _Broken("the response is closed")
        if self._uploading:
            await self._upload(connection, self._uploading)
        if self._early:
            self._early_bytes -= len(self._early[0])
            return self._early.pop(0)
        # TLS may hold data that the kernel no longer knows of.
        wait = not self._peer.encrypted
        while True:
            if wait:
                await self._wait(connection, READ)
            try:
                return connection.recv(size)
            except self._peer.would_block:
                wait = True
            except OSError as error:
                raise _Broken(str(error)) from None

    async def _upload(self, connection: _socket.socket, message: Message) -> None:
        while self._early_bytes < MAX_EARLY_BYTES:
            if not self._unsent:
                if not self._more_to_send:
                    self._uploading = None
                    return
                piece = await message.next_piece(self.io)
                self._more_to_send = bool(piece)
                chunked = message.length is None
                self._unsent = memoryview(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
                continue
            ready = await self._wait(connection, READ | WRITE)
            try:
                if ready & WRITE:
                    self._unsent = self._unsent[connection.send(self._unsent, self._peer.send_flags) :]
                elif early := connection.recv(PIECE_BYTES):
                    self._early.append(early)
                    self._early_bytes += len(early)
                else:
                    raise BrokenPipeError
            except self._peer.would_block:
                continue
            except OSError:
                # The peer takes no more. Its answer may still be there to read.
                self._uploading, self._reusable = None, False
                return


class _Broken(Exception):
    """The connection ended, or what came over it makes no sense."""


def _parse_fields(lines: list[str]) -> Headers:
    headers = Headers.__new__(Headers)
    fields = headers._fields = {}
    key = ""
    for line in lines:
        if line[:1] in " \t" and key:  # An obsolete continuation line.
            *before, last = fields[key]
            fields[key] = (*before, f"{last} {line.strip()}".lstrip())
            continue
        name, colon, value = line.partition(":")
        if colon:
            key, value = name.lower(), value.strip(" \t\r")
            fields[key] = (*fields[key], value) if key in fields else (name, value)
    return headers
