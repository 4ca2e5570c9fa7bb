"""What the tests of the API share."""

from __future__ import annotations

import json
from typing import Any

import requests

from harness import Up, eventually

READ_SECRET = """sh -c 'cat "$QFAAS_SECRETS_DIR$Http_Path"'"""
"""A function whose `/NAME` answers with that secret."""


def status(up: Up, name: str) -> dict[str, Any]:
    response = up.api("GET", f"/system/function/{name}")
    assert response.status_code == 200, response.text
    return dict(response.json())


def wait_condition(up: Up, name: str, condition: str) -> dict[str, Any]:
    def reached() -> dict[str, Any] | None:
        now = status(up, name)
        return now if now["condition"] == condition else None

    return eventually(reached, f"{name} to be {condition}")


def scale(up: Up, name: str, replicas: object) -> requests.Response:
    return up.api("POST", f"/system/scale-function/{name}", json={"serviceName": name, "replicas": replicas})


def secret(up: Up, method: str, name: str, **fields: object) -> requests.Response:
    return up.api(method, "/system/secrets", json={"name": name, **fields})


def logs(up: Up, name: str, **query: object) -> list[dict[str, str]]:
    response = up.api("GET", "/system/logs", params={"name": name, **query})
    assert response.status_code == 200, response.text
    return [json.loads(line) for line in response.content.splitlines()]


def refusal(response: requests.Response) -> tuple[int, str | None]:
    return response.status_code, response.headers.get("X-Qfaas-Error")
