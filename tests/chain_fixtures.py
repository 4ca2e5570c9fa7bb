"""What the tests of pipelines, private functions and tracing share."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import requests

from harness import DEADLINE, Up, python_command

STEP_COMMAND = python_command(Path(__file__).with_name("step_function.py"))


def step(callers: str | None = None, **environment: str) -> dict[str, Any]:
    """A stack file's entry for `step_function.py`."""
    annotations = {} if callers is None else {"com.qfaas.callers": callers}
    return {
        "fprocess": STEP_COMMAND,
        "environment": {"mode": "http", **environment},
        "annotations": annotations,
    }


def chain(up: Up, steps: str, method: str = "POST", **options: Any) -> requests.Response:
    return up.session.request(method, f"{up.url}/chain/{steps}", timeout=DEADLINE, **options)


def failure(response: requests.Response, prefix: str = "") -> tuple[int, str | None, str | None, str | None]:
    """The status, error code, step and function. `prefix` is `Inner-` for an answer that a step relays."""
    code, number, function = (
        response.headers.get(f"{prefix}X-Qfaas-{name}")
        for name in ("Error", "Failed-Step", "Failed-Function")
    )
    return response.status_code, code, number, function
