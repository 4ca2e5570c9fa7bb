"""A call from its arguments to its last redirect, written once for blocking code and for asyncio."""

from __future__ import annotations

import time

from . import _target
from ._headers import Headers
from ._request import PreparedRequest, rewind, set_body, with_query
from ._send import refuse_borrowed_identity, send
from ._url import Url
from ._version import __version__
from ._wire import Settings
from .auth import HTTPBasicAuth
from .exceptions import RequestException, TooManyRedirects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from http.cookiejar import CookieJar
    from typing import Any

    from ._io import Io
    from ._response import Response
    from .cookies import RequestsCookieJar

_DEFAULT_HEADERS = Headers(
    {"User-Agent": f"qfaas-chain/{__version__}", "Accept-Encoding": "gzip, deflate", "Accept": "*/*"}
)


class BaseSession:
    """Defaults and cookies. Connections belong to the process, so calls without a session reuse them too."""

    _io: Io
    _response_class: type[Response]
    _keeps_cookies = True

    def __init__(self) -> None:
        self.headers = _DEFAULT_HEADERS.copy()
        self.params: Any = {}
        self.auth: Any = None
        self.hooks: dict[str, Any] = {"response": []}
        self.proxies: dict[str, str] = {}
        self.stream = False
        self.verify: Any = True
        self.cert: Any = None
        self.max_redirects = 30
        self.trust_env = True
        self._cookies: Any = None

    @property
    def cookies(self) -> RequestsCookieJar:
        if self._cookies is None:
            from .cookies import RequestsCookieJar

            self._cookies = self._cookies if self._cookies is not None else RequestsCookieJar()
        jar: RequestsCookieJar = self._cookies
        return jar

    @cookies.setter
    def cookies(self, jar: CookieJar) -> None:
        self._cookies = jar

    def mount(self, prefix: str, adapter: object) -> None:
        raise NotImplementedError(
            "qfaas has no adapters: it keeps connections by itself and never repeats a call, "
            "so remove this mount(), and put any retries around the call"
        )

    async def _call(
        self,
        method: str,
        url: object,
        params: Any = None,
        data: Any = None,
        headers: Any = None,
        cookies: Any = None,
        files: Any = None,
        auth: Any = None,
        timeout: Any = None,
        allow_redirects: bool = True,
        proxies: Any = None,
        hooks: Any = None,
        stream: bool | None = None,
        verify: Any = None,
        cert: Any = None,
        json: Any = None,
    ) -> Any:
        verify = self.verify if verify is None else verify
        proxies = {**self.proxies, **proxies} if proxies else self.proxies
        settings = Settings(self._io, timeout, verify, cert or self.cert, proxies, self.trust_env)
        gateway = _target.gateway()
        method = (method.decode() if isinstance(method, bytes) else method).upper()
        request = PreparedRequest(method, gateway.locate(url), Headers(self.headers))
        if params or self.params:
            request._url = with_query(request._url, _merged_params(self.params, params))
        _add_headers(request, headers)
        jar = None
        if cookies or self._cookies is not None:
            from .cookies import _add_header, _merged

            _add_header(jar := _merged(self._cookies, cookies), request)
        set_body(request, data, json, files)
        if auth := auth or self.auth or request._url.credentials():
            request = (HTTPBasicAuth(*auth) if isinstance(auth, tuple) else auth)(request)
        hooks = (hooks and hooks.get("response")) or self.hooks.get("response")

        history: list[Response] = []
        left_gateway = False
        while True:
            response = await self._send(request, gateway, settings, hooks)
            response.history = history.copy()
            follow = allow_redirects and response.is_redirect
            if follow or not (self.stream if stream is None else stream):
                await response._load()
            if "set-cookie" in response.headers._fields:
                jar = self._keep_cookies(response, jar, follow)
            if not follow:
                return response
            if len(history) >= self.max_redirects:
                raise TooManyRedirects(f"Exceeded {self.max_redirects} redirects.", response=response)
            history.append(response)
            left_gateway |= gateway.call_path(request._url) is None
            try:
                request = _redirected(request, response, jar)
                if left_gateway:
                    refuse_borrowed_identity(gateway, request._url)
            except RequestException as error:
                error.request, error.response = response.request, response
                raise

    async def _send(
        self, request: PreparedRequest, gateway: _target.Gateway, settings: Settings, hooks: Any
    ) -> Response:
        started = time.perf_counter()
        try:
            exchange, route = await send(request, gateway, settings)
        except RequestException as error:
            error.request = error.request or request
            raise
        response = self._response_class._of(exchange, request, route, time.perf_counter() - started)
        for hook in [hooks] if callable(hooks) else hooks or ():
            if self._io.suspends:
                await response._load()  # A hook is not a coroutine, so it could not read the body itself.
            replacement = hook(response)
            response = response if replacement is None else replacement
        return response

    def _keep_cookies(self, response: Response, jar: Any, follow: bool) -> Any:
        if not (follow or self._keeps_cookies):
            return jar
        from .cookies import _extract, _merged

        if self._keeps_cookies:
            _extract(self.cookies, response.url, response.headers)
        if follow:
            _extract(jar := _merged(jar), response.url, response.headers)
        return jar


def _merged_params(defaults: Any, given: Any) -> Any:
    if hasattr(defaults, "items") and hasattr(given, "items"):
        return {**dict(defaults.items()), **dict(given.items())}
    return defaults if given is None else given


def _add_headers(request: PreparedRequest, headers: Any) -> None:
    fields = request.headers._fields
    if headers:
        fields.update(Headers(headers)._fields)
    for key, field in tuple(fields.items()):
        if field[1] is None:
            request._withheld += (key,)
            del fields[key]


def _redirected(before: PreparedRequest, response: Response, jar: Any) -> PreparedRequest:
    from urllib.parse import urljoin

    from .exceptions import InvalidURL

    request, status = before.copy(), response.status_code
    # Headers are read as Latin-1, and servers write locations in UTF-8.
    location = response.headers.get_all("location")[0].encode("latin-1").decode("utf-8", "replace")
    try:
        request._url = Url(urljoin(before.url, location))
    except ValueError as error:
        kind = type(error) if isinstance(error, InvalidURL) else InvalidURL
        raise kind(f"can't follow a redirect: {error}") from None

    if status in (307, 308):
        rewind(request)
    else:
        if request.method == "POST" or (status != 301 and request.method != "HEAD"):
            request.method = "GET"
        request.body = None
        for name in ("Content-Length", "Content-Type", "Transfer-Encoding"):
            request.headers.pop(name, None)
    old, new = before._url, request._url
    upgraded = old.authority == new.authority and (old.port, new.port) == (80, 443)
    if old.origin != new.origin and not upgraded:
        for name in ("Authorization", "Proxy-Authorization", "Host"):
            request.headers.pop(name, None)
    if credentials := new.credentials():
        HTTPBasicAuth(*credentials)(request)
    request.headers.pop("Cookie", None)
    if jar is not None:
        from .cookies import _add_header

        _add_header(jar, request)
    return request
