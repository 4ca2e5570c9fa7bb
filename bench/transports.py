"""The rows that `qfaas loadtest compare` measures."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .model import Finding, Settings
from .rig import output_of

Rows = list[dict[str, Any]]


def compare(settings: Settings, name: str, samples: int, flags: str, *more: str | Path) -> Rows:
    # Python functions run on this interpreter, which has `requests`.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    arguments = ["--json", "--samples", str(settings.repeats(samples)), *flags.split(), *more]
    text = output_of([settings.qfaas, "loadtest", "compare", *arguments], PATH=path)
    (settings.output / f"{name}.json").write_text(text)
    rows: Rows = json.loads(text)["rows"]
    return rows


def judge(
    rows: Rows, what: str, target: str, limit: float, *, strict: bool = False, of: str = "p50"
) -> Finding:
    """Sets a quic row against its baseline's. A failed call leaves a percentile unproved."""
    quic, baseline = rows
    ours, theirs = quic[f"{of}_ms"], baseline[f"{of}_ms"]
    ratio = ours / theirs
    change = f"{1 - ratio:.0%} lower" if ratio < 1 else f"{ratio:.2f} times"
    measured = f"{of} {ours:.3f} ms against {theirs:.3f} ms: {change}"
    for row in rows:
        for kind, errors in row["error_kinds"].items():
            measured += f"; {row['transport']} had {errors['count']} {kind} errors"
    met = (ratio < limit if strict else ratio <= limit) and not any(row["errors"] for row in rows)
    return Finding(what, measured, target, met, {"ratio": ratio, "quic": quic, "baseline": baseline})


def pairs(rows: Rows) -> Iterator[tuple[str, Rows]]:
    """Each quic row with the baseline that follows it, and words for their case."""
    for quic, baseline in zip(rows[::2], rows[1::2]):
        yield f"chain of {quic['chain']}, {quic['rtt_ms']:g} ms RTT", [quic, baseline]


def one_fresh_function(settings: Settings) -> Iterator[Finding]:
    rows = compare(settings, "fresh-1", 500, "--rtt 0.5ms --chain 1 --transport quic,tls --connections fresh")
    yield judge(rows, "One function, fresh, 0.5 ms RTT, against tls", "35% lower", 0.65)


def fresh_chain(settings: Settings) -> Iterator[Finding]:
    rows = compare(settings, "fresh-6", 200, "--rtt 0.5ms --chain 6 --transport quic,tls --connections fresh")
    yield judge(rows, "Chain of 6, fresh, 0.5 ms RTT, against tls", "over 40% lower", 0.6, strict=True)


def python_chain(settings: Settings) -> Iterator[Finding]:
    flags = "--experiment libraries --functions python --rtt 0.5ms --chain 6 --transport quic,tls"
    what = "Chain of 6 Python functions, 0.5 ms RTT: qfaas.post against requests.post over HTTPS and tls"
    yield judge(compare(settings, "python", 100, flags), what, "75% lower", 0.25)


def first_call(settings: Settings) -> Iterator[Finding]:
    flags = "--experiment first-call --rtt 0.5ms,1ms --chain 1 --transport quic,tls"
    for case, rows in pairs(compare(settings, "first-call", 80, flags)):
        what = f"First call to a new, ready replica, default settings, {case}, against tls"
        yield judge(rows, what, "35% lower", 0.65)


def fresh_against_tcp(settings: Settings) -> Iterator[Finding]:
    flags = "--rtt 1ms,3ms --chain 1,6 --transport quic,tcp --connections fresh"
    for case, rows in pairs(compare(settings, "fresh-tcp", 80, flags)):
        yield judge(rows, f"Fresh, {case}, against plain tcp", "lower", 1, strict=True)


def warm_against_tcp(settings: Settings) -> Iterator[Finding]:
    flags = "--rtt 0.5ms --chain 1,6 --transport quic,tcp --connections warm"
    for case, rows in pairs(compare(settings, "warm-tcp", 200, flags)):
        yield judge(rows, f"Warm, {case}, against plain tcp", "within 1.15 times", 1.15)


def bulk(settings: Settings) -> Iterator[Finding]:
    flags = "--size 1MiB --rtt 0 --chain 1 --transport quic,tls --connections warm"
    rows = compare(settings, "bulk-mtu-1500", 150, flags, "--mtu", "1500")
    yield judge(rows, "1 MiB each way, warm, MTU 1500, no delay, against tls", "within 2 times", 2)
    rows = compare(settings, "bulk-loopback", 150, flags)
    yield judge(rows, "1 MiB each way, warm, loopback, against tls", "within 1.25 times", 1.25)


def loss(settings: Settings) -> Iterator[Finding]:
    for callers in 32, 1:
        flags = f"--loss 1% -c {callers} --rtt 0.5ms --chain 1 --transport quic,tls --connections warm"
        what = f"1% loss, {callers} at once, warm, 0.5 ms RTT, against tls"
        yield judge(
            compare(settings, f"loss-{callers}", 1000, flags), what, "lower", 1, strict=True, of="p99"
        )


def report(settings: Settings) -> Iterator[Finding]:
    """The whole comparison, for its plots."""
    page = settings.output / "report.html"
    rows = compare(settings, "report", 30, "", "--report", page, "--plots", settings.output / "plots")
    errors = sum(row["errors"] for row in rows)
    measured = f"{len(rows)} rows with {errors} failed calls, in {page}"
    yield Finding("Every transport, delay and chain", measured, "no failed call", errors == 0)
