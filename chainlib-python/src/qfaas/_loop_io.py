"""Waits on the running asyncio loop. Nothing outlives a wait, so a connection belongs to no loop."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from ._io import READ, WRITE, Io

T = TypeVar("T")


class _LoopIo(Io):
    suspends = True

    async def ready(self, descriptor: int, wanted: int, timeout: float | None) -> int:
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        if wanted & READ:
            loop.add_reader(descriptor, _settle, outcome, READ)
        if wanted & WRITE:
            loop.add_writer(descriptor, _settle, outcome, WRITE)
        try:
            return await _within(outcome, timeout)
        finally:
            if wanted & READ:
                loop.remove_reader(descriptor)
            if wanted & WRITE:
                loop.remove_writer(descriptor)

    async def woken(self, subscribe: Callable[[Callable[[], None]], bool], timeout: float | None) -> bool:
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_settle, outcome, 1)

        return not subscribe(wake) or bool(await _within(outcome, timeout))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def blocking(self, work: Callable[..., T], *args: Any) -> T:
        return await asyncio.to_thread(work, *args)


def _settle(outcome: asyncio.Future[int], value: int) -> None:
    if not outcome.done():
        outcome.set_result(value)


async def _within(outcome: asyncio.Future[int], timeout: float | None) -> int:
    if timeout is None:
        return await outcome
    timer = outcome.get_loop().call_later(timeout, _settle, outcome, 0)
    try:
        return await outcome
    finally:
        timer.cancel()


ON_LOOP = _LoopIo()
