"""The Node library's CPU per call inside a worker, against the built-in fetch's."""

from __future__ import annotations

import http.client
import shlex
import statistics
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from .model import PATIENCE_SECONDS, BenchError, Finding, Settings
from .rig import Rig, open_rig, output_of, program

HERE = Path(__file__).resolve().parent
CALLS = 1500
WARM_UP_ROUNDS = 3
"""Node's compiler needs some thousands of calls to settle."""


def start_callers(rig: Rig) -> str:
    """Runs a caller of each kind and their callee, and returns the gateway's address."""
    caller = shlex.join([program("node"), str(HERE / "node_caller.js")])
    patient = dict.fromkeys(("exec_timeout", "read_timeout", "write_timeout"), f"{PATIENCE_SECONDS}s")
    library = {"LIBRARY": str(HERE.parent / "chainlib-node")}
    functions = {
        "callee": rig.native(),
        "built-in": {"fprocess": caller, "environment": {"mode": "http", **patient}},
        "qfaas": {"fprocess": caller, "environment": {"mode": "http", **patient, **library}},
    }
    return rig.up(functions).address


def cost_us(gateway: str, caller: str, url: str, calls: int) -> float:
    with closing(http.client.HTTPConnection(gateway, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", f"/function/{caller}?{urlencode({'url': url, 'calls': calls})}")
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status != 200:
        raise BenchError(f"the {caller} caller failed: {answer}")
    return float(answer)


def cpu_per_call(settings: Settings) -> Iterator[Finding]:
    with open_rig(settings) as rig:
        gateway = start_callers(rig)
        urls = {"built-in": f"http://{gateway}/function/callee", "qfaas": "callee"}
        costs: dict[str, list[float]] = {caller: [] for caller in urls}
        for number in range(WARM_UP_ROUNDS + 5):
            for caller in sorted(urls, reverse=number % 2 == 1):
                costs[caller].append(cost_us(gateway, caller, urls[caller], settings.repeats(CALLS)))
    theirs, ours = (statistics.median(costs[caller][WARM_UP_ROUNDS:]) for caller in urls)
    version = output_of([program("node"), "--version"]).strip()
    yield Finding(
        f"Node {version} in a worker: the function's CPU per small call, against the built-in fetch",
        f"{ours:.0f} µs against {theirs:.0f} µs: {ours / theirs:.2f} times",
        "no more",
        ours <= theirs,
        {"ratio": ours / theirs, "rounds_us": costs},
    )
