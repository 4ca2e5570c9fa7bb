"""The contracts of the two Python templates. Each gives what a Flask view may return."""

from __future__ import annotations

import os

from .event import Context, Event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .request import Request


class Python3Http:
    parameters = "event, context"
    methods = ("GET", "PUT", "POST", "PATCH", "DELETE")

    def __init__(self, handle: Callable[..., Any]) -> None:
        self._handle = handle

    def view(self, request: Request) -> Any:
        return self._call(Event.of(request))

    def flask_view(self, request: Any) -> Any:
        return self._call(
            Event(request.get_data(), request.headers, request.method, request.args, request.path)
        )

    def _call(self, event: Event) -> Any:
        result = self._handle(event, Context())
        if type(result) is not dict:
            return "" if result is None else result
        body = result.get("body", "")
        if not isinstance(body, (str, dict, bytes, bytearray)) and not hasattr(body, "__next__"):
            body = str(body)
        return body, result.get("statusCode"), result.get("headers")


class Python3Flask:
    parameters = "req"
    methods = ("GET", "POST")

    def __init__(self, handle: Callable[..., Any]) -> None:
        self._handle = handle
        self._raw = os.environ.get("RAW_BODY", "").lower() in ("true", "1")

    def view(self, request: Request) -> Any:
        return self._handle(request.body if self._raw else request.body.decode(errors="replace"))

    def flask_view(self, request: Any) -> Any:
        return self._handle(request.get_data(as_text=not self._raw))


TEMPLATES: dict[str, type[Python3Http | Python3Flask]] = {
    "python3-http": Python3Http,
    "python3-flask": Python3Flask,
}
