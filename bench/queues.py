"""How fast async calls are accepted, and what a backlog costs in memory."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .gateway import Gateway
from .model import PATIENCE_SECONDS, BenchError, Finding, Settings
from .processes import resident_mib
from .rig import Load, Rig, open_rig

TARGET_RATE = 2000
BACKLOG = 100_000
FLAT_MIB = 8
"""The allocator's own swings are smaller. Holding 100 bytes for each call would take more."""
CONNECTIONS = 50
ROUND_SECONDS = 2
POST = 'wrk.method = "POST"\nwrk.body = string.rep("x", 1024)\n'


def flood(rig: Rig, gateway: Gateway, function: str, seconds: int) -> Load:
    return rig.wrk(f"{gateway.url}/async-function/{function}", CONNECTIONS, seconds, [gateway.pid], POST)


@contextmanager
def queueing(settings: Settings) -> Iterator[tuple[Rig, Gateway]]:
    """A gateway with two functions: `quick` answers at once, and `stuck` never."""
    # It ends with the benchmark, so that the gateway's drain does not wait for it.
    command = "sh -c 'while test -e hold; do sleep 1; done'"
    stuck = {"fprocess": command, "environment": {"exec_timeout": "900s", "max_inflight": "1"}}
    # The system's temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=settings.output) as name, open_rig(settings) as rig:
        folder = Path(name)
        (folder / "hold").touch()
        try:
            yield rig, rig.up({"quick": rig.native(), "stuck": stuck}, folder)
        finally:
            (folder / "hold").unlink()


def sync_ms(folder: Path) -> float:
    """What one write and its sync take on that disk."""
    times = []
    with tempfile.TemporaryFile(dir=folder) as file:
        for _ in range(100):
            started = time.perf_counter()
            os.write(file.fileno(), bytes(4096))
            os.fsync(file.fileno())
            times.append((time.perf_counter() - started) * 1e3)
    return statistics.median(times)


def accepting(settings: Settings) -> Iterator[Finding]:
    for function, meanwhile in [("stuck", "that pile up"), ("quick", "that are run meanwhile")]:
        with queueing(settings) as (rig, gateway):
            rounds = [flood(rig, gateway, function, ROUND_SECONDS) for _ in range(settings.repeats(3))]
            load = sorted(rounds, key=lambda load: load.requests_per_second)[len(rounds) // 2]
            figures = {"per_second": load.requests_per_second, "sync_ms": sync_ms(gateway.data)}
        yield Finding(
            f"Durable 202s on SQLite, for {CONNECTIONS} senders of 1 KiB calls {meanwhile}",
            f"{load.requests_per_second:,.0f}/s, p50 {load.p50_ms:.1f} ms, p99 {load.p99_ms:.1f} ms; "
            f"one sync takes {figures['sync_ms']:.2f} ms",
            f"at least {TARGET_RATE:,}/s",
            load.requests_per_second >= TARGET_RATE,
            figures,
        )


def backlog(settings: Settings) -> Iterator[Finding]:
    with queueing(settings) as (rig, gateway):
        flood(rig, gateway, "stuck", 1)
        few, before = gateway.unfinished_async_calls(), resident_mib(gateway.pid)["total"]
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (queued := gateway.unfinished_async_calls()) < few + settings.repeats(BACKLOG):
            if time.monotonic() > deadline:
                raise BenchError(f"only {queued:,} calls were queued in {PATIENCE_SECONDS} s")
            flood(rig, gateway, "stuck", ROUND_SECONDS)
        many, after = gateway.unfinished_async_calls(), resident_mib(gateway.pid)["total"]
    yield Finding(
        "The gateway's resident memory as its backlog grows",
        f"{before:.1f} MiB with {few:,} calls queued, {after:.1f} MiB with {many:,}",
        f"at most {FLAT_MIB} MiB more",
        after - before <= FLAT_MIB,
        {"few": few, "many": many, "before_mib": before, "after_mib": after},
    )
