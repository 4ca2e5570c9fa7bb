"""What the tests of autoscaling share."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import requests

from api_fixtures import status
from harness import DEADLINE, Up, eventually
from up_fixtures import private_session


def scaled(function: dict[str, Any], **labels: object) -> dict[str, Any]:
    """Adds `com.openfaas.scale.*` labels to a stack file's entry or a deployment."""
    names = {
        "window": "com.openfaas.scale.down.window",
        "proportion": "com.openfaas.scale.target-proportion",
        "idle": "com.openfaas.scale.zero-duration",
        "spares": "com.qfaas.scale.spares",
    }
    added = {names.get(key, f"com.openfaas.scale.{key}"): str(value) for key, value in labels.items()}
    if "idle" in labels:
        added["com.openfaas.scale.zero"] = "true"
    return {**function, "labels": {**function.get("labels", {}), **added}}


def count(up: Up, name: str) -> tuple[int, str]:
    """The replicas wanted, and the reason."""
    now = status(up, name)
    return now.get("replicas", 0), now["scaling"]["reason"]


def wait_count(up: Up, name: str, replicas: int, reason: str) -> None:
    eventually(lambda: count(up, name) == (replicas, reason), f"{replicas} of {name}, for {reason!r}")


def history(up: Up, name: str) -> list[int]:
    """Each count that the function was scaled to."""
    lines = up.output.split(f"function {name}.openfaas-fn is scaled to ")[1:]
    return [int(line.split(maxsplit=1)[0].rstrip(":")) for line in lines]


def post(up: Up, target: str, data: bytes = b"", headers: dict[str, str] | None = None) -> requests.Response:
    with private_session() as session:
        return session.post(f"{up.url}/function/{target}", data=data, headers=headers, timeout=DEADLINE)


@contextmanager
def held_calls(up: Up, name: str, calls: int, key: str) -> Iterator[list[Future[requests.Response]]]:
    """Calls to the server of `up_fixtures`, which it answers when the block ends."""
    with ThreadPoolExecutor(calls) as pool:
        try:
            yield [pool.submit(post, up, f"{name}/hold/{key}") for _ in range(calls)]
        finally:
            (up.folder / key).touch()


@contextmanager
def paced_calls(up: Up, name: str, per_second: float) -> Iterator[None]:
    """Each has its own thread, so that a slow answer does not lower the rate. All must succeed."""
    done, calls = threading.Event(), []
    with ThreadPoolExecutor(32) as pool:

        def keep_calling() -> None:
            began = time.monotonic()
            for number in range(int(per_second * 2 * DEADLINE)):
                if done.wait(began + number / per_second - time.monotonic()):
                    return
                calls.append(pool.submit(post, up, name))

        pacer = pool.submit(keep_calling)
        try:
            yield
        finally:
            done.set()
            pacer.result()
    assert {call.result().status_code for call in calls} == {200}
