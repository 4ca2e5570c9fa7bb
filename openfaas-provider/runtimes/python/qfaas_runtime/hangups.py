"""Interrupts a call whose connection closes, which is how the request handler cancels it.

Python cannot end a thread, but it can raise an exception in one, as Ctrl-C does in the main thread.
A call that is inside C code or a blocking system call sees it when that returns.
"""

from __future__ import annotations

import _thread
import os
import select
import sys

RETRY_SECONDS = 0.02
# These keep state that all calls share, and an exception from nowhere would leave it half made.
_FRAGILE_MODULES = ("importlib", "_frozen_importlib", "logging")


class CallerLeft(BaseException):
    """Not an `Exception`, so that a function's `except Exception` lets it pass."""


class Line:
    """One connection, and the thread that serves it."""

    __slots__ = ("_lock", "_thread", "busy", "descriptor", "interrupted")

    def __init__(self, descriptor: int) -> None:
        self.busy = self.interrupted = False
        self.descriptor = descriptor
        self._thread: int | None = _thread.get_ident()
        # A later thread may get this one's id, so it must not end while it is being interrupted.
        self._lock = _thread.allocate_lock()

    def close(self) -> None:
        with self._lock:
            self._thread = None

    def interrupt(self) -> bool:
        """Returns False if this is no time for it."""
        with self._lock:
            if self._thread is None or self.interrupted or not self._has_hung_up():
                return True
            # An idle thread ends by itself, unless it is about to start a call that it has read.
            if not self.busy:
                return False
            try:
                import ctypes
            except (ImportError, OSError):
                return False  # As when descriptors have run out. An error would end all interrupting.
            if _is_fragile(self._thread):
                return False
            self.interrupted = True
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._thread), ctypes.py_object(CallerLeft)
            )
            return True

    def raise_left(self) -> None:
        """For the chain library, on a thread that saw the hang-up while it waited for another function."""
        if self._thread == _thread.get_ident():
            with self._lock:
                self.interrupted = True
        else:
            # Otherwise the serving thread could get this exception, and then its own while it cleans up.
            self.interrupt()
        raise CallerLeft

    def _has_hung_up(self) -> bool:
        """The news may be of an earlier connection with the same descriptor."""
        probe = select.poll()
        probe.register(self.descriptor, select.POLLHUP)
        return bool(probe.poll(0))


class Hangups:
    """Costs a call nothing: the kernel is told of each connection once."""

    def __init__(self) -> None:
        self._lines: dict[int, Line] = {}
        wanted = os.environ.get("QFAAS_INTERRUPT", "").lower() not in ("false", "0")
        self._epoll = select.epoll() if wanted and hasattr(select, "epoll") else None
        if self._epoll:
            _thread.start_new_thread(self._interrupt_all, (self._epoll,))

    def watch(self, descriptor: int) -> Line:
        """Call it on the thread that serves the connection. Closing the descriptor ends the watch."""
        line = Line(descriptor)
        # Nothing interrupts a line twice.
        line.interrupted = not self._epoll
        if self._epoll:
            self._lines[descriptor] = line
            self._epoll.register(descriptor, select.EPOLLHUP | select.EPOLLONESHOT)
        return line

    def _interrupt_all(self, epoll: select.epoll) -> None:
        postponed: set[Line] = set()
        while True:
            events = epoll.poll(RETRY_SECONDS if postponed else None)
            postponed.update(self._lines[descriptor] for descriptor, _ in events)
            postponed = {line for line in postponed if not line.interrupt()}


def _is_fragile(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    while frame and not str(frame.f_globals.get("__name__")).startswith(_FRAGILE_MODULES):
        frame = frame.f_back
    return frame is not None
