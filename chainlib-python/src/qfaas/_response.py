"""A function's answer."""

from __future__ import annotations

import codecs
import os

from ._body import Body, Lines, Raw
from ._headers import Headers
from ._io import run
from .exceptions import HTTPError, StreamConsumedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from datetime import timedelta
    from typing import Any

    from typing_extensions import Self

    from ._request import PreparedRequest
    from ._wire import Exchange
    from .cookies import RequestsCookieJar

_MAX_CAUSE_CHARACTERS = 2000


class Response:
    """Behaves like `requests.Response`, and adds `route` and `transport`."""

    status_code = 0
    reason = ""
    url = ""
    encoding: str | None = None
    request: PreparedRequest
    route = ""
    """The way this call left the process: `handler`, `proxy`, `http3`, `https` or `http`."""

    _seconds = 0.0
    _content: bytes | None = b""
    _body: Body | None = None
    _raw: Raw | None = None
    _consumed = False
    _cookies: RequestsCookieJar | None = None

    def __init__(self) -> None:
        self.headers = Headers()
        self.history: list[Response] = []

    @classmethod
    def _of(cls, exchange: Exchange, request: PreparedRequest, route: str, seconds: float) -> Self:
        self = cls.__new__(cls)
        self.status_code, self.reason, self.headers = exchange.status, exchange.reason, exchange.headers
        self.request, self.url, self.route, self.history = request, request.url, route, []
        self._seconds, self._content, self._body = seconds, None, Body(exchange)
        if content_type := self.headers._fields.get("content-type"):
            self.encoding = _charset(content_type[-1])
        return self

    @property
    def transport(self) -> str | None:
        """How the gateway reached the function, such as `quic-0rtt`. None if no qfaas gateway did."""
        return self.headers.get("x-qfaas-transport")

    @property
    def elapsed(self) -> timedelta:
        """The time from sending the call until its answer's headers had arrived."""
        from datetime import timedelta

        return timedelta(seconds=self._seconds)

    @property
    def ok(self) -> bool:
        return not 400 <= self.status_code < 600

    @property
    def is_redirect(self) -> bool:
        return self.status_code in (301, 302, 303, 307, 308) and "location" in self.headers

    @property
    def is_permanent_redirect(self) -> bool:
        return self.status_code in (301, 308) and "location" in self.headers

    @property
    def cookies(self) -> RequestsCookieJar:
        """The cookies that this answer sets."""
        if self._cookies is None:
            from . import cookies

            self._cookies = cookies.RequestsCookieJar()
            if "set-cookie" in self.headers:
                cookies._extract(self._cookies, self.url, self.headers)
        return self._cookies

    @property
    def links(self) -> dict[str, dict[str, str]]:
        """The Link header's entries, by their `rel`."""
        found = {}
        for entry in self.headers.get("link", "").split("<")[1:]:
            url, _, rest = entry.partition(">")
            pairs = (parameter.partition("=") for parameter in rest.rstrip(", ").split(";"))
            link = {"url": url, **{name.strip(): value.strip(" '\"") for name, is_, value in pairs if is_}}
            found[link.get("rel") or url] = link
        return found

    @property
    def raw(self) -> Raw:
        """The body as a file. Pass `stream=True`, or it has been read already."""
        if self._raw is None:
            self._raw = Raw(self._blocking_body(self._body))
        return self._raw

    @property
    def content(self) -> bytes:
        if self._content is None:
            self._content = run(self._blocking_body(self._unread()).full())
        return self._content

    @property
    def text(self) -> str:
        return self.content.decode(_codec(self.encoding or self.apparent_encoding), "replace")

    @property
    def apparent_encoding(self) -> str:
        """UTF-8 if the body is that. Otherwise the guess of `charset_normalizer`, if it is installed."""
        try:
            self.content.decode()
        except UnicodeDecodeError:
            try:
                from charset_normalizer import detect
            except ImportError:
                return "utf-8"
            return str(detect(self.content)["encoding"] or "utf-8")
        return "utf-8-sig" if self.content.startswith(codecs.BOM_UTF8) else "utf-8"

    def json(self, **kwargs: Any) -> Any:
        """Parses the body. The arguments go to `json.loads`."""
        from ._json import decode

        return decode(self.text if self.encoding else self.content, kwargs)

    def iter_content(self, chunk_size: int | None = 1, decode_unicode: bool = False) -> Iterator[Any]:
        """Yields the body in pieces of at most `chunk_size` bytes (None: as they arrive)."""
        _check_size(chunk_size)
        if self._content is None:
            pieces = self._arriving(self._blocking_body(self._unread()), chunk_size)
        else:
            whole, step = self._content, chunk_size or len(self._content) or 1
            pieces = (whole[start : start + step] for start in range(0, len(whole), step))
        if decode_unicode and self.encoding:
            return codecs.iterdecode(pieces, _codec(self.encoding), "replace")
        return pieces

    def iter_lines(
        self, chunk_size: int | None = 512, decode_unicode: bool = False, delimiter: str | bytes | None = None
    ) -> Iterator[Any]:
        """Yields each line, without its ending, as soon as it is complete, whatever `chunk_size` is."""
        lines = Lines(delimiter)
        for piece in self.iter_content(None, decode_unicode):
            yield from lines.feed(piece)
        yield from lines.finish()

    def raise_for_status(self) -> None:
        """Raises HTTPError for a 4xx or 5xx. An error made by the platform brings its explanation."""
        if not self.ok:
            side = "Client" if self.status_code < 500 else "Server"
            url = self.url
            # Whoever reads this one in a log or an answer could call as the function.
            if (secret := os.environ.get("QFAAS_GATEWAY_URL")) and url.startswith(f"{secret}/"):
                url = f"$QFAAS_GATEWAY_URL{url[len(secret) :]}"
            message = f"{self.status_code} {side} Error: {self.reason} for url: {url}{self._cause()}"
            raise HTTPError(message, response=self)

    def close(self) -> None:
        """Abandons what is left of a streamed answer, which cancels the call."""
        self._consumed = True
        if self._body:
            self._body.exchange.close()

    async def _load(self) -> bytes:
        if self._content is None:
            body = self._unread()
            self._content = body.at_once() or await body.full()
        return self._content

    def _cause(self) -> str:
        if "x-qfaas-error" not in self.headers:
            return ""
        if self._content is None:
            # A streamed body is read for this only if it is short, and no event loop has to wait.
            exchange = self._body and self._body.exchange
            if self._consumed or not exchange or exchange.io.suspends:
                return ""
            if exchange.length is None or exchange.length > _MAX_CAUSE_CHARACTERS:
                return ""
        return f": {self.text[:_MAX_CAUSE_CHARACTERS].strip()}"

    def _arriving(self, body: Body, size: int | None) -> Iterator[bytes]:
        while piece := run(self._next_piece(body, size)):
            yield piece

    async def _next_piece(self, body: Body, size: int | None) -> bytes:
        # As in `requests`, pieces are filled up unless the sender is streaming.
        piece = await (body.full(size) if size and body.exchange.length else body.some(size))
        self._consumed |= not piece
        return piece

    def _unread(self) -> Body:
        if self._consumed or self._body is None:
            raise StreamConsumedError("the body was already streamed, or the response is closed")
        return self._body

    def _blocking_body(self, body: Body | None) -> Body:
        if body is None:
            raise StreamConsumedError("this response has no connection")
        if body.exchange.io.suspends and self._content is None:
            raise RuntimeError(
                "this would block the event loop: use `await response.aread()` or aiter_content"
            )
        return body

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_content": self.content, "_body": None, "_raw": None}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[bytes]:
        return self.iter_content(128)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Response [{self.status_code}]>"


def _check_size(chunk_size: object) -> None:
    if chunk_size is not None and not isinstance(chunk_size, int):
        raise TypeError(f"chunk_size must be an int or None, not {type(chunk_size).__name__}")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"chunk_size must be positive or None, not {chunk_size}")


def _codec(encoding: str) -> str:
    try:
        b"a".decode(encoding, "replace")
    except (LookupError, ValueError):
        return "utf-8"
    return encoding


def _charset(content_type: str) -> str | None:
    kind, *parameters = content_type.split(";")
    for parameter in parameters:
        name, _, value = parameter.partition("=")
        if name.strip().lower() == "charset":
            return value.strip(" '\"")
    if "text" in kind:
        return "ISO-8859-1"
    return "utf-8" if "application/json" in kind else None
