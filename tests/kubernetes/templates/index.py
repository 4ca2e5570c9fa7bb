"""Stands in for the python3-http template's server: Flask, around function/handler.py."""

import logging
from types import SimpleNamespace

from flask import Flask, request
from function import handler

app = Flask(__name__)
METHODS = ["GET", "PUT", "POST", "PATCH", "DELETE"]


@app.route("/", methods=METHODS)
@app.route("/<path:_>", methods=METHODS)
def call(_=""):
    parts = {
        "headers": request.headers,
        "method": request.method,
        "query": request.args,
        "path": request.path,
    }
    answer = handler.handle(SimpleNamespace(body=request.get_data(), **parts), SimpleNamespace()) or {}
    return answer.get("body", ""), answer.get("statusCode", 200), answer.get("headers", {})


logging.getLogger("werkzeug").setLevel(logging.WARNING)
app.run("127.0.0.1", 5000)
