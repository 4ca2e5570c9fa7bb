"""What the tests of async calls share."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
import requests

from harness import DEADLINE, Up, eventually, python_command
from nats_server import NatsServer

QUICK = {"initial_retry_wait": "20ms", "max_retry_wait": "100ms"}


def job(annotations: dict[str, str] | None = None, **environment: str) -> dict[str, Any]:
    """A stack file's entry for `job_function.py`. The annotations' names get `com.openfaas.`."""
    return {
        "fprocess": python_command(Path(__file__).with_name("job_function.py")),
        "environment": {"mode": "http", "exec_timeout": "150s", **environment},
        "annotations": {f"com.openfaas.{name}": value for name, value in (annotations or {}).items()},
    }


def post(up: Up, target: str, **options: Any) -> requests.Response:
    return up.session.post(f"{up.url}/async-function/{target}", timeout=DEADLINE, **options)


def submit(up: Up, target: str, callback: str | None = None, **options: Any) -> str:
    """Queues a call, and returns its id."""
    response = post(up, target, headers={"X-Callback-Url": callback, **options.pop("headers", {})}, **options)
    assert response.status_code == 202, response.text
    return response.headers["X-Qfaas-Async-Id"]


def ask(up: Up, call: str, method: str = "GET") -> requests.Response:
    return up.session.request(method, f"{up.url}/async-function/{call}", timeout=DEADLINE)


def wait_status(up: Up, call: str, **wanted: object) -> dict[str, Any]:
    def reached() -> dict[str, Any] | None:
        now = ask(up, call).json()
        return now if wanted.items() <= now.items() else None

    return eventually(reached, f"call {call} to have {wanted}")


def listed(up: Up, **query: object) -> list[dict[str, Any]]:
    """Every page."""
    calls = []
    while True:
        response = up.api("GET", "/system/async/calls", params=query)
        assert response.status_code == 200, response.text
        calls += response.json()["calls"]
        query["after"] = response.json().get("next")
        if query["after"] is None:
            return calls


def backlog(up: Up, function: str) -> tuple[int, int, int]:
    """Its pending, running and dead calls."""
    queues = up.api("GET", "/system/async/queues").json()["queues"]
    own = [queue for queue in queues if queue["function"] == f"{function}.openfaas-fn"]
    pending, running, dead = (sum(queue[name] for queue in own) for name in ("pending", "running", "dead"))
    return pending, running, dead


def runs(up: Up, *calls: str) -> list[dict[str, Any]]:
    """What `job_function.py` has seen of these calls, in order."""
    file = up.folder / "runs.jsonl"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [run for run in map(json.loads, lines) if run["headers"].get("x-qfaas-async-id") in calls]


def attempts(up: Up, *calls: str) -> list[int]:
    return [int(run["headers"]["x-qfaas-attempt"]) for run in runs(up, *calls)]


def wait_runs(up: Up, count: int, *calls: str) -> None:
    eventually(lambda: len(runs(up, *calls)) >= count, f"{count} runs")


def release(up: Up, gate: str) -> None:
    (up.folder / f"{gate}.go").touch()


@dataclass
class Callback:
    headers: dict[str, str]
    body: bytes
    status: int
    """What the receiver answered."""


class Inbox(ThreadingHTTPServer):
    """Receives callbacks."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}/done"
        self.status = 200
        self.callbacks: list[Callback] = []
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def of(self, *calls: str) -> list[Callback]:
        return [found for found in self.callbacks if found.headers["x-qfaas-async-id"] in calls]

    def wait(self, call: str) -> Callback:
        return eventually(lambda: self.of(call), f"the callback of {call}")[0]

    def close(self) -> None:
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Tests kill gateways on purpose."""


class _Receiver(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Inbox

    def do_POST(self) -> None:
        body, status = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.server.status
        self.server.callbacks.append(Callback({k.lower(): v for k, v in self.headers.items()}, body, status))
        self.server.answering.wait(2 * DEADLINE)
        self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: 0\r\n\r\n" % status)

    def log_message(self, *arguments: Any) -> None:
        pass


@pytest.fixture
def inbox() -> Iterator[Inbox]:
    with closing(Inbox()) as inbox:
        yield inbox


@pytest.fixture
def nats(tmp_path_factory: pytest.TempPathFactory) -> Iterator[NatsServer]:
    with closing(NatsServer(tmp_path_factory.mktemp("jetstream"))) as server:
        yield server


@pytest.fixture(params=["sqlite", "nats"])
def either_queue(request: pytest.FixtureRequest) -> dict[str, str]:
    """The variables that choose a queue."""
    return request.getfixturevalue("nats").env if request.param == "nats" else {}


@pytest.fixture(scope="module")
def shared_nats(tmp_path_factory: pytest.TempPathFactory) -> Iterator[NatsServer]:
    with closing(NatsServer(tmp_path_factory.mktemp("jetstream"))) as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "nats"])
def shared_queue(request: pytest.FixtureRequest) -> dict[str, str]:
    """The same, for a gateway that several tests share."""
    return request.getfixturevalue("shared_nats").env if request.param == "nats" else {}
