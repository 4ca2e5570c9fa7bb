"""Call one qfaas function from another, with the interface of `requests`.

>>> import qfaas
>>> qfaas.post("pricing", json={"sku": "tea"}, timeout=5).json()
{'cents': 450}

`qfaas.aio` is the same for asyncio, and `qfaas.httpx` for httpx.
"""

# Every Python function's cold start runs this file, whether or not it makes calls. So each name loads
# on first use, and the modules import `typing` for type checkers only.
from . import _handover
from ._handover import bind
from ._version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import aio as aio
    from . import auth as auth
    from . import cookies as cookies
    from . import exceptions
    from . import httpx as httpx
    from ._api import (
        Session,
        cancel,
        chain,
        delete,
        enqueue,
        fan_out,
        get,
        head,
        options,
        patch,
        post,
        put,
        request,
        session,
        status,
    )
    from ._codes import codes
    from ._context import attempt
    from ._fan_out import Call
    from ._headers import Headers
    from ._middleware import ASGIMiddleware, WSGIMiddleware
    from ._queue import CallStatus
    from ._request import PreparedRequest
    from ._response import Response
    from .exceptions import (
        ChainError,
        ConnectionError,
        ConnectTimeout,
        HTTPError,
        JSONDecodeError,
        ReadTimeout,
        RequestException,
        Timeout,
        TooManyRedirects,
        URLRequired,
    )
else:
    _SUBMODULES = ("aio", "auth", "cookies", "exceptions", "httpx")
    _HOMES = {
        "ASGIMiddleware": "_middleware",
        "Call": "_fan_out",
        "CallStatus": "_queue",
        "Headers": "_headers",
        "PreparedRequest": "_request",
        "Response": "_response",
        "Session": "_api",
        "WSGIMiddleware": "_middleware",
        "attempt": "_context",
        "codes": "_codes",
    }

    def __getattr__(name):
        if name in _SUBMODULES:
            __import__(f"{__name__}.{name}")
        elif name in __all__:
            home = _HOMES.get(name, "exceptions" if name[0].isupper() else "_api")
            globals()[name] = getattr(__import__(f"{__name__}.{home}", fromlist=[name]), name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "ASGIMiddleware",
    "Call",
    "CallStatus",
    "ChainError",
    "ConnectTimeout",
    "ConnectionError",
    "HTTPError",
    "Headers",
    "JSONDecodeError",
    "PreparedRequest",
    "ReadTimeout",
    "RequestException",
    "Response",
    "Session",
    "Timeout",
    "TooManyRedirects",
    "URLRequired",
    "WSGIMiddleware",
    "__version__",
    "attempt",
    "bind",
    "cancel",
    "chain",
    "codes",
    "delete",
    "enqueue",
    "exceptions",
    "fan_out",
    "get",
    "head",
    "options",
    "patch",
    "post",
    "put",
    "request",
    "session",
    "status",
]

_handover.install()
