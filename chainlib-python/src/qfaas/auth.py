"""Values for the `auth` argument. Those of `requests.auth` that only set headers work too."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._request import PreparedRequest

__all__ = ["AuthBase", "HTTPBasicAuth"]


class AuthBase:
    """Subclass it, or pass any function that changes a request and returns it."""

    def __call__(self, request: PreparedRequest, /) -> PreparedRequest:
        raise NotImplementedError("an auth must define __call__")


class HTTPBasicAuth(AuthBase):
    """The same as `auth=(username, password)`."""

    def __init__(self, username: str | bytes, password: str | bytes) -> None:
        self.username, self.password = username, password

    def __call__(self, request: PreparedRequest, /) -> PreparedRequest:
        request.headers["Authorization"] = _basic(self.username, self.password)
        return request


def _basic(username: object, password: object) -> str:
    from binascii import b2a_base64

    parts = (
        part if isinstance(part, bytes) else str(part).encode("latin-1") for part in (username, password)
    )
    return "Basic " + b2a_base64(b":".join(parts), newline=False).decode()
