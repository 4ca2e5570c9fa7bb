"""Cookies, by the standard library's rules. Loaded only by a call that sends or keeps one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from http.cookiejar import Cookie, CookieJar
from typing import TYPE_CHECKING, Any
from urllib.request import Request

if TYPE_CHECKING:
    from ._headers import Headers
    from ._request import PreparedRequest

__all__ = ["CookieConflictError", "RequestsCookieJar"]


class CookieConflictError(RuntimeError):
    """Several cookies have this name. Ask with `get(name, domain=..., path=...)`."""


class RequestsCookieJar(CookieJar):
    """A cookie jar that also reads like a dict. Iterating gives `Cookie` objects, as in `requests`."""

    def set(
        self, name: str, value: str | None, *, domain: str = "", path: str = "/", **attributes: Any
    ) -> Cookie | None:
        """With no domain, the cookie goes to every host. A value of None removes it."""
        if value is None:
            for cookie in list(self._matching(name, domain or None, None)):
                self.clear(cookie.domain, cookie.path, name)
            return None
        unused = dict.fromkeys(("port", "expires", "comment", "comment_url"))
        details: dict[str, Any] = {"version": 0, "secure": False, "discard": True, "rest": {}, **unused}
        cookie = Cookie(
            name=name,
            value=value,
            domain=domain,
            domain_specified=bool(domain),
            domain_initial_dot=domain.startswith("."),
            path=path,
            path_specified=bool(path),
            port_specified=bool(attributes.get("port")),
            **{**details, **attributes},
        )
        self.set_cookie(cookie)
        return cookie

    def get(
        self, name: str, default: str | None = None, domain: str | None = None, path: str | None = None
    ) -> str | None:
        found = list(self._matching(name, domain, path))
        return found[0].value if len(found) == 1 else default

    def get_dict(self, domain: str | None = None, path: str | None = None) -> dict[str, str | None]:
        return {cookie.name: cookie.value for cookie in self._matching(None, domain, path)}

    def keys(self) -> list[str]:
        return [cookie.name for cookie in self]

    def values(self) -> list[str | None]:
        return [cookie.value for cookie in self]

    def items(self) -> list[tuple[str, str | None]]:
        return [(cookie.name, cookie.value) for cookie in self]

    def update(self, other: CookieJar | Mapping[str, str]) -> None:
        if isinstance(other, CookieJar):
            # Another thread's answer may be adding to it.
            with other._cookies_lock:  # type: ignore[attr-defined]
                found = list(other)
            for cookie in found:
                self.set_cookie(cookie)
        else:
            for name, value in other.items():
                self.set(name, value)

    def copy(self) -> RequestsCookieJar:
        return _merged(self)

    def _matching(self, name: str | None, domain: str | None, path: str | None) -> Iterator[Cookie]:
        for cookie in self:
            if (
                name in (None, cookie.name)
                and domain in (None, cookie.domain)
                and path in (None, cookie.path)
            ):
                yield cookie

    def __getitem__(self, name: str) -> str | None:
        found = list(self._matching(name, None, None))
        if not found:
            raise KeyError(name)
        if len(found) > 1:
            raise CookieConflictError(f"several cookies are called {name!r}")
        return found[0].value

    def __setitem__(self, name: str, value: str) -> None:
        self.set(name, value)

    def __delitem__(self, name: str) -> None:
        self.set(name, None)

    def __contains__(self, name: object) -> bool:
        return name in self.keys()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (list(self),)


def _restored(cookies: list[Cookie]) -> RequestsCookieJar:
    jar = RequestsCookieJar()
    for cookie in cookies:
        jar.set_cookie(cookie)
    return jar


def _merged(*sources: CookieJar | Mapping[str, str] | None) -> RequestsCookieJar:
    jar = RequestsCookieJar()
    for source in sources:
        if source is not None:
            jar.update(source)
    return jar


def _add_header(jar: CookieJar, request: PreparedRequest) -> None:
    if "cookie" not in request.headers:
        probe = Request(request.url)
        jar.add_cookie_header(probe)
        if header := probe.get_header("Cookie"):
            request.headers["Cookie"] = header


class _Answer:
    """As much of an HTTP response as a jar asks for."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers

    def info(self) -> _Answer:
        return self

    def get_all(self, name: str, default: object) -> list[str]:
        return self._headers.get_all(name)


def _extract(jar: CookieJar, url: str, headers: Headers) -> None:
    answer: Any = _Answer(headers)
    jar.extract_cookies(answer, Request(url))
