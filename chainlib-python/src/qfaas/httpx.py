"""httpx over qfaas.

>>> client = httpx.Client(transport=qfaas.httpx.Transport())

Or change only the import, to `from qfaas import httpx`: its clients and verbs use these transports, and
every other name is httpx's own.
"""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import httpx as _httpx

from ._httpx_transports import AsyncTransport as AsyncTransport
from ._httpx_transports import Transport as Transport
from ._httpx_transports import function_url as _function_url

if TYPE_CHECKING:
    from httpx import *  # noqa: F403


def _with_transport(kind: type[Transport | AsyncTransport], options: dict[str, Any]) -> dict[str, Any]:
    if options.get("transport") is None:
        own = {name: options.pop(name) for name in ("verify", "cert", "proxy") if name in options}
        options["transport"] = kind(**own, trust_env=options.get("trust_env", True))
    return options


if not TYPE_CHECKING:  # Type checkers take these from httpx, whose signatures they have.
    __all__ = ["AsyncTransport", "Transport"]
    __all__ += _httpx.__all__

    class _TakesNames:
        def build_request(self, method, url, **options):
            if not str(self.base_url) and _httpx.URL(url).is_relative_url:
                url = _function_url(str(url))
            return super().build_request(method, url, **options)

    class Client(_TakesNames, _httpx.Client):
        def __init__(self, **options):
            super().__init__(**_with_transport(Transport, options))

    class AsyncClient(_TakesNames, _httpx.AsyncClient):
        def __init__(self, **options):
            super().__init__(**_with_transport(AsyncTransport, options))

    def _client_for(options):
        names = ("cookies", "proxy", "verify", "trust_env")
        return Client(**{name: options.pop(name) for name in names if name in options})

    def request(method, url, **options):
        with _client_for(options) as client:
            return client.request(method, url, **options)

    @contextlib.contextmanager
    def stream(method, url, **options):
        with _client_for(options) as client, client.stream(method, url, **options) as response:
            yield response

    def _verb(method):
        return lambda url, **options: request(method, url, **options)

    get, options, head, post, put, patch, delete = map(
        _verb, ("GET", "OPTIONS", "HEAD", "POST", "PUT", "PATCH", "DELETE")
    )

    def __getattr__(name):
        if name not in _httpx.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_httpx, name)
