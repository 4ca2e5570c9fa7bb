"""What a call can raise. The names and the tree are those of `requests.exceptions`.

In a program that has imported `requests`, each error is also an instance of its namesake there.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from typing_extensions import Self

    from ._request import PreparedRequest
    from ._response import Response

_twins: dict[tuple[type, ...], Any] = {}


def _twin(ours: type) -> Any:
    """A subclass that `except requests.X` catches too. Chosen for each error, so import order is free."""
    theirs = sys.modules.get("requests.exceptions")
    if theirs is None or theirs.__name__ == __name__ or "_plain" in vars(ours):
        return ours
    names = (base.__name__ for base in ours.__mro__ if base.__module__ == __name__)
    bases = (ours, *(getattr(theirs, name) for name in names if hasattr(theirs, name)))
    if bases not in _twins:
        _twins[bases] = type(ours.__name__, bases, {"__module__": ours.__module__, "_plain": ours})
    return _twins[bases]


class RequestException(OSError):
    """The base of every error here. `response` is the answer, if there was one."""

    def __new__(cls, *args: object, **details: object) -> Self:
        error: Self = super().__new__(_twin(cls))
        return error

    def __init__(
        self, *args: object, request: PreparedRequest | None = None, response: Response | None = None
    ) -> None:
        self.args = args
        self.response = response
        self.request = request or getattr(response, "request", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return vars(type(self)).get("_plain", type(self)), self.args, vars(self)


class HTTPError(RequestException):
    """`raise_for_status` found a 4xx or 5xx."""


class ChainError(HTTPError):
    """A step of `chain` answered with other than 2xx. `response` is that answer."""

    step: int | None = None
    """Counted from 1. None if the gateway refused the chain as a whole."""
    callee: str | None = None
    """The function of that step."""
    code: str | None = None
    """`X-Qfaas-Error`, if it was the platform that failed the step and not the function."""


class ConnectionError(RequestException):
    """The peer can't be reached, or left before it answered."""


class _NoAnswer(ConnectionError):
    """The peer left after the call was sent, so it may have run."""


class ProxyError(ConnectionError):
    """The HTTP proxy can't be reached, or refused."""


class SSLError(ConnectionError):
    """The TLS handshake failed, or the certificate is not trusted."""


class Timeout(RequestException):
    """The call's `timeout` passed."""


class ConnectTimeout(ConnectionError, Timeout):
    """Nothing was sent, so it is safe to call again."""


class ReadTimeout(Timeout):
    """The function was silent for too long. It may have run."""


class _BodyTimeout(ReadTimeout, ConnectionError):
    """`requests` reports silence in the middle of a body as a ConnectionError."""


class URLRequired(RequestException):
    """Never raised, as in `requests`. It is here for the `except` clauses that name it."""


class TooManyRedirects(RequestException):
    """The redirects don't end."""


class InvalidURL(RequestException, ValueError):
    """The target is neither a function's name nor a URL."""


class MissingSchema(InvalidURL):
    """The target has no scheme, and is not a function's name."""


class InvalidSchema(InvalidURL):
    """The scheme is neither http nor https."""


class InvalidProxyURL(InvalidURL):
    """The proxy is not an http:// URL."""


class InvalidHeader(RequestException, ValueError):
    """A header's name or value can't be sent."""


class ChunkedEncodingError(RequestException):
    """The answer's body was cut short."""


class ContentDecodingError(RequestException):
    """The answer's body is not what its Content-Encoding says."""


class StreamConsumedError(RequestException, TypeError, RuntimeError):
    """A streamed body can be read only once."""


class RetryError(RequestException):
    """Never raised, since no call is repeated. It is here for the `except` clauses that name it."""


class UnrewindableBodyError(RequestException):
    """A redirect asks for a streamed request body again."""


class InvalidJSONError(RequestException):
    """The `json` argument can't be written as JSON."""


class JSONDecodeError(InvalidJSONError, ValueError):
    """The answer's body is not JSON."""
