"""Sends one request by the way that fits its URL."""

from __future__ import annotations

import os

from . import _context
from ._http1 import Http1
from ._peer import Peer
from ._wire import Message
from .exceptions import InvalidURL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._request import PreparedRequest
    from ._target import Gateway
    from ._url import Url
    from ._wire import Exchange, Settings

_DOOR_NAMES = {"handler": "this worker's request handler", "proxy": "qfaas proxy"}


async def send(request: PreparedRequest, gateway: Gateway, settings: Settings) -> tuple[Exchange, str]:
    """Returns once the answer's head has arrived, with the name of the way."""
    url, door = request._url, gateway.door
    path = gateway.call_path(url)
    fields: dict[str, tuple[Any, ...]] = {"host": ("Host", url.authority)}
    if path is not None:
        fields.update(_carried(request))
        if door is not None and not isinstance(door, str):
            fields["host"] = ("Host", door.authority)
    fields.update(request.headers._fields)
    message = Message(request.method, fields, request.body)

    if path is None or door is None:
        verify = _trust(settings, (url.host, url.port) in gateway.prefixes)
        return await _ordinary(message, url, url.target, verify, settings), url.scheme
    route = gateway.route
    if isinstance(door, str):
        exchange = Http1(Peer(door, _DOOR_NAMES[str(route)]), settings)
        await exchange.start(message, path, settings)
        return exchange, str(route)
    target, verify = door.target.rstrip("/") + path, _trust(settings, True)
    if route == "proxy":
        return await _ordinary(message, door, target, verify, settings, direct=True), route
    if route == "http3":
        from . import _http3

        if over_quic := await _http3.send(message, door, target, verify, settings):
            return over_quic, route
    return await _ordinary(message, door, target, verify, settings), door.scheme


def _carried(request: PreparedRequest) -> dict[str, tuple[str, str]]:
    carried = _context.outgoing_fields()
    for key in request._withheld:
        carried.pop(key, None)
    if "traceparent" in request.headers._fields or "traceparent" in request._withheld:
        carried.pop("tracestate", None)  # It belongs to the trace that the author has replaced.
    return carried


def _trust(settings: Settings, is_gateway: bool) -> Any:
    if settings.verify is not True:
        return settings.verify
    names = ["QFAAS_CA"] if is_gateway else []
    if settings.trust_env:
        names += "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"
    return next(filter(None, map(os.environ.get, names)), True)


async def _ordinary(
    message: Message, url: Url, target: str, verify: Any, settings: Settings, direct: bool = False
) -> Exchange:
    from . import _tcp

    proxy = None if direct else _tcp.choose_proxy(url, settings)
    if proxy and url.scheme == "http":
        target = url.origin + target
        message.fields += _tcp.proxy_fields(proxy)
    exchange = Http1(_tcp.TcpPeer(url, verify, settings.cert, proxy), settings)
    await exchange.start(message, target, settings)
    return exchange


def refuse_borrowed_identity(gateway: Gateway, url: Url) -> None:
    """For a redirect from another server, which must not steer this function to a private one."""
    if gateway.route == "handler" and gateway.call_path(url) is not None:
        raise InvalidURL(
            f"another server redirected to {url.origin}{url.target}, which would be called under this "
            "function's identity: turn redirects off, and make that call yourself if you trust it"
        )
