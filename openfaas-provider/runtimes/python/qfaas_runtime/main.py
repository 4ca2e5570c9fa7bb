"""Loads the function, then listens. A socket that accepts therefore means a function that works."""

from __future__ import annotations

import os
import sys

from . import server
from .templates import TEMPLATES


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in TEMPLATES or sys.argv[3:] not in ([], ["--flask"]):
        sys.exit(f"usage: serve.py {'|'.join(TEMPLATES)} FOLDER [--flask]")
    # Removed, so that a program which the function starts doesn't take it for its own.
    path = os.environ.pop("QFAAS_LISTEN_SOCKET", None)
    if not path:
        sys.exit("QFAAS_LISTEN_SOCKET is not set: run the function with `qfaas up`")
    template, folder, wants_flask = TEMPLATES[sys.argv[1]], os.path.abspath(sys.argv[2]), len(sys.argv) > 3
    handle = getattr(load_handler(folder), "handle", None)
    if not callable(handle):
        sys.exit(f"{folder}/handler.py has no handle(): define `def handle({template.parameters}):`")
    function = template(handle)
    if wants_flask or "flask" in sys.modules:
        from .with_flask import application

        server.serve(path, application(function.flask_view, function.methods))
    else:
        from . import light

        server.serve(path, light.application(function.view, function.methods))


def load_handler(folder: str) -> object:
    if not os.path.isfile(os.path.join(folder, "handler.py")):
        sys.exit(f"{folder} has no handler.py: point `handler` in the stack file at the function's folder")
    mount_package(folder)
    __import__("function.handler")
    return sys.modules["function.handler"]


def mount_package(folder: str) -> None:
    """Makes the folder a package called `function`, whatever its own name."""
    package = type(sys)("function")
    # ./function mirrors the folder, and adds what the stack file's `configuration.copy` names.
    package.__path__ = [folder, os.path.abspath("function")]
    package.__package__ = "function"
    package.__spec__ = type(__spec__)("function", None, is_package=True)
    package.__spec__.submodule_search_locations = package.__path__
    sys.modules["function"] = package

    initializer = os.path.join(folder, "__init__.py")
    if os.path.isfile(initializer):
        package.__file__ = initializer
        with open(initializer, "rb") as source:
            exec(compile(source.read(), initializer, "exec", dont_inherit=True), vars(package))
