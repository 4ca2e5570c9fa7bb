"""A running `qfaas up`, as its operator sees it."""

from __future__ import annotations

import base64
import contextlib
import json
import time
from collections.abc import Callable
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .model import PATIENCE_SECONDS, BenchError
from .processes import children, name_of

READY_FILE = "ready.json"
FLAGS = ["--file=stack.yml", "--data-dir=data", f"--ready-file={READY_FILE}"]
FLAGS += [f"--{kind}listen=127.0.0.1:0" for kind in ("", "tls-", "worker-", "metrics-", "dashboard-")]


def ask(connection: HTTPConnection, method: str, path: str, body: str | None = None, **headers: str) -> str:
    connection.request(method, path, body, headers)
    answer = connection.getresponse()
    text = answer.read().decode()
    if answer.status >= 300:
        raise BenchError(f"{method} {path} answered {answer.status}: {text}")
    return text


def ask_once(address: str, method: str, path: str, body: str | None = None, **headers: str) -> str:
    with contextlib.closing(HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
        return ask(connection, method, path, body, **headers)


def wait_until(check: Callable[[], bool], what: str, pause: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not check():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(pause)


class Gateway:
    def __init__(self, pid: int, folder: Path) -> None:
        """It was started in `folder`, with `FLAGS`."""
        self.pid = pid
        self.data = folder / "data"
        self.listeners: dict[str, str] = json.loads((folder / READY_FILE).read_text())
        self.address: str = self.listeners["http"]
        self.url = f"http://{self.address}"
        login = [(self.data / f"basic-auth-{part}").read_text().strip() for part in ("user", "password")]
        self.authorization = "Basic " + base64.b64encode(":".join(login).encode()).decode()

    def handlers(self) -> list[int]:
        return [pid for pid in children(self.pid) if name_of(pid) == "qfaas-handler"]

    def call(self, function: str, body: str | None = None) -> str:
        return ask_once(self.address, "POST" if body else "GET", f"/function/{function}", body)

    def api(self, method: str, path: str, body: object = None) -> Any:
        text = None if body is None else json.dumps(body)
        answer = ask_once(self.address, method, f"/system/{path}", text, Authorization=self.authorization)
        return json.loads(answer) if method == "GET" else None

    def deploy(self, name: str, entry: dict[str, Any], method: str = "POST") -> None:
        """Takes the `fprocess`, `environment` and `labels` of a stack file's entry."""
        spec = {"envProcess": entry["fprocess"], "envVars": entry["environment"], "labels": entry["labels"]}
        self.api(method, "functions", {"service": name, "image": "none", **spec})

    def scale(self, name: str, replicas: int) -> None:
        self.api("POST", f"scale-function/{name}", {"replicas": replicas})

    def unfinished_async_calls(self, prefix: str = "") -> int:
        """Of the functions whose names begin so."""
        queues = self.api("GET", "async/queues")["queues"]
        return sum(it["pending"] + it["running"] for it in queues if it["function"].startswith(prefix))

    def metrics(self) -> dict[str, float]:
        """By the series' name, with its labels as they are written."""
        lines = ask_once(self.listeners["metrics"], "GET", "/metrics").splitlines()
        series = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in series}
