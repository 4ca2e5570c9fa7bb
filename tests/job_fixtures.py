"""What the tests of callbacks, and of the clients of the queue, share."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from async_fixtures import ask
from harness import Up, eventually, need
from python_fixtures import StandIn

JOB_FILES = {
    "job/handler.py": """
        import json, os, qfaas

        def handle(event, context):
            seen = {name.lower(): value for name, value in event.headers.items()}
            run = {"path": event.path, "body": event.body.decode(), "attempt": qfaas.attempt(), **seen}
            with open(os.environ["RUNS"], "a") as runs:
                runs.write(json.dumps(run) + "\\n")
            fails = (qfaas.attempt() or 1) <= int(event.query.get("fail", 0))
            headers = json.loads(event.query.get("headers", "{}"))
            return {"statusCode": 500 if fails else 200, "body": event.body, "headers": headers}
    """,
}


def job(folder: Path, wait: str = "10ms", **annotations: str) -> dict[str, Any]:
    """Records each run and answers with the body. `?fail=N` fails the first N attempts, of at most 2."""
    retry = {"attempts": "2", "min_wait": wait, "max_wait": wait}
    return {
        "lang": "python3-http",
        "handler": "job",
        "environment": {"RUNS": str(folder / "runs.jsonl"), "exec_timeout": "60s"},
        "annotations": {
            **{f"com.openfaas.retry.{name}": value for name, value in retry.items()},
            **{f"com.qfaas.{name}": value for name, value in annotations.items()},
        },
    }


def runs(up: Up, path: str) -> list[dict[str, Any]]:
    file = up.folder / "runs.jsonl"
    whole_lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [run for run in map(json.loads, whole_lines) if run["path"] == path]


def reaching(up: Up, call: str, field: str, *values: str) -> dict[str, Any]:
    """The call's status, once the field has one of the values."""

    def check() -> dict[str, Any] | None:
        status = ask(up, call).json()
        return status if status.get(field) in values else None

    return eventually(check, f"the call's {field} to be {' or '.join(values)}")


@pytest.fixture
def receiver() -> Iterator[StandIn]:
    with StandIn() as server:
        yield server


@pytest.fixture(scope="session")
def own_names(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """Variables that keep a gateway from DNS. It knows only the names in `NAMES`, which lead to loopback."""
    folder = tmp_path_factory.mktemp("names")
    library, source = folder / "own_names.so", Path(__file__).with_name("own_names.c")
    flags = ["-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run([need("cc"), *flags, source, "-o", library, "-ldl"], check=True)
    for name in ("hooks.test", "other.test"):
        (folder / name).write_text("127.0.0.1")
    return {"LD_PRELOAD": str(library), "NAMES": str(folder)}
