"""Functions and helpers that the tests of `qfaas up` share."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import requests

from harness import DEADLINE, Up, eventually, python_command

SERVER = """
    import http.server, json, os, pathlib, sys, time

    def wait_for(name):
        pathlib.Path(name + ".waiting").touch()
        while not os.path.exists(name):
            time.sleep(0.02)

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path.startswith("/hold/"):
                wait_for(self.path.removeprefix("/hold/"))
            answer = {"version": os.environ.get("VERSION"), "pid": os.getpid(), "handler": os.getsid(0)}
            body = json.dumps(answer).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *args):
            pass

    if "GATE" in os.environ:
        wait_for(os.environ["GATE"])
    http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
"""Tells which process it is. `/hold/NAME` answers, and with `GATE=NAME` it starts, once that file exists."""

FILES = {"server.py": SERVER}
COMMAND = python_command("server.py")
FAILING = "sh -c 'echo starting; echo no such table >&2; exit 3'"


def in_stack(**variables: str) -> dict[str, Any]:
    """The server as a stack file's function."""
    return {"fprocess": COMMAND, "environment": {"mode": "http", **variables}}


def in_api(**variables: str) -> dict[str, Any]:
    """The server as a deployment's fields."""
    return {"envProcess": COMMAND, "envVars": {"mode": "http", **variables}}


def problem(up: Up, name: str) -> str:
    return str(eventually(lambda: up.functions()[name].get("problem"), f"a problem with {name}"))


def wait_available(up: Up, name: str, replicas: int = 1) -> None:
    eventually(lambda: up.functions()[name].get("availableReplicas", 0) == replicas, f"{replicas} of {name}")


def wait_no_workers(up: Up) -> None:
    eventually(lambda: not up.processes().keys() - {up.process.pid}, "every worker's process to end")


def private_session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    return session


@contextmanager
def held_call(up: Up, name: str) -> Iterator[Future[requests.Response]]:
    """A call that has reached the server, and that it answers when the block ends."""
    with ThreadPoolExecutor(1) as pool, private_session() as session:
        call = pool.submit(session.post, f"{up.url}/function/{name}/hold/release", timeout=DEADLINE)
        try:
            eventually((up.folder / "release.waiting").exists, "the call to arrive")
            yield call
        finally:
            (up.folder / "release").touch()


@contextmanager
def steady_calls(up: Up, name: str, callers: int = 3) -> Iterator[list[requests.Response]]:
    """Posts without pause while the block runs, and requires every call to succeed."""
    answers: list[requests.Response] = []
    done = threading.Event()
    deadline = time.monotonic() + 2 * DEADLINE

    def keep_calling() -> None:
        with private_session() as session:
            while not done.is_set() and time.monotonic() < deadline:
                answers.append(session.post(f"{up.url}/function/{name}", data=b"x", timeout=DEADLINE))

    with ThreadPoolExecutor(callers) as pool:
        loops = [pool.submit(keep_calling) for _ in range(callers)]
        try:
            eventually(lambda: answers, "a first answer")
            yield answers
        finally:
            done.set()
    for loop in loops:
        loop.result()
    assert [(answer.status_code, answer.text) for answer in answers if answer.status_code != 200] == []
