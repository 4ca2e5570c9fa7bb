"""How fast async calls are accepted, and what a backlog costs in memory."""

from __future__ import annotations

import base64
import http.client
import json
import os
import shlex
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .model import BenchError, Finding, Settings
from .rig import PATIENCE_SECONDS, Load, Rig, open_rig, resident_mib

TARGET_RATE = 2000
BACKLOG = 100_000
FLAT_MIB = 8
"""The allocator's own swings are smaller. Holding 100 bytes for each call would take more."""
CONNECTIONS = 50
ROUND_SECONDS = 2
POST = 'wrk.method = "POST"\nwrk.body = string.rep("x", 1024)\n'


@dataclass
class Queueing:
    """A gateway with two functions: `quick` answers at once, and `stuck` never."""

    rig: Rig
    address: str
    pid: int
    data: Path

    def flood(self, function: str, seconds: int) -> Load:
        url = f"http://{self.address}/async-function/{function}"
        return self.rig.wrk(url, CONNECTIONS, seconds, [self.pid], POST)

    def unfinished(self) -> int:
        login = base64.b64encode(b"admin:" + (self.data / "basic-auth-password").read_bytes()).decode()
        with closing(http.client.HTTPConnection(self.address, timeout=PATIENCE_SECONDS)) as api:
            api.request("GET", "/system/async/queues", headers={"Authorization": f"Basic {login}"})
            queues = json.load(api.getresponse())["queues"]
        return sum(queue["pending"] + queue["running"] for queue in queues)


@contextmanager
def queueing(settings: Settings) -> Iterator[Queueing]:
    quick = shlex.join([str(settings.qfaas), "loadtest", "function"])
    # It ends with the benchmark, so that the gateway's drain does not wait for it.
    stuck = "sh -c 'while test -e hold; do sleep 1; done'"
    functions = {
        "quick": {"fprocess": quick, "environment": {"mode": "http"}},
        "stuck": {"fprocess": stuck, "environment": {"exec_timeout": "900s", "max_inflight": "1"}},
    }
    # The system's temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=settings.output) as name, open_rig(settings) as rig:
        folder = Path(name)
        (folder / "hold").touch()
        try:
            address = rig.up(functions, folder)
            yield Queueing(rig, address, int((folder / "data/lock").read_text()), folder / "data")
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
        with queueing(settings) as gateway:
            rounds = [gateway.flood(function, ROUND_SECONDS) for _ in range(settings.repeats(3))]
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
    with queueing(settings) as gateway:
        gateway.flood("stuck", 1)
        few, before = gateway.unfinished(), resident_mib(gateway.pid)["total"]
        deadline = time.monotonic() + PATIENCE_SECONDS
        while gateway.unfinished() < few + settings.repeats(BACKLOG):
            if time.monotonic() > deadline:
                raise BenchError(f"only {gateway.unfinished():,} calls were queued in {PATIENCE_SECONDS} s")
            gateway.flood("stuck", ROUND_SECONDS)
        many, after = gateway.unfinished(), resident_mib(gateway.pid)["total"]
    yield Finding(
        "The gateway's resident memory as its backlog grows",
        f"{before:.1f} MiB with {few:,} calls queued, {after:.1f} MiB with {many:,}",
        f"at most {FLAT_MIB} MiB more",
        after - before <= FLAT_MIB,
        {"few": few, "many": many, "before_mib": before, "after_mib": after},
    )
