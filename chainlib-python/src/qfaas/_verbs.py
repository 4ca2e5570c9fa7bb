"""The verbs and their types. `R` is a response, or for asyncio a coroutine that gives one."""

from __future__ import annotations

from ._session import BaseSession

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Iterable, Mapping
    from http.cookiejar import CookieJar
    from os import PathLike
    from ssl import SSLContext
    from typing import Any, Generic, TypedDict, TypeVar

    from typing_extensions import Unpack

    R = TypeVar("R")

    class Options(TypedDict, total=False):
        headers: Mapping[str, str | bytes | None] | Iterable[tuple[str, str | bytes]] | None
        cookies: Mapping[str, str] | CookieJar | None
        files: Any
        auth: tuple[str | bytes, str | bytes] | Callable[[Any], Any] | None
        timeout: float | tuple[float | None, float | None] | None
        allow_redirects: bool
        proxies: Mapping[str, str | None] | None
        hooks: Mapping[str, Any] | None
        stream: bool | None
        verify: bool | str | PathLike[str] | SSLContext | None
        cert: str | tuple[str, str] | None

    class BodyOptions(Options, total=False):
        data: Any
        json: Any

    class JsonOptions(Options, total=False):
        json: Any

    class QueryOptions(Options, total=False):
        params: Any

    class QueryAndJsonOptions(QueryOptions, total=False):
        json: Any

    class AllOptions(QueryOptions, BodyOptions, total=False):
        pass

    class _Typed(Generic[R]):
        pass
else:
    R = None

    class _Typed:
        __class_getitem__ = classmethod(lambda cls, _: cls)


class Verbs(BaseSession, _Typed[R]):
    def _drive(self, call: Coroutine[Any, Any, Any]) -> R:
        raise NotImplementedError

    def request(
        self, method: str, url: str, params: Any = None, data: Any = None, **kwargs: Unpack[JsonOptions]
    ) -> R:
        """Makes a call, at most once. The arguments mean what they mean in `requests`.

        `url` is `"name"`, `"name.namespace/path?query"`, the function's URL at the gateway, or any other URL.
        """
        return self._drive(self._call(method, url, params, data, **kwargs))

    def get(self, url: str, params: Any = None, **kwargs: Unpack[BodyOptions]) -> R:
        """Sends a GET. See `request`."""
        return self.request("GET", url, params=params, **kwargs)

    def options(self, url: str, **kwargs: Unpack[AllOptions]) -> R:
        """Sends an OPTIONS. See `request`."""
        return self.request("OPTIONS", url, **kwargs)

    def head(self, url: str, **kwargs: Unpack[AllOptions]) -> R:
        """Sends a HEAD, and follows no redirect unless told to. See `request`."""
        kwargs.setdefault("allow_redirects", False)
        return self.request("HEAD", url, **kwargs)

    def post(self, url: str, data: Any = None, json: Any = None, **kwargs: Unpack[QueryOptions]) -> R:
        """Sends a POST. See `request`."""
        return self.request("POST", url, data=data, json=json, **kwargs)

    def put(self, url: str, data: Any = None, **kwargs: Unpack[QueryAndJsonOptions]) -> R:
        """Sends a PUT. See `request`."""
        return self.request("PUT", url, data=data, **kwargs)

    def patch(self, url: str, data: Any = None, **kwargs: Unpack[QueryAndJsonOptions]) -> R:
        """Sends a PATCH. See `request`."""
        return self.request("PATCH", url, data=data, **kwargs)

    def delete(self, url: str, **kwargs: Unpack[AllOptions]) -> R:
        """Sends a DELETE. See `request`."""
        return self.request("DELETE", url, **kwargs)

    def chain(
        self,
        steps: Iterable[str],
        data: Any = None,
        json: Any = None,
        *,
        method: str = "POST",
        **kwargs: Unpack[QueryOptions],
    ) -> R:
        """Sends the request to the first function, and each one's output to the next.

        Gives the last answer. Raises ChainError, which names the step, at the first one that is not 2xx.
        """
        from ._chain import run_chain

        return self._drive(run_chain(self, steps, method, {"data": data, "json": json, **kwargs}))
