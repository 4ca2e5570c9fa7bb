"""Decides whether a URL is a function's, and which way leads there."""

from __future__ import annotations

import os

from ._url import Url, escape, normalise
from .exceptions import InvalidSchema, InvalidURL, MissingSchema

ROUTES = FUNCTION, CHAIN, QUEUED = "/function/", "/chain/", "/async-function/"
_VARIABLES = ("QFAAS_SOCKET", "QFAAS_GATEWAY_URL", "QFAAS_PROXY", "QFAAS_GATEWAY", "OPENFAAS_URL")

_SERVICES = (
    "gateway",
    *(
        f"{service}.openfaas{domain}"
        for service in ("gateway", "gateway-external")
        for domain in ("", ".svc", ".svc.cluster.local", ".svc.cluster.local.")
    ),
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PORTS = (8080, 8443)
_REMEMBERED_CALLEES = 128
_LABEL_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789-"


class Gateway:
    """What the environment says about the gateway."""

    def __init__(self, socket: str, local: str, proxy: str, public: str, stock: str) -> None:
        self.route: str | None = None
        """`handler`, `proxy` or `http3`. None for ordinary HTTP."""
        self.door: str | Url | None = None
        """The socket or server that takes every call. With None, a call goes where its URL says."""
        self.base = "http://gateway:8080"
        """What a function's name is appended to."""
        self.prefixes = {(host, port): "" for host in _SERVICES for port in (*_PORTS, 80, 443)}
        """The path before `/function/`, for each host and port that mean the gateway."""
        self._located: dict[str, Url] = {}

        # faas-cli takes the one without a scheme, and `qfaas proxy` reports the other so.
        if stock and "://" not in stock:
            stock = f"http://{stock}"
        if "/" not in proxy and ":" in proxy and proxy.rpartition(":")[2].isdigit():
            proxy = f"http://{proxy}"

        named = None
        if socket:
            self.route, self.door = "handler", socket
            self._know(local, "QFAAS_GATEWAY_URL", required=False)
            self._know(public, "QFAAS_GATEWAY", required=False)
            self._know(stock, "OPENFAAS_URL", required=False)
        elif proxy:
            self.route, self.door = "proxy", self._know(proxy, "QFAAS_PROXY") if "://" in proxy else proxy
            named = self._know(public, "QFAAS_GATEWAY", required=False)
        elif named := self._know(public, "QFAAS_GATEWAY"):
            self.route, self.door = "http3" if named.scheme == "https" else None, named
            self.base = named.origin + named.target.rstrip("/")
        elif url := self._know(stock, "OPENFAAS_URL"):
            self.base = url.origin + url.target.rstrip("/")
        else:
            self.base = "http://gateway.openfaas:8080"
        # A call that is meant for this machine must not be turned towards another gateway.
        if socket or self.door is None or (named and named.host in _LOOPBACK and named.port in _PORTS):
            for host in _LOOPBACK:
                for port in _PORTS:
                    self.prefixes.setdefault((host, port), "")

    def _know(self, text: str, variable: str, required: bool = True) -> Url | None:
        if not text:
            return None
        try:
            url = Url(text.strip())
        except InvalidURL as error:
            if required:
                raise InvalidURL(
                    f"{variable} must be a URL such as https://localhost:8443: {error}"
                ) from None
            return None
        for host in _LOOPBACK if url.host in _LOOPBACK else (url.host,):
            self.prefixes[host, url.port] = url.target.rstrip("/")
        return url

    def call_path(self, url: Url) -> str | None:
        """The `/function/...` that the URL stands for. None if it calls no function of this gateway."""
        prefix = self.prefixes.get((url.host, url.port))
        if prefix is None or not url.target.startswith(prefix):
            return None
        route = url.target[len(prefix) :]
        return route if route.startswith(ROUTES) else None

    def locate(self, callee: object) -> Url:
        """Takes a URL, `/function/NAME...` or `NAME...`."""
        text = callee.decode() if isinstance(callee, bytes) else str(callee or "")
        if (url := self._located.get(text)) is None:
            if len(self._located) >= _REMEMBERED_CALLEES:
                self._located.clear()
            url = self._located[text] = self._parse(text.lstrip())
        return url

    def _parse(self, text: str) -> Url:
        head = text.partition("/")[0].partition("?")[0].partition("#")[0]
        if ":" in head:
            if not text.startswith("//", len(head)):
                raise InvalidSchema("write a function's name, or a URL that starts with http:// or https://")
            return Url(text)
        route = next((route for route in ROUTES if text.startswith(route)), None)
        if route == CHAIN:
            return Url(self.base + text)
        rest = text[len(route or "") :].partition("#")[0]
        function = rest.partition("/")[0].partition("?")[0]
        name, dot, namespace = function.partition(".")
        if not is_label(name) or (dot and not is_label(namespace)):
            raise MissingSchema(
                f"{text!r} names no function and is no URL: write NAME or NAME.NAMESPACE, in lower-case "
                "letters, digits and inner hyphens, or start it with http:// or https://"
            )
        # Apart from the name, so that no `..` leads to another function.
        rest = rest[len(function) :]
        path = normalise(rest) if rest[:1] == "/" else rest
        url = Url(self.base)
        return url.with_target(f"{url.target.rstrip('/')}{route or FUNCTION}{function}{escape(path)}")


_known: tuple[list[str], Gateway] | None = None


def gateway() -> Gateway:
    global _known
    known = _known
    # Reading a variable is slow, and in a worker the others only add spellings.
    if known and known[1].route == "handler" and known[1].door == os.environ.get("QFAAS_SOCKET"):
        return known[1]
    values = [os.environ.get(name, "") for name in _VARIABLES]
    if known is None or known[0] != values:
        known = _known = values, Gateway(*values)
    return known[1]


def is_label(text: str) -> bool:
    return 0 < len(text) < 64 and not text.strip(_LABEL_CHARACTERS) and text[0] != "-" and text[-1] != "-"
