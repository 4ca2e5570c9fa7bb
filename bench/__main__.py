"""Measures each target beside its baseline, and says whether it is met."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.client import HTTPException
from pathlib import Path

from . import (
    attested_calls,
    footprint,
    isolation,
    neighbours,
    node_library,
    proxies,
    python_library,
    queues,
    runtimes,
    scale,
    scaling,
    soak,
    tracing,
    transports,
)
from .model import BenchError, Finding, Settings
from .processes import machine_ticks

ROOT = Path(__file__).resolve().parent.parent
STOLEN_TOLERANCE = 0.05

ROWS: dict[str, Callable[[Settings], Iterator[Finding]]] = {
    "fresh-1": transports.one_fresh_function,
    "fresh-6": transports.fresh_chain,
    "python": transports.python_chain,
    "first-call": transports.first_call,
    "fresh-tcp": transports.fresh_against_tcp,
    "warm-tcp": transports.warm_against_tcp,
    "nginx-50": partial(proxies.against_nginx, connections=50),
    "nginx-1": partial(proxies.against_nginx, connections=1),
    "bulk": transports.bulk,
    "loss": transports.loss,
    "handler": footprint.handler,
    "gateway": footprint.gateway,
    "scale": scale.against_small,
    "python-lib": python_library.against_requests,
    "node": node_library.cpu_per_call,
    "runtimes": runtimes.start_and_call,
    "from-zero": scaling.from_zero,
    "isolation": isolation.levels,
    "neighbours": neighbours.isolation,
    "queue-rate": queues.accepting,
    "queue-memory": queues.backlog,
    "tracing": tracing.cost,
    "attested": attested_calls.against_ordinary,
    "verify": attested_calls.verifying,
    "report": transports.report,
    "soak": soak.flatness,
}


def named_rows(text: str) -> list[str]:
    """A name also stands for the rows that it begins: `nginx` is `nginx-50` and `nginx-1`."""
    named: list[str] = []
    for wanted in text.replace(",", " ").split():
        found = [name for name in ROWS if wanted in (name, name.partition("-")[0])]
        if not found:
            raise argparse.ArgumentTypeError(f"there is no row {wanted!r}: use {', '.join(ROWS)}")
        named += found
    return named


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m bench", description=__doc__)
    parser.add_argument("--only", type=named_rows, default="", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--skip", type=named_rows, default="", help="rows to leave out, such as soak")
    parser.add_argument("--quick", action="store_true", help="take a tenth of the samples")
    parser.add_argument("--output", type=Path, default=ROOT / "target" / "bench", help="a folder for results")
    options = parser.parse_args()
    qfaas = Path(os.environ.get("QFAAS_BIN_DIR") or ROOT / "target" / "release").resolve() / "qfaas"
    if not qfaas.is_file():
        parser.error(f"{qfaas} does not exist: run `make build`, or set QFAAS_BIN_DIR")
    options.output.mkdir(parents=True, exist_ok=True)

    about = {
        "qfaas": str(qfaas),
        "threads": os.environ.get("QFAAS_THREADS", "default"),
        "system": platform.platform(),
        "cores": len(os.sched_getaffinity(0)),
        "load_average": round(os.getloadavg()[0], 2),
        "quick": options.quick,
    }
    print(", ".join(f"{name}: {value}" for name, value in about.items()), end="\n\n", flush=True)
    started = time.monotonic()
    findings: list[tuple[str, Finding]] = []
    failures: dict[str, str] = {}
    stolen: dict[str, float] = {}
    for row in (name for name in ROWS if name in (options.only or ROWS) and name not in options.skip):
        before = machine_ticks()
        try:
            for finding in ROWS[row](Settings(qfaas, options.output.resolve(), options.quick)):
                findings.append((row, finding))
                print(f"{row:<13}{finding}", flush=True)
        except (BenchError, OSError, subprocess.SubprocessError, HTTPException) as error:
            failures[row] = str(error)
            print(f"{row:<13}FAILED  {error}", flush=True)
        total, taken = (now - then for now, then in zip(machine_ticks(), before))
        stolen[row] = taken / max(total, 1)
        if stolen[row] > STOLEN_TOLERANCE:
            print(
                f"{row:<13}warning: this virtual machine's host took {stolen[row]:.0%} of its time",
                flush=True,
            )

    rows = [
        {"row": row, "stolen_share": stolen[row], **dataclasses.asdict(finding)} for row, finding in findings
    ]
    results = options.output / "results.json"
    results.write_text(json.dumps({**about, "rows": rows, "failures": failures}, indent=2) + "\n")
    met = sum(finding.met for _, finding in findings)
    print(
        f"\n{met} of {len(findings)} met, in {time.monotonic() - started:.0f} s. The figures are in {results}"
    )
    # A missed target is a finding. Only a row that could not be measured is a failure.
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
