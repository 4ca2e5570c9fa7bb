"""How a call waits.

The protocols are written once, as coroutines over non-blocking sockets, and wait only through an `Io`.
The blocking one never suspends, so `run` takes such a coroutine to its end without an event loop.
"""

from __future__ import annotations

import _thread
import select
import time

from ._context import active

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any, TypeVar

    T = TypeVar("T")

READ, WRITE = select.POLLIN, select.POLLOUT
_LONGEST_POLL_SECONDS = 2_000_000


class Io:
    """Blocks the calling thread."""

    suspends = False

    async def ready(self, descriptor: int, wanted: int, timeout: float | None) -> int:
        """Returns what can be done now, or 0 after `timeout`. An error counts as readable."""
        poller = select.poll()
        poller.register(descriptor, wanted)
        # If this function's own caller hangs up, the wait ends, and with it the call that it is for.
        context = active.get()
        caller = context.caller if context and context.caller and not context.caller.interrupted else None
        if caller:
            poller.register(caller.descriptor, select.POLLHUP)
        events = poller.poll(None if timeout is None or timeout > _LONGEST_POLL_SECONDS else timeout * 1000)
        if not events:
            return 0
        if context and caller and any(found == caller.descriptor for found, _ in events):
            if context.caller:
                caller.raise_left()
            return await self.ready(descriptor, wanted, timeout)
        return (events[0][1] & WRITE) | (READ if events[0][1] & ~WRITE else 0)

    async def woken(self, subscribe: Callable[[Callable[[], None]], bool], timeout: float | None) -> bool:
        """Hands `subscribe` a function for another thread to call once, and waits if it returns True."""
        lock = _thread.allocate_lock()
        lock.acquire()
        limit = -1 if timeout is None else min(timeout, _thread.TIMEOUT_MAX)
        return not subscribe(lock.release) or lock.acquire(timeout=limit)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def blocking(self, work: Callable[..., T], *args: Any) -> T:
        return work(*args)


BLOCKING = Io()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call can't wait for asyncio: use qfaas.aio")


class Countdown:
    """One time limit for several waits."""

    def __init__(self, seconds: float | None) -> None:
        self._end = None if seconds is None else time.monotonic() + seconds

    def left(self, at_most: float | None = None) -> float | None:
        if self._end is None:
            return at_most
        seconds = max(self._end - time.monotonic(), 0)
        return seconds if at_most is None else min(seconds, at_most)
