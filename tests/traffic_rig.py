"""Calls that a test starts one by one, and what the gateway and `nap_function.py` say of them."""

from __future__ import annotations

import contextlib
import http.client
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import DEADLINE, Up, eventually, python_command
from split_rig import series

NAP = python_command(Path(__file__).with_name("nap_function.py"))
MIN = "com.openfaas.scale.min"
MAX_WAITING = "com.qfaas.max-waiting"
WAIT_TIMEOUT = "com.qfaas.wait-timeout"
THREADS = {"QFAAS_THREADS": "3"}


def nap(labels: Mapping[str, str] | None = None, **variables: str) -> dict[str, Any]:
    """As a stack file's function."""
    environment = {"mode": "http", "exec_timeout": "3m", **variables}
    return {"fprocess": NAP, "environment": environment, "labels": dict(labels or {})}


def nap_spec(labels: Mapping[str, str] | None = None, **variables: str) -> dict[str, Any]:
    """As a deployment's fields."""
    entry = nap(labels, **variables)
    return {"envProcess": NAP, "envVars": entry["environment"], "labels": entry["labels"]}


def runs(up: Up) -> list[tuple[str, int]]:
    """The name of each call that ran and the process that ran it, in order."""
    file = up.folder / "runs"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [(name, int(pid)) for name, _, pid in (line.rpartition(" ") for line in lines)]


def ran(up: Up) -> list[str]:
    return [name for name, _ in runs(up)]


def release(up: Up, name: str = "all") -> None:
    (up.folder / f"{name}.go").touch()


def metric(gateway: Up, name: str, function: str, *reason: str) -> float:
    return series(gateway, name).get((f"{function}.openfaas-fn", *reason), 0)


def wait_waiting(gateway: Up, function: str, calls: int) -> None:
    eventually(lambda: metric(gateway, "qfaas_calls_waiting", function) == calls, f"{calls} waiting calls")


def scale(up: Up, name: str, replicas: int) -> None:
    request = {"serviceName": name, "replicas": replicas}
    up.api("POST", f"/system/scale-function/{name}", json=request).raise_for_status()


@dataclass
class Outcome:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def error(self) -> tuple[int, str | None]:
        return self.status, self.headers["X-Qfaas-Error"]

    def json(self) -> Any:
        return json.loads(self.text)


class Call:
    """A POST on a connection of its own, so that the gateway's threads get the calls in turn."""

    def __init__(self, gateway: Up, target: str, body: bytes = b"x", source: str = "127.0.0.1") -> None:
        address = gateway.addresses["http"]
        self._connection = http.client.HTTPConnection(address, timeout=DEADLINE, source_address=(source, 0))
        self._connection.request("POST", f"/function/{target}", body)

    def outcome(self) -> Outcome:
        with contextlib.closing(self._connection):
            response = self._connection.getresponse()
            return Outcome(response.status, response.headers, response.read().decode())

    def leave(self) -> None:
        self._connection.close()


def held(gateway: Up, function: str, name: str) -> Call:
    """A call that runs until `release(name)`."""
    call = Call(gateway, f"{function}/hold/{name}")
    eventually(lambda: name in ran(gateway), f"call {name} to run")
    return call


def waiting(gateway: Up, function: str, name: str, trick: str = "run", **options: Any) -> Call:
    """A call that has taken its place in the line."""
    before = metric(gateway, "qfaas_calls_waiting", function)
    call = Call(gateway, f"{function}/{trick}/{name}", **options)
    wait_waiting(gateway, function, int(before) + 1)
    return call


@contextlib.contextmanager
def releasing(up: Up) -> Iterator[Up]:
    """Keeps a test that fails from leaving calls which the gateway's stop would wait for."""
    try:
        yield up
    finally:
        release(up)
