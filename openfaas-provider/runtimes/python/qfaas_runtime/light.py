"""What Flask would do around a function that never imports it, without the cost of loading it."""

from __future__ import annotations

from .event import MissingParameterError
from .response import Response

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .request import Request
    from .server import Application

DEFAULT_TYPE = "text/html; charset=utf-8"

_encode_json: Callable[[object], str] | None = None


def application(view: Callable[[Request], object], methods: tuple[str, ...]) -> Application:
    served = frozenset((*methods, "HEAD"))
    allow = (("Allow", ", ".join((*methods, "HEAD", "OPTIONS"))),)

    def respond(request: Request) -> Response:
        if request.method not in served:
            if request.method == "OPTIONS":
                return Response(200, b"", DEFAULT_TYPE, allow)
            return Response.text(405, f"this function's template does not take {request.method}", allow)
        try:
            result = view(request)
        except MissingParameterError as error:
            return Response.text(400, f"the query parameter {error} is missing")
        return _from_result(result)

    return respond


def _from_result(result: Any) -> Response:
    if not isinstance(result, tuple):
        return _response(result, None, None)
    if len(result) == 3:
        return _response(*result)
    if len(result) != 2:
        raise TypeError("return (body, status), (body, headers) or (body, status, headers)")
    if isinstance(result[1], (int, str)):
        return _response(result[0], result[1], None)
    return _response(result[0], None, result[1])


def _response(body: Any, status: Any, headers: Any) -> Response:
    content_type = DEFAULT_TYPE
    pairs = _pairs(headers) if headers else []
    if isinstance(body, str):
        body = body.encode()
    elif isinstance(body, (dict, list)):
        body, content_type = _json(body), "application/json"
    elif isinstance(body, (bytes, bytearray)):
        body = bytes(body)
    elif hasattr(body, "iter_encoded"):  # A response of Werkzeug, which needs no Flask around it.
        overridden = {name.lower() for name, _ in pairs}
        pairs += [pair for pair in body.headers if pair[0].lower() not in overridden]
        status = status or body.status_code
        body = iter(body.iter_encoded()) if body.is_streamed else body.get_data()
    elif not hasattr(body, "__next__"):
        raise TypeError(
            f"handle() returned {type(body).__name__}: return a dict, str, bytes, list, tuple or generator"
        )
    if isinstance(status, str):
        status = status.strip().partition(" ")[0]
    return Response(200 if status is None else int(status), body, content_type, pairs)


def _pairs(headers: Any) -> list[tuple[str, object]]:
    pairs: list[tuple[str, object]] = []
    for name, value in headers.items() if hasattr(headers, "items") else headers:
        if isinstance(value, (list, tuple)):
            pairs += [(name, each) for each in value]
        else:
            pairs.append((name, value))
    return pairs


def _json(value: object) -> bytes:
    """The bytes that Flask gives: compact, with sorted keys and a final line break."""
    global _encode_json
    if _encode_json is None:
        from json import JSONEncoder

        _encode_json = JSONEncoder(separators=(",", ":"), sort_keys=True, default=_jsonable).encode
    return (_encode_json(value) + "\n").encode()


def _jsonable(value: Any) -> object:
    import dataclasses
    import datetime
    import decimal
    import uuid
    from email.utils import format_datetime

    if isinstance(value, datetime.date):
        if not isinstance(value, datetime.datetime):
            value = datetime.datetime.combine(value, datetime.time())
        utc = datetime.timezone.utc
        return format_datetime(value.astimezone(utc) if value.tzinfo else value.replace(tzinfo=utc), True)
    if isinstance(value, (decimal.Decimal, uuid.UUID)):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"{type(value).__name__} can't be written as JSON")
