"""A response's body as it arrives: decompressed, and cut into the pieces that the reader asks for."""

from __future__ import annotations

import io

from ._io import run
from ._wire import PIECE_BYTES
from .exceptions import ContentDecodingError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from ._wire import Exchange

_MAX_RESERVED_BYTES = 256 * 1024 * 1024
_CODINGS = ("gzip", "x-gzip", "deflate")


class Body:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._piece, self._start = b"", 0
        self._inflater: _Inflater | None = None
        if "content-encoding" in exchange.headers._fields:
            coding = exchange.headers["content-encoding"].lower()
            self._inflater = _Inflater(exchange, coding == "deflate") if coding in _CODINGS else None

    def at_once(self) -> bytes | None:
        """The short way for a small answer."""
        if self._inflater:
            return None
        whole, self.exchange.whole = self.exchange.whole, None
        return whole

    async def some(self, limit: int | None = None, decode: bool = True) -> bytes:
        """Waits only if nothing has arrived. Empty at the end."""
        if self._start == len(self._piece):
            source = self._inflater if decode and self._inflater else self.exchange
            self._piece, self._start = await source.read(), 0
        piece = self._piece[self._start : limit and self._start + limit]
        self._start += len(piece)
        return piece

    async def full(self, size: int | None = None, decode: bool = True) -> bytes:
        """Gives fewer than `size` bytes only at the end."""
        piece = await self.some(size, decode)
        if len(piece) == size or (len(piece) == self.exchange.length and not self._inflater):
            return piece
        length = self.exchange.length or 0
        if size is None and not self._inflater and len(piece) < length <= _MAX_RESERVED_BYTES:
            return await self._in_place(piece, length)
        # It grows in place and hands over its memory, where joining would hold the body twice.
        whole = io.BytesIO()
        while piece and whole.write(piece) and whole.tell() != size:
            piece = await self.some(size and size - whole.tell(), decode)
        return whole.getvalue()

    async def _in_place(self, first: bytes, length: int) -> bytes:
        """The kernel writes into the result itself. Pages cost nothing until they are written."""
        whole, filled = io.BytesIO(bytes(length)), len(first)
        with whole.getbuffer() as space:
            space[:filled] = first
            while count := await self.exchange.read_into(space[filled:]):
                filled += count
        whole.truncate(filled)
        return whole.getvalue()


class _Inflater:
    """Gives bounded pieces, however well the body is compressed."""

    def __init__(self, exchange: Exchange, may_be_raw: bool) -> None:
        self._exchange, self._may_be_raw = exchange, may_be_raw
        self._state: Any = None
        self._input = b""

    async def read(self) -> bytes:
        import zlib

        try:
            while True:
                state = self._state
                if state and not state.eof:
                    output: bytes = state.decompress(self._input, PIECE_BYTES)
                    self._input = state.unused_data if state.eof else state.unconsumed_tail
                    if output:
                        return output
                if state and state.eof:
                    self._input = self._input.lstrip(b"\0")  # Padding after a gzip member.
                if not self._input:
                    self._input = await self._exchange.read()
                    if not self._input:
                        if state and not state.eof:
                            raise zlib.error("it is incomplete")
                        return b""
                elif state is None or state.eof:  # gzip members may follow one another.
                    # Many servers leave out the wrapper that `deflate` should have, whose method is 8.
                    raw = self._may_be_raw and self._input[0] & 0x0F != 8 and self._input[0] != 0x1F
                    self._state = zlib.decompressobj(-zlib.MAX_WBITS if raw else 32 + zlib.MAX_WBITS)
        except zlib.error as error:
            self._exchange.close()
            raise ContentDecodingError(f"the answer does not match its Content-Encoding: {error}") from error


class Raw(io.RawIOBase):
    """`response.raw`: the body as a file, still compressed unless `decode_content` is set."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.decode_content = False
        self.headers, self.status = body.exchange.headers, body.exchange.status

    def readable(self) -> bool:
        return True

    def read(self, amt: int | None = None, decode_content: bool | None = None) -> bytes:
        decode = self.decode_content if decode_content is None else decode_content
        return b"" if amt == 0 else run(self._body.full(None if amt is None or amt < 0 else amt, decode))

    def readinto(self, buffer: Any) -> int:
        piece = run(self._body.some(len(buffer), self.decode_content)) if len(buffer) else b""
        buffer[: len(piece)] = piece
        return len(piece)

    def stream(self, amt: int | None = 65536, decode_content: bool | None = None) -> Iterator[bytes]:
        decode = self.decode_content if decode_content is None else decode_content
        while piece := run(self._body.some(amt, decode)):
            yield piece

    def close(self) -> None:
        self._body.exchange.close()
        super().close()


class Lines:
    """Splits text or bytes, however they were cut on the way."""

    def __init__(self, delimiter: str | bytes | None) -> None:
        self._delimiter = delimiter
        self._pending: Any = None
        self._after_return = False

    def feed(self, piece: Any) -> list[Any]:
        if self._after_return and piece[:1] == ("\n" if isinstance(piece, str) else b"\n"):
            piece = piece[1:]  # The second half of a CRLF.
        text = self._pending + piece if self._pending else piece
        lines: list[Any] = text.split(self._delimiter) if self._delimiter else text.splitlines()
        if self._delimiter:
            self._pending = lines.pop()
        else:
            self._pending = lines.pop() if lines and lines[-1][-1:] == text[-1:] else None
            self._after_return = text.endswith("\r" if isinstance(text, str) else b"\r")
        return lines

    def finish(self) -> list[Any]:
        return [self._pending] if self._pending else []
