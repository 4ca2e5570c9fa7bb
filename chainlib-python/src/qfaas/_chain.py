"""A pipeline of functions: one request to a qfaas gateway, or step by step through any other."""

from __future__ import annotations

from . import _target
from ._headers import Headers
from ._request import with_query
from ._session import BaseSession
from ._url import quote
from .exceptions import ChainError, InvalidURL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ._response import Response
    from ._url import Url

_BODY_HEADERS = ("Content-Type", "Content-Length", "Content-Encoding")
_FOR_EVERY_STEP = ("Host", "X-Call-Id", "X-Timeout", "traceparent", "tracestate", "baggage")
_FOR_LAST_STEP = (*_FOR_EVERY_STEP, "Accept", "Accept-Encoding")
_WHOLE_AND_PLAIN = Headers({"Accept-Encoding": "identity", "Range": None})
_HOW_TO_CONNECT = ("verify", "cert", "proxies", "trust_env")


async def run_chain(
    session: BaseSession, callees: Iterable[str], method: str, options: dict[str, Any]
) -> Any:
    if isinstance(callees, str):
        raise TypeError(f"steps must be a list, such as {callees.split(',')!r}")
    gateway = _target.gateway()
    urls = [gateway.locate(callee) for callee in callees]
    if not urls:
        raise ValueError("a chain needs at least one step")
    if params := options.pop("params", None):
        urls[0] = with_query(urls[0], params)
    steps = [_step(gateway, url) for url in urls]

    options["allow_redirects"] = False
    if gateway.door is None:
        return await _step_by_step(session, urls, steps, method, options)

    # The session's own parameters would land on the chain's own URL, so they go to the first step instead.
    if session.params:
        urls[0] = with_query(urls[0], session.params)
        steps[0], options["params"] = _step(gateway, urls[0]), ""
    response = await session._call(method, _target.CHAIN + ",".join(map(quote, steps)), **options)
    if not 200 <= response.status_code < 300:
        number = response.headers.get("x-qfaas-failed-step", "")
        step = int(number) if number.isascii() and number.isdigit() else None
        raise await _failure(response, step, len(steps), response.headers.get("x-qfaas-failed-function"))
    return response


def _step(gateway: _target.Gateway, url: Url) -> str:
    path = gateway.call_path(url) or ""
    if not path.startswith(_target.FUNCTION):
        raise InvalidURL(f"a step must be a function of this gateway, and {url.origin}{url.target} is none")
    return path[len(_target.FUNCTION) :]


async def _step_by_step(
    session: BaseSession, urls: list[Url], steps: list[str], method: str, options: dict[str, Any]
) -> Any:
    """Does what a qfaas gateway does. So the caller's credentials go to the first step alone."""
    given = Headers(session.headers)
    given._fields.update(Headers(options.get("headers"))._fields)
    stream = options.pop("stream", None)
    stream = session.stream if stream is None else stream
    if len(urls) > 1:
        options["headers"] = given.copy()
        options["headers"]._fields.update(_WHOLE_AND_PLAIN._fields)
    bare = BaseSession()
    bare._io, bare._response_class = session._io, session._response_class
    vars(bare).update({name: getattr(session, name) for name in _HOW_TO_CONNECT}, _keeps_cookies=False)

    for number, url in enumerate(urls, 1):
        target, streamed = url.origin + url.target, stream or number < len(urls)
        response = await session._call(method, target, stream=streamed, **options)
        if not 200 <= response.status_code < 300:
            raise await _failure(response, number, len(urls), steps[number - 1].split("/")[0].split("?")[0])
        names = _FOR_LAST_STEP if number + 1 == len(urls) else _FOR_EVERY_STEP
        headers = {"Accept-Encoding": "identity", **{name: given[name] for name in names if name in given}}
        headers.update((name, response.headers[name]) for name in _BODY_HEADERS if name in response.headers)
        output = response._body.exchange
        if response._content is not None:  # A hook has read it, and so decoded it.
            output = response._content
            headers.pop("Content-Encoding", None)
        kept = {name: options[name] for name in ("timeout", *_HOW_TO_CONNECT) if name in options}
        session, method = bare, "POST"
        options = {**kept, "headers": headers, "data": output, "allow_redirects": False}
    return response


async def _failure(response: Response, step: int | None, steps: int, function: str | None) -> ChainError:
    await response._load()
    where = f"step {step} of {steps}, {function}," if step else "the gateway"
    message = (
        f"the chain stopped: {where} answered {response.status_code} {response.reason}{response._cause()}"
    )
    error = ChainError(message, response=response)
    error.step, error.callee, error.code = step, function, response.headers.get("X-Qfaas-Error")
    return error
