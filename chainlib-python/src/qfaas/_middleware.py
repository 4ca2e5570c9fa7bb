"""Takes the context from the requests of a server that is not a qfaas runtime."""

from __future__ import annotations

import time

from . import _context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable, Iterator
    from typing import Any

    WsgiApplication = Callable[[Any, Any], Iterable[bytes]]
    AsgiApplication = Callable[[Any, Any, Any], Awaitable[None]]


class WSGIMiddleware:
    """`application = qfaas.WSGIMiddleware(application)`. Flask needs none."""

    def __init__(self, app: WsgiApplication) -> None:
        self.app = app

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        return serve_wsgi(self.app, environ, start_response)


class ASGIMiddleware:
    """`app = qfaas.ASGIMiddleware(app)`, or in Starlette and FastAPI `app.add_middleware(...)`."""

    def __init__(self, app: AsgiApplication) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope.get("headers", ()):
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        token = _context.enter(headers.get)
        try:
            await self.app(scope, receive, send)
        finally:
            _context.leave(token)


def serve_wsgi(app: WsgiApplication, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    context = _context.Context(
        lambda name: environ.get("HTTP_" + name.upper().replace("-", "_")), time.monotonic()
    )
    otel_state = _context.otel and _context.otel.state_of(context)

    def within(step: Callable[..., Any], *args: Any) -> Any:
        tokens = _context.activate(context, otel_state)
        try:
            return step(*args)
        finally:
            _context.deactivate(tokens)

    try:
        body: Iterable[bytes] = within(app, environ, start_response)
    except BaseException:
        context.answered = True
        raise
    # A server knows these by their type, and no code of the application runs while it sends them.
    if type(body) in (list, tuple, environ.get("wsgi.file_wrapper")):
        context.answered = True
        return body
    return _StreamedBody(body, context, within)


class _StreamedBody:
    """A generator runs after the application has returned, and may make calls too."""

    def __init__(self, body: Iterable[bytes], context: _context.Context, within: Callable[..., Any]) -> None:
        self._body, self._context, self._within = body, context, within

    def __iter__(self) -> Iterator[bytes]:
        pieces = self._within(iter, self._body)
        while (piece := self._within(next, pieces, None)) is not None:
            yield piece

    def close(self) -> None:
        self._context.answered = True
        if hasattr(self._body, "close"):
            self._within(self._body.close)
