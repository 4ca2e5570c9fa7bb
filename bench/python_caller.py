"""The function that `python_library` measures. It reads a job, and prints each round's figures."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import requests

import qfaas

# `import qfaas` alone loads next to nothing, so this goes on until a call could be made.
IMPORT = """
import time
wall, cpu = time.perf_counter(), time.process_time()
import {0}
{0}.post
print(time.perf_counter() - wall, time.process_time() - cpu)
"""


def import_seconds(module: str) -> dict[str, float]:
    wall, cpu = subprocess.check_output([sys.executable, "-c", IMPORT.format(module)]).split()
    return {"wall": float(wall), "cpu": float(cpu)}


def call_seconds(post: Callable[[], Any], body: bytes, calls: int) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(calls):
        response = post()
        if response.status_code != 200 or len(response.content) != len(body):
            sys.exit(f"the call failed with {response.status_code}: {response.content[:200]!r}")
    return {"wall": (time.perf_counter() - wall) / calls, "cpu": (time.process_time() - cpu) / calls}


def main() -> None:
    job = json.load(sys.stdin)
    body = os.urandom(job["bytes"])
    session = requests.Session()
    # The stricter baseline: otherwise each call searches the environment for proxies and passwords.
    session.trust_env = False
    contenders: dict[str, Callable[[], Any]] = {
        "requests": lambda: session.post(job["url"], data=body, timeout=60),
        "qfaas": lambda: qfaas.post("callee", data=body, timeout=60),
    }
    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for number in range(1 + job["rounds"]):
        for name in sorted(contenders, reverse=number % 2 == 1):
            figures = call_seconds(contenders[name], body, job["calls"]) if body else import_seconds(name)
            if number:  # The first round connects and compiles.
                rounds[name].append(figures)
    json.dump(rounds, sys.stdout)


if __name__ == "__main__":
    main()
