"""Runs `qfaas up` as either kind of operator, with a function that evaluates what a test sends it."""

from __future__ import annotations

import os
import shutil
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness import BIN_DIR, Launcher, Up, need, unavailable

LABEL = "com.qfaas.isolation"
OPERATORS = ["root", "unprivileged"]
UNPRIVILEGED = 54321

AGENT = """
import ctypes, errno, json, os, socket, subprocess, sys
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)

def syscall(*words):
    if libc.syscall(*map(ctypes.c_long, words)) < 0:
        raise OSError(ctypes.get_errno(), "")

def fetch(host, port):
    with socket.create_connection((host, port), 30) as server:
        server.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
        return server.makefile().readline().split()[1]

def handle(event, context):
    try:
        return json.dumps(eval(event.body, globals()), default=str)
    except OSError as error:
        return json.dumps(errno.errorcode.get(error.errno, type(error).__name__))
"""


def agent(folder: str = "agent", **more: Any) -> dict[str, Any]:
    return {"lang": "python3-http", "handler": folder, "labels": {LABEL: "sandbox"}, **more}


def ask(up: Up, expression: str, name: str = "agent") -> Any:
    """The value of an expression inside the function, or the name of the error number that it raised."""
    answer = up.call(name, "POST", data=textwrap.dedent(expression).strip())
    assert answer.ok, answer.text
    return answer.json()


@contextmanager
def launcher_for(operator: str) -> Iterator[Launcher]:
    """All that is in its folder belongs to that operator, so only the sandbox can keep a function out."""
    need("bwrap")
    if operator == "root" and os.geteuid() != 0:
        unavailable("this needs root")
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        top, folder = Path(name), Path(name, "stack")
        top.chmod(0o755)
        folder.mkdir()
        program = [str(BIN_DIR / "qfaas")]
        if operator == "unprivileged" and os.geteuid() == 0:
            # That user may not get to where the programs were built.
            for binary in ("qfaas", "qfaas-handler"):
                try:
                    os.link(BIN_DIR / binary, top / binary)
                except OSError:
                    shutil.copy(BIN_DIR / binary, top)
            own = f'chown -hR {UNPRIVILEGED}:{UNPRIVILEGED} . && exec "$@"'
            become = ["setpriv", f"--reuid={UNPRIVILEGED}", f"--regid={UNPRIVILEGED}", "--clear-groups"]
            path = os.pathsep.join([str(folder / "bin"), "/usr/bin", str(Path(need("node")).parent)])
            program = [
                "sh",
                "-c",
                own,
                "sh",
                *become,
                "env",
                f"PATH={path}",
                f"HOME={top}",
                str(top / "qfaas"),
            ]
        with closing(Launcher(folder, program)) as launcher:
            yield launcher
