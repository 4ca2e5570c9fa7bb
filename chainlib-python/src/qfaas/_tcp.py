"""Connections for ordinary HTTP: TCP, TLS, and the proxies that `requests` would use."""

from __future__ import annotations

import _socket
import os

from ._http1 import MAX_HEAD_BYTES
from ._io import READ, WRITE, Countdown
from ._peer import Peer
from ._url import Url
from .auth import _basic
from .exceptions import ConnectionError, ConnectTimeout, InvalidProxyURL, InvalidURL, ProxyError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._io import Io
    from ._wire import Settings


class TcpPeer(Peer):
    def __init__(self, url: Url, verify: Any, cert: Any, proxy: Url | None) -> None:
        self._url, self._verify, self._cert, self._proxy = url, verify, cert, proxy
        self.name = url.authority
        self.key = (url.origin, proxy and (proxy.origin, proxy.userinfo))
        if url.scheme == "https":
            from ._tls import WOULD_BLOCK

            self.encrypted, self.would_block, self.send_flags = True, WOULD_BLOCK, 0
            self._cert = tuple(cert) if isinstance(cert, list) else cert
            # A connection that was checked less strictly must not serve this call.
            self.key = (self.key, verify, self._cert)

    def is_usable(self, connection: _socket.socket) -> bool:
        try:
            connection.recv(1)
        except self.would_block:
            return True
        return False

    async def connect(self, settings: Settings) -> _socket.socket:
        io, patience = settings.io, Countdown(settings.connect_timeout)
        if self.encrypted:
            from . import _tls

            context = await io.blocking(_tls.context, self._verify, self._cert)
        try:
            connection = await _dial(self._proxy or self._url, io, patience)
            try:
                if not self.encrypted:
                    return connection
                if self._proxy:
                    await _tunnel(connection, self._url, self._proxy, io, patience)
                return await _tls.handshake(connection, context, self._url, io, patience)
            except BaseException:
                connection.close()
                raise
        except TimeoutError:
            limit = settings.connect_timeout
            raise ConnectTimeout(f"{self.name} took no connection within timeout={limit} seconds") from None
        except ConnectionError:
            raise
        except (OSError, UnicodeError) as error:
            if self._proxy:
                raise ProxyError(f"can't reach the proxy {self._proxy.authority}: {error}") from error
            raise ConnectionError(f"can't reach {self.name}: {error}") from error


async def _dial(url: Url, io: Io, patience: Countdown) -> _socket.socket:
    import socket

    found = await io.blocking(socket.getaddrinfo, url.host, url.port, 0, socket.SOCK_STREAM)
    failure = OSError("the name has no address")
    for number, (family, kind, protocol, _, address) in enumerate(found):
        try:
            connection = socket.socket(family, kind, protocol)
        except OSError as error:
            failure = error
            continue
        try:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                connection.connect(address)
            except BlockingIOError:
                # An address that is silent must leave time for the others.
                left = patience.left()
                if not await io.ready(connection.fileno(), WRITE, left and left / (len(found) - number)):
                    raise TimeoutError from None
                if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(code, os.strerror(code)) from None
            return connection
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError):
                raise
            failure = error
    raise failure


async def _tunnel(connection: _socket.socket, url: Url, proxy: Url, io: Io, patience: Countdown) -> None:
    address = f"[{url.host}]:{url.port}" if ":" in url.host else f"{url.host}:{url.port}"
    login = "".join(f"{name}: {value}\r\n" for name, value in proxy_fields(proxy))
    connection.sendall(f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{login}\r\n".encode())
    answer = b""
    while b"\r\n\r\n" not in answer:
        if not await io.ready(connection.fileno(), READ, patience.left()):
            raise TimeoutError
        if not (data := connection.recv(4096)) or len(answer := answer + data) > MAX_HEAD_BYTES:
            raise ProxyError(f"the proxy {proxy.authority} gave no answer to CONNECT")
    status = answer.partition(b"\r\n")[0][9:200].decode("latin-1")
    if not status.startswith("2"):
        raise ProxyError(f"the proxy {proxy.authority} refused a tunnel to {address}: {status}")


def proxy_fields(proxy: Url) -> list[tuple[str, str]]:
    credentials = proxy.credentials()
    return [("Proxy-Authorization", _basic(*credentials))] if credentials else []


def choose_proxy(url: Url, settings: Settings) -> Url | None:
    proxies = dict(settings.proxies or {})
    names = (f"{url.scheme}_proxy", "all_proxy")
    if settings.trust_env and any(name in os.environ or name.upper() in os.environ for name in names):
        from urllib.request import getproxies_environment

        inherited = getproxies_environment()
        if not _is_exempt(url, proxies.get("no_proxy") or inherited.get("no", "")):
            proxies = {**inherited, **proxies}
    for key in (f"{url.scheme}://{url.host}", url.scheme, f"all://{url.host}", "all"):
        if key in proxies:
            return _parse_proxy(proxies[key]) if proxies[key] else None
    return None


def _parse_proxy(text: str) -> Url:
    try:
        proxy = Url(text if "://" in text else f"http://{text}")
    except InvalidURL as error:
        raise InvalidProxyURL(f"a proxy must be http://HOST:PORT: {error}") from None
    if proxy.scheme != "http":
        raise InvalidProxyURL("a proxy must be http://HOST:PORT, which carries https:// calls too")
    return proxy


def _is_exempt(url: Url, no_proxy: str) -> bool:
    from contextlib import suppress
    from ipaddress import ip_address, ip_network

    for entry in no_proxy.lower().replace(",", " ").split():
        suffix = "." + entry.lstrip(".")
        if entry == "*" or f".{url.host}".endswith(suffix) or f".{url.host}:{url.port}".endswith(suffix):
            return True
        with suppress(ValueError):
            if ip_address(url.host) in ip_network(entry, strict=False):
                return True
    return False
