"""Lets the context follow work into threads and pools, which Python by itself does only for asyncio tasks.

Only the call and the current span are carried, so nothing changes for the rest of the program.
"""

from __future__ import annotations

import time

from . import _context
from ._imports import when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])


class _Bound:
    def __init__(self, work: Callable[..., Any], context: _context.Context | None, otel_state: Any) -> None:
        self._work, self._context, self._otel_state = work, context, otel_state

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tokens = _context.activate(self._context, self._otel_state)
        try:
            return self._work(*args, **kwargs)
        finally:
            _context.deactivate(tokens)

    def __reduce__(self) -> tuple[object, ...]:
        """For a process pool, whose workers share this machine's monotonic clock."""
        fields = _Bound(_context.outgoing_fields, self._context, self._otel_state)()
        return _rebind, (self._work, {key: value for key, (_, value) in fields.items()}, time.monotonic())


def _rebind(work: Callable[..., Any], headers: dict[str, str], sent: float) -> _Bound:
    context = _context.Context(headers.get, sent)
    return _Bound(work, context, _context.otel and _context.otel.state_of(context))


def bind(work: F) -> F:
    """Ties `work` to the call being served now, whichever thread runs it later.

    Threads and the standard pools need no help. Use it for work that you put on a queue of your own.
    """
    bound: Any = _Bound(work, _context.current(), _context.otel and _context.otel.get_current())
    return bound  # type: ignore[no-any-return]


def _replace(owner: type, name: str, make: Callable[[Any], Any]) -> None:
    original = getattr(owner, name)
    replacement = make(original)
    replacement.__wrapped__ = original
    for attribute in ("__name__", "__qualname__", "__doc__"):
        setattr(replacement, attribute, getattr(original, attribute))
    setattr(owner, name, replacement)


_NOBODY = _context.Context({"": ""}.get, 0)


def _for_nobody(method: Any) -> Any:
    """A pool's workers serve many calls, so they must not inherit the one that happened to start them."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return _Bound(method, _NOBODY, _context.otel and _context.otel.State())(*args, **kwargs)

    return call


def _binding_first_argument(method: Any) -> Any:
    detached = _for_nobody(method)

    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _context.current() is None:
            return method(pool, *args, **kwargs)
        if args:
            args = (bind(args[0]), *args[1:])
        elif "func" in kwargs:
            kwargs["func"] = bind(kwargs["func"])
        return detached(pool, *args, **kwargs)

    return submit


def _binding_run(start: Any) -> Any:
    def start_bound(thread: Any) -> None:
        if _context.current() not in (None, _NOBODY) and thread.ident is None:
            own = vars(thread).get("run")
            bound = bind(thread.run)

            def run() -> None:
                # Left in place, this would tie the thread to itself, and keep it until a full collection.
                if own is None:
                    del thread.run
                else:
                    thread.run = own
                bound()

            thread.run = run
        start(thread)

    return start_bound


def _follow_multiprocessing(module: ModuleType) -> None:
    _replace(module.Pool, "__init__", _for_nobody)
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        _replace(module.Pool, name, _binding_first_argument)


def _follow_flask(module: ModuleType) -> None:
    def serving(call: Any) -> Any:
        from ._middleware import serve_wsgi

        return lambda app, environ, respond: serve_wsgi(call.__get__(app), environ, respond)

    _replace(module.Flask, "__call__", serving)


def _follow_opentelemetry(_: ModuleType) -> None:
    from . import _otel

    _context.otel = _otel
    # A call is already being served: this is a forking mode, or the function imports on first use.
    if (context := _context.current()) and not _otel.has_span():
        _otel.attach(_otel.state_of(context))


def install() -> None:
    when_imported("threading", lambda module: _replace(module.Thread, "start", _binding_run))
    when_imported(
        "concurrent.futures.thread",
        lambda module: _replace(module.ThreadPoolExecutor, "submit", _binding_first_argument),
    )
    when_imported(
        "concurrent.futures.process",
        lambda module: _replace(module.ProcessPoolExecutor, "submit", _binding_first_argument),
    )
    when_imported("multiprocessing.pool", _follow_multiprocessing)
    when_imported("flask.app", _follow_flask)
    when_imported("opentelemetry.trace", _follow_opentelemetry)
