"""Calls that the gateway stores and runs later."""

from __future__ import annotations

from . import _target
from ._headers import Headers
from .exceptions import HTTPError, InvalidURL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import datetime
    from typing import Any

    from ._response import Response
    from ._session import BaseSession

_GATEWAY_FOR_CALLBACKS = "http://gateway:8080"
"""What the gateway calls itself, and what OpenFaaS's queue worker calls it."""


class CallStatus:
    """What has become of a queued call."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.id: str = fields["id"]
        self.call_id: str = fields["callId"]
        """Its `X-Call-Id`, which other calls may have too."""
        self.function: str = fields["function"]
        self.state: str = fields["state"]
        """`queued`, `running`, `retrying`, `succeeded`, `dead` or `cancelled`."""
        self.attempts: int = fields["attempts"]
        self.last_status: int | None = fields.get("lastStatus")
        self.last_error: str | None = fields.get("lastError")
        """`X-Qfaas-Error`, if it was the platform that failed the last attempt."""
        self.callback: str | None = fields.get("callback")
        """`pending`, `delivered` or `failed`."""
        self.accepted_at = _moment(fields["acceptedAt"])
        self.next_attempt_at = _moment(fields["nextAttemptAt"]) if "nextAttemptAt" in fields else None
        self.finished_at = _moment(fields["finishedAt"]) if "finishedAt" in fields else None

    @property
    def finished(self) -> bool:
        """Whether it will run no more. Its callback may still be on the way."""
        return self.state in ("succeeded", "dead", "cancelled")

    def __repr__(self) -> str:
        return f"<CallStatus {self.function} {self.state}, attempts: {self.attempts}>"


async def enqueue(session: BaseSession, callee: str, callback: str | None, options: dict[str, Any]) -> str:
    gateway = _target.gateway()
    url = gateway.locate(callee)
    path = gateway.call_path(url) or ""
    route = next((route for route in (_target.FUNCTION, _target.QUEUED) if path.startswith(route)), None)
    if route is None:
        raise InvalidURL(f"only a function of this gateway can be queued, not a URL at {url.origin}")
    if callback is not None:
        options["headers"] = Headers(options.get("headers"))
        options["headers"]["X-Callback-Url"] = _callback_url(gateway, callback)
    if credentials := url.credentials():
        options.setdefault("auth", credentials)
    target = url.origin + url.target[: -len(path)] + _target.QUEUED + path[len(route) :]
    response = await _send(session, "POST", target, options)
    # Stock OpenFaaS has only the second.
    call_id = response.headers.get("X-Qfaas-Async-Id") or response.headers.get("X-Call-Id")
    if response.status_code != 202 or not call_id:
        raise _refusal("queue the call", response)
    return call_id


async def status(session: BaseSession, call_id: str, options: dict[str, Any]) -> CallStatus:
    response = await _send(session, "GET", _path_of(call_id), options)
    if response.status_code != 200:
        raise _refusal("tell the call's status", response)
    return CallStatus(response.json())


async def cancel(session: BaseSession, call_id: str, options: dict[str, Any]) -> bool:
    response = await _send(session, "DELETE", _path_of(call_id), options)
    if response.headers.get("X-Qfaas-Error") == "call-finished":
        return False
    if response.status_code != 202:
        raise _refusal("cancel the call", response)
    return True


async def _send(session: BaseSession, method: str, target: str, options: dict[str, Any]) -> Response:
    response: Response = await session._call(
        method, target, **{**options, "allow_redirects": False, "stream": False}
    )
    return response


def _callback_url(gateway: _target.Gateway, callback: str) -> str:
    """This process's way to the gateway means nothing to the gateway, and in a worker may hold a secret."""
    url = gateway.locate(callback)
    if (path := gateway.call_path(url)) is not None:
        return _GATEWAY_FOR_CALLBACKS + path
    return callback.strip() if url.credentials() else url.origin + url.target


def _path_of(call_id: str) -> str:
    if not isinstance(call_id, str) or not _target.is_label(call_id):
        raise InvalidURL(f"{call_id!r} is not the id of a queued call: pass what enqueue() returned")
    return _target.QUEUED + call_id


def _refusal(what: str, response: Response) -> HTTPError:
    message = f"the gateway did not {what}: {response.status_code} {response.reason}{response._cause()}"
    if response.status_code == 405 and "X-Qfaas-Error" not in response.headers:
        message += ". It may be stock OpenFaaS, which can't"
    return HTTPError(message, response=response)


def _moment(text: str) -> datetime:
    from datetime import datetime

    # Before 3.11, Python reads neither the Z nor most numbers of decimals.
    seconds, _, fraction = text.rstrip("Z").partition(".")
    return datetime.fromisoformat(f"{seconds}.{fraction[:6]:0<6}+00:00")
