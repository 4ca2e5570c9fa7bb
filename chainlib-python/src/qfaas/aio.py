"""The same calls for asyncio.

>>> response = await qfaas.aio.post("pricing", json={"sku": "tea"}, timeout=5)

Cancelling the task cancels the call.
"""

from __future__ import annotations

import codecs
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _queue, _response
from ._body import Lines
from ._fan_out import Call, FanOut
from ._loop_io import ON_LOOP
from ._verbs import Verbs

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._verbs import AllOptions, Options, QueryOptions
    from .exceptions import RequestException

__all__ = [
    "Response",
    "Session",
    "cancel",
    "chain",
    "delete",
    "enqueue",
    "fan_out",
    "get",
    "head",
    "options",
    "patch",
    "post",
    "put",
    "request",
    "status",
]


class Response(_response.Response):
    """Its body has been read, so `json()` and `text` need no `await`. With `stream=True`, use these."""

    async def aread(self) -> bytes:
        """Reads what is left. After that, `content`, `text` and `json()` work."""
        return await self._load()

    async def aiter_content(
        self, chunk_size: int | None = None, decode_unicode: bool = False
    ) -> AsyncIterator[Any]:
        """Yields the body in pieces of at most `chunk_size` bytes (None: as they arrive)."""
        if self._content is not None:
            for piece in self.iter_content(chunk_size, decode_unicode):
                yield piece
            return
        _response._check_size(chunk_size)
        body, decoder = self._unread(), None
        if decode_unicode and self.encoding:
            decoder = codecs.getincrementaldecoder(_response._codec(self.encoding))("replace")
        while True:
            piece = await self._next_piece(body, chunk_size)
            if output := decoder.decode(piece, not piece) if decoder else piece:
                yield output
            if not piece:
                return

    async def aiter_lines(
        self, decode_unicode: bool = False, delimiter: str | bytes | None = None
    ) -> AsyncIterator[Any]:
        """Yields each line, without its ending, as soon as it is complete."""
        lines = Lines(delimiter)
        async for piece in self.aiter_content(None, decode_unicode):
            for line in lines.feed(piece):
                yield line
        for line in lines.finish():
            yield line

    async def aclose(self) -> None:
        self.close()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.aiter_content()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


class Session(Verbs[Coroutine[Any, Any, Response]]):
    """Like `qfaas.Session`. It belongs to no event loop, so it may be made at import."""

    _io = ON_LOOP
    _response_class = Response

    def _drive(self, call: Coroutine[Any, Any, Response]) -> Coroutine[Any, Any, Response]:
        return call

    @overload
    async def fan_out(
        self,
        calls: Iterable[str | Call],
        *,
        limit: int = ...,
        return_exceptions: Literal[False] = ...,
        **kwargs: Unpack[AllOptions],
    ) -> list[Response]: ...

    @overload
    async def fan_out(
        self,
        calls: Iterable[str | Call],
        *,
        limit: int = ...,
        return_exceptions: bool,
        **kwargs: Unpack[AllOptions],
    ) -> list[Response | RequestException]: ...

    async def fan_out(
        self, calls: Iterable[str | Call], *, limit: int = 8, return_exceptions: bool = False, **kwargs: Any
    ) -> list[Any]:
        """See `qfaas.fan_out`."""
        return await FanOut(self, calls, limit, return_exceptions, kwargs).on_tasks()

    async def enqueue(
        self,
        url: str,
        data: Any = None,
        json: Any = None,
        *,
        callback: str | None = None,
        **kwargs: Unpack[QueryOptions],
    ) -> str:
        """See `qfaas.enqueue`."""
        return await _queue.enqueue(self, url, callback, {"data": data, "json": json, **kwargs})

    async def status(self, call_id: str, /, **kwargs: Unpack[Options]) -> _queue.CallStatus:
        """See `qfaas.status`."""
        return await _queue.status(self, call_id, {**kwargs})

    async def cancel(self, call_id: str, /, **kwargs: Unpack[Options]) -> bool:
        """See `qfaas.cancel`."""
        return await _queue.cancel(self, call_id, {**kwargs})

    async def aclose(self) -> None:
        """Has nothing to release: connections stay open for the next call of the process."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


_stateless = Session()
_stateless._keeps_cookies = False
request = _stateless.request
get = _stateless.get
options = _stateless.options
head = _stateless.head
post = _stateless.post
put = _stateless.put
patch = _stateless.patch
delete = _stateless.delete
chain = _stateless.chain
fan_out = _stateless.fan_out
enqueue = _stateless.enqueue
status = _stateless.status
cancel = _stateless.cancel
