"""What each level of isolation costs to start and to keep, beside the bare container runtimes."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from .model import BenchError, Finding, Settings
from .rig import output_of

ROOT = Path(__file__).resolve().parent.parent
CONTAINER_ADDED_MS = 25


def levels(settings: Settings) -> Iterator[Finding]:
    if os.geteuid() != 0:
        raise BenchError("containers need root: run `sudo .venv/bin/python -m bench --only isolation`")
    file = settings.output / "isolation.json"
    # In namespaces of its own, where every process is one of the benchmark's.
    rig = [sys.executable, str(ROOT / "tests/containers/rig.py")]
    inner = [sys.executable, "-m", "bench.starts", str(settings.qfaas), str(file), str(int(settings.quick))]
    output_of([*rig, *inner], PYTHONPATH=os.pathsep.join([str(ROOT), str(ROOT / "tests")]))
    measured = json.loads(file.read_text())
    figures, runtime = measured["figures"], measured["runtime"]
    start = {name: it["start_ms"] for name, it in figures.items()}
    overhead = {
        name: it["memory_mib"] - figures["bare program"]["memory_mib"] for name, it in figures.items()
    }

    table = "".join(
        f"\n{'':21}{name:<14}{start[name]:7.1f} ms {it['starts_per_second']:7.1f} starts/s"
        f" {overhead[name]:6.1f} MiB more than the program"
        for name, it in figures.items()
    )
    yield Finding(
        f"From zero to the first answer, at each level{table}",
        f"sandbox p50 {start['sandbox']:.1f} ms, against {start['bare runc']:.1f} ms for bare runc",
        "faster",
        start["sandbox"] < start["bare runc"],
        figures,
    )
    share = overhead["sandbox"] / overhead["gvisor"]
    yield Finding(
        "A sandbox's memory overhead, against gvisor's",
        f"{overhead['sandbox']:.1f} MiB against {overhead['gvisor']:.1f}: {share:.2f} of it",
        "under a third",
        share < 1 / 3,
        {"share": share, "overhead_mib": overhead},
    )
    added = start["container"] - start[f"bare {runtime}"]
    yield Finding(
        f"A container's start, against bare {runtime}",
        f"p50 {start['container']:.1f} ms, against {start[f'bare {runtime}']:.1f} ms: {added:.1f} more",
        f"{CONTAINER_ADDED_MS} ms more",
        added <= CONTAINER_ADDED_MS,
        {"added_ms": added, "runtime": runtime},
    )
