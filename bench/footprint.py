"""What a handler and a gateway cost in memory and start-up time."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator

from .model import Finding, Settings
from .processes import resident_mib
from .rig import open_rig, output_of

SETTLING_SECONDS = 1


def idle_memory(what: str, pid: int, limit_mib: int) -> Finding:
    time.sleep(SETTLING_SECONDS)
    memory = resident_mib(pid)
    measured = f"{memory['total']:.1f} MiB resident, {memory['private']:.1f} of them private"
    return Finding(what, measured, f"{limit_mib} MiB", memory["total"] <= limit_mib, memory)


def handler(settings: Settings) -> Iterator[Finding]:
    with open_rig(settings) as rig:
        yield idle_memory("Handler, ready and idle", rig.gateway(functions=1).handlers()[0], 6)
        folder, program = rig.new_folder(), settings.qfaas.with_name("qfaas-handler")
        ports = dict.fromkeys(("QFAAS_HANDLER_LISTEN", "QFAAS_HANDLER_METRICS_LISTEN"), "127.0.0.1:0")
        pid = rig.start([program], folder, (folder / ".lock").exists, fprocess="cat", TMPDIR=".", **ports)
        yield idle_memory("Handler as a plain fwatchdog, with metrics, idle", pid, 6)
    command = [str(settings.qfaas), "loadtest", "startup", "--samples", str(settings.repeats(50))]
    times = json.loads(output_of(command))
    ready = times["streaming"]["ready"]["p50_ms"]
    with_function, answer = (times["http"][moment]["p50_ms"] for moment in ("ready", "first_answer"))
    measured = (
        f"p50 {ready:.2f} ms; in http mode, which waits for its function, {with_function:.2f} ms,"
        f" and the first answer at {answer:.2f} ms"
    )
    yield Finding("Handler, from exec to serving", measured, "5 ms", ready <= 5, times)


def gateway(settings: Settings) -> Iterator[Finding]:
    with open_rig(settings) as rig:
        pid = rig.gateway(functions=10).pid
        yield idle_memory("Gateway and provider (qfaas up), idle with 10 workers", pid, 20)
