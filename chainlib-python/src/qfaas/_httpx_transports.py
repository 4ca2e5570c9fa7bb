"""The transports of `qfaas.httpx`."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx

from . import _target, exceptions
from ._headers import Headers
from ._io import BLOCKING, Io, run
from ._request import PreparedRequest
from ._send import refuse_borrowed_identity, send
from ._wire import Exchange, Settings

_LEFT_GATEWAY = "qfaas.left_gateway"
_ERRORS: tuple[tuple[type[Exception], type[httpx.TransportError]], ...] = (
    (exceptions.ConnectTimeout, httpx.ConnectTimeout),
    (exceptions.Timeout, httpx.ReadTimeout),
    (exceptions.ProxyError, httpx.ProxyError),
    (exceptions.InvalidProxyURL, httpx.ProxyError),
    (exceptions._NoAnswer, httpx.RemoteProtocolError),
    (exceptions.ConnectionError, httpx.ConnectError),
    (exceptions.ChunkedEncodingError, httpx.RemoteProtocolError),
    (exceptions.InvalidURL, httpx.UnsupportedProtocol),
    (exceptions.InvalidHeader, httpx.LocalProtocolError),
)


@contextlib.contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.RequestException as error:
        for ours, theirs in _ERRORS:
            if isinstance(error, ours):
                raise theirs(str(error)) from error
        raise


def function_url(name: str) -> str:
    with _as_httpx_errors():
        url = _target.gateway().locate(name)
    return url.origin + url.target


class _Stream(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            while piece := run(self._exchange.read()):
                yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while piece := await self._exchange.read():
                yield piece

    def close(self) -> None:
        self._exchange.close()

    async def aclose(self) -> None:
        self._exchange.close()


class _Sender:
    def __init__(
        self, *, verify: Any = True, cert: Any = None, proxy: Any = None, trust_env: bool = True
    ) -> None:
        """The arguments are httpx's, and apply to calls that don't go through the handler."""
        if isinstance(proxy, httpx.Proxy):
            login = dict(zip(("username", "password"), proxy.auth or ()))
            proxy = proxy.url.copy_with(**login)
        self._how = (
            verify,
            cert,
            proxy and {"all": str(proxy), "http": str(proxy), "https": str(proxy)},
            trust_env,
        )

    async def _exchange(self, request: httpx.Request, io: Io) -> httpx.Response:
        limits = request.extensions.get("timeout", {})
        settings = Settings(io, (limits.get("connect"), limits.get("read")), *self._how)
        with _as_httpx_errors():
            gateway = _target.gateway()
            if request.url.is_absolute_url:
                # httpx has escaped it in its own way.
                url = gateway.locate(request.url).with_target(request.url.raw_path.decode())
            else:
                # httpx puts a slash before a function's name, and its cookies need a whole URL.
                path = request.url.raw_path.decode()
                url = gateway.locate(path if path.startswith(_target.ROUTES) else path[1:])
                request.url = httpx.URL(url.origin + url.target)
            # httpx copies a request's extensions to its redirect.
            if request.extensions.get(_LEFT_GATEWAY):
                refuse_borrowed_identity(gateway, url)
            elif gateway.call_path(url) is None:
                request.extensions = {**request.extensions, _LEFT_GATEWAY: True}

            headers = Headers([(name.decode("latin-1"), value) for name, value in request.headers.raw])
            if request.headers.get("host") == request.url.netloc.decode():
                del headers["host"]  # The way decides it.
            call = PreparedRequest(request.method, url, headers)
            call.body = request.read() if isinstance(request.stream, httpx.ByteStream) else request.stream
            exchange, route = await send(call, gateway, settings)
        return httpx.Response(
            exchange.status,
            headers=[
                (it[0].encode("latin-1"), it[1].encode("latin-1")) for it in exchange.headers.multi_items()
            ],
            stream=_Stream(exchange),
            extensions={
                "http_version": exchange.version.encode(),
                "reason_phrase": exchange.reason.encode("latin-1"),
                "route": route,
            },
        )


class Transport(_Sender, httpx.BaseTransport):
    """For `httpx.Client`. `response.extensions["route"]` says which way a call went."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return run(self._exchange(request, BLOCKING))


class AsyncTransport(_Sender, httpx.AsyncBaseTransport):
    """For `httpx.AsyncClient`, on asyncio."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        from ._loop_io import ON_LOOP

        return await self._exchange(request, ON_LOOP)
