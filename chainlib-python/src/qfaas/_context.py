"""The call that this code is serving, which every call it makes carries on."""

from __future__ import annotations

import os
import sys
import time
from contextvars import ContextVar

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextvars import Token
    from typing import Any

    Activated = tuple[Token["Context | None"], Any]
    Entered = tuple["Context", Activated]

DEADLINE = "X-Qfaas-Deadline"
_COPIED = ("X-Call-Id", "traceparent", "tracestate", "baggage", "X-Qfaas-Chain")
_MOST_DIGITS = 15


class Context:
    """One incoming call. Most make no call of their own, so its headers are read only on demand."""

    __slots__ = ("_arrived", "_get_header", "_read", "answered", "caller")

    def __init__(self, get_header: Callable[[str], str | None], arrived: float) -> None:
        self._get_header = get_header
        self._arrived = arrived
        self._read: tuple[dict[str, tuple[str, str]], float | None] | None = None
        self.answered = False
        self.caller: Any = None
        """From the runtime, while somebody waits for the answer: see `Io.ready`."""

    def read(self) -> tuple[dict[str, tuple[str, str]], float | None]:
        """The headers to copy, by lower-case name, and the deadline on the monotonic clock."""
        if self._read is None:
            found = ((name, self._get_header(name.lower())) for name in _COPIED)
            fields = {name.lower(): (name, value) for name, value in found if value and _is_sendable(value)}
            left = self._get_header(DEADLINE.lower()) or ""
            valid = left.isascii() and left.isdigit() and len(left) <= _MOST_DIGITS
            self._read = fields, self._arrived + int(left) / 1000 if valid else None
        return self._read

    def fields(self) -> dict[str, tuple[str, str]]:
        """The headers for a call that is sent now."""
        copied, deadline = self.read()
        fields = copied.copy()
        # Work that goes on after the answer keeps nobody waiting.
        if deadline is not None and not self.answered:
            fields["x-qfaas-deadline"] = (DEADLINE, str(max(0, int((deadline - time.monotonic()) * 1000))))
        return fields


active: ContextVar[Context | None] = ContextVar("qfaas.context", default=None)
otel: Any = None
"""The module `_otel`, once the program has imported OpenTelemetry."""


def enter(get_header: Callable[[str], str | None]) -> Entered:
    """Starts serving a call. `get_header` is asked for lower-case names, perhaps later and by any thread."""
    context = Context(get_header, time.monotonic())
    return context, activate(context, otel and otel.state_of(context))


def leave(token: Entered) -> None:
    """Ends what `enter` began. Call it once the answer's body is complete."""
    token[0].answered = True
    deactivate(token[1])


def activate(context: Context | None, otel_state: Any) -> Activated:
    return active.set(context), None if otel_state is None else otel.attach(otel_state)


def deactivate(tokens: Activated) -> None:
    if tokens[1] is not None:
        otel.detach(tokens[1])
    active.reset(tokens[0])


def current() -> Context | None:
    return active.get() or _of_flask() or _of_process


def attempt() -> int | None:
    """Which run of a queued call this is, from 1. None if the call being served was not queued."""
    context = current()
    number = (context and context._get_header("x-qfaas-attempt")) or ""
    return int(number) if number.isascii() and number.isdigit() and len(number) <= _MOST_DIGITS else None


def outgoing_fields() -> dict[str, tuple[str, str]]:
    """What a call to a function carries, by lower-case name."""
    context = current()
    fields = context.fields() if context else {}
    if otel:
        otel.update(fields)
    return fields


def _of_flask() -> Context | None:
    """For the request during which this library was first imported, too late to see it arrive."""
    flask = sys.modules.get("flask")
    if flask is None or not getattr(flask, "has_request_context", bool)():
        return None
    return Context(flask.request.headers.get, _IMPORTED)


def _cgi_variable(name: str) -> str | None:
    value = os.environ.get("Http_" + name.title().replace("-", "_"))
    return value and os.fsencode(value).decode("latin-1")


def _process_start() -> float:
    try:
        with open("/proc/self/stat", "rb") as stat:
            ticks = int(stat.read().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, AttributeError, IndexError, ValueError):
        return _IMPORTED
    return time.monotonic() - max(age, 0)


def _is_sendable(value: str) -> bool:
    return value.isprintable() and (value.isascii() or max(value) <= "\xff")


_IMPORTED = time.monotonic()
# In the forking modes a process serves one call, which its environment describes.
_of_process = Context(_cgi_variable, _process_start()) if "Http_Method" in os.environ else None
