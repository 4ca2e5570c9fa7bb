"""The Python library inside a worker, against a reused `requests.Session` that calls the same gateway."""

from __future__ import annotations

import http.client
import json
import shlex
import statistics
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from .model import BenchError, Finding, Settings
from .rig import ROW_LIMIT_SECONDS, Rig, open_rig

HERE = Path(__file__).resolve().parent


def start_caller(rig: Rig) -> str:
    """Returns the gateway's address."""
    qfaas, folder = str(rig.settings.qfaas), rig.new_folder()
    patient = dict.fromkeys(("exec_timeout", "read_timeout", "write_timeout"), f"{ROW_LIMIT_SECONDS}s")
    python = {
        "PYTHONPATH": str(HERE.parent / "chainlib-python" / "src"),
        # An installed package comes compiled.
        "PYTHONPYCACHEPREFIX": str(folder / "compiled"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    commands = {
        "callee": ([qfaas, "loadtest", "function"], {"mode": "http"}),
        "caller": ([sys.executable, str(HERE / "python_caller.py")], python),
    }
    functions = {
        name: {"fprocess": shlex.join(command), "environment": {**patient, **environment}}
        for name, (command, environment) in commands.items()
    }
    return rig.up(functions, folder).address


def measure(gateway: str, **job: int) -> dict[str, Any]:
    with closing(http.client.HTTPConnection(gateway, timeout=ROW_LIMIT_SECONDS)) as connection:
        url = f"http://{gateway}/function/callee"
        connection.request("POST", "/function/caller", json.dumps({**job, "url": url}))
        response = connection.getresponse()
        answer = response.read().decode()
    if response.status != 200:
        raise BenchError(f"the Python caller failed: {answer}")
    rounds: dict[str, Any] = json.loads(answer)
    return rounds


def medians(rounds: dict[str, Any], figure: str, unit: float) -> tuple[float, float]:
    ours, theirs = (statistics.median(it[figure] for it in rounds[name]) for name in ("qfaas", "requests"))
    return ours * unit, theirs * unit


def against_requests(settings: Settings) -> Iterator[Finding]:
    with open_rig(settings) as rig:
        gateway = start_caller(rig)

        rounds = measure(gateway, bytes=1024, calls=settings.repeats(1000), rounds=7)
        ours, theirs = medians(rounds, "cpu", 1e6)
        yield Finding(
            "Python in a worker: the function's CPU per call of 1 KiB, against a reused requests.Session",
            f"{ours:.0f} µs against {theirs:.0f} µs: {ours / theirs:.2f} times",
            "0.25 times",
            ours <= theirs / 4,
            {"ratio": ours / theirs, "rounds_seconds": rounds},
        )

        rounds = measure(gateway, bytes=50 * 2**20, calls=1, rounds=settings.repeats(10))
        ours, theirs = medians(rounds, "wall", 1e3)
        cpu = "{:.0f} ms against {:.0f} ms".format(*medians(rounds, "cpu", 1e3))
        yield Finding(
            "Python in a worker: 50 MiB there and back, against the same session",
            f"{ours:.0f} ms against {theirs:.0f} ms: {ours / theirs:.2f} times; the function's CPU, {cpu}",
            "no slower",
            ours <= theirs,
            {"ratio": ours / theirs, "rounds_seconds": rounds},
        )

        rounds = measure(gateway, bytes=0, calls=0, rounds=settings.repeats(20))
        ours, theirs = medians(rounds, "wall", 1e3)
        busy = medians(rounds, "cpu", 1e3)[0]
        yield Finding(
            "Python in a worker: importing all that a call needs",
            f"{ours:.1f} ms, of which {busy:.1f} on the CPU; requests takes {theirs:.0f} ms",
            "15 ms",
            ours <= 15,
            {"ms": ours, "rounds_seconds": rounds},
        )
