"""Real Flask around a function that uses it, so that `flask.request` and all the rest work."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import flask

from .request import Request
from .response import Response

if TYPE_CHECKING:
    from .server import Application

# An answer of known length up to this is gathered, and sent with that length. A longer one streams.
MAX_GATHERED_BYTES = 8 * 1024 * 1024

_CONSTANTS = {
    "SCRIPT_NAME": "",
    "SERVER_NAME": "localhost",
    "SERVER_PORT": "80",
    "SERVER_PROTOCOL": "HTTP/1.1",
    "REMOTE_ADDR": "127.0.0.1",
    "wsgi.version": (1, 0),
    "wsgi.url_scheme": "http",
    "wsgi.errors": sys.stderr,
    "wsgi.multithread": True,
    "wsgi.multiprocess": False,
    "wsgi.run_once": False,
    "wsgi.input_terminated": True,
}


def application(view: Callable[[Any], Any], methods: tuple[str, ...]) -> Application:
    app = flask.Flask("index", root_path=os.getcwd(), static_folder=None)

    def route(path: str = "") -> Any:
        return view(flask.request)

    for rule in ("/", "/<path:path>"):
        app.add_url_rule(rule, view_func=route, methods=methods, merge_slashes=False)
    return lambda request: _run(app, request)


def _run(app: Callable[..., Iterable[bytes]], request: Request) -> Response:
    started: list[Any] = []
    pieces = app(_environ(request), lambda status, headers, *_: started.extend((status, headers)))
    status, headers = started
    length = next((int(value) for name, value in headers if name.lower() == "content-length"), None)
    gathered = length is not None and length <= MAX_GATHERED_BYTES
    response = Response(int(status[:3]), b"".join(pieces) if gathered else iter(pieces), None, headers)
    response.finish = getattr(pieces, "close", None)
    return response


def _environ(request: Request) -> dict[str, Any]:
    path, _, query = request.target.partition("?")
    environ: dict[str, Any] = _CONSTANTS.copy()
    for line in request.fields.split("\r\n"):
        name, _, value = line.partition(":")
        # WSGI spells `-` as `_`, so X_Qfaas_Caller could pose as X-Qfaas-Caller.
        if name and "_" not in name:
            key, value = "HTTP_" + name.upper().replace("-", "_"), value.strip(" \t")
            environ[key] = f"{environ[key]}, {value}" if key in environ else value
    if "HTTP_CONTENT_TYPE" in environ:
        environ["CONTENT_TYPE"] = environ.pop("HTTP_CONTENT_TYPE")
    if environ.pop("HTTP_CONTENT_LENGTH", None) or environ.pop("HTTP_TRANSFER_ENCODING", None):
        environ["CONTENT_LENGTH"] = str(len(request.body))
    environ["REQUEST_METHOD"] = request.method
    environ["REQUEST_URI"] = request.target
    environ["PATH_INFO"] = unquote(path, "latin-1")
    environ["QUERY_STRING"] = query
    environ["wsgi.input"] = io.BytesIO(request.body)
    return environ
