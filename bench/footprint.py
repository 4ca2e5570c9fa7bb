"""What a handler and a gateway cost in memory, start-up time and CPU."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from functools import partial

from .model import Finding, Settings
from .rig import open_rig, output_of, resident_mib
from .rounds import alternate

SETTLING_SECONDS = 1
FLAT = 1.25
"""Loopback figures that differ by less than this are within the noise."""

EVERY_FUNCTION_IN_TURN = """
local requests, sent = {}, 0
init = function()
  for number = 1, %d do requests[number] = wrk.format(nil, "/function/f" .. number) end
end
request = function()
  sent = sent + 1
  return requests[sent %% #requests + 1]
end
"""


def idle_memory(what: str, pid: int, limit_mib: int) -> Finding:
    time.sleep(SETTLING_SECONDS)
    memory = resident_mib(pid)
    measured = f"{memory['total']:.1f} MiB resident, {memory['private']:.1f} of them private"
    return Finding(what, measured, f"{limit_mib} MiB", memory["total"] <= limit_mib, memory)


def handler(settings: Settings) -> Iterator[Finding]:
    with open_rig(settings) as rig:
        yield idle_memory("Handler, ready and idle", rig.gateway(functions=1).handlers[0], 6)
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
        gateways = {10: rig.gateway(functions=10)}
        yield idle_memory("Gateway and provider (qfaas up), idle with 10 workers", gateways[10].pid, 20)
        gateways[200] = rig.gateway(functions=200)
        # One call at a time, to each worker in turn: all stay live, and neither side gains by batching.
        contenders = {
            str(count): partial(rig.wrk, it.url, 1, watched=[it.pid], script=EVERY_FUNCTION_IN_TURN % count)
            for count, it in gateways.items()
        }
        loads = alternate(contenders, settings.repeats(4))
        memory = {count: resident_mib(it.pid) for count, it in gateways.items()}
    few, many = loads["10"].cpu_us_per_request, loads["200"].cpu_us_per_request
    measured = (
        f"{many:.0f} µs against {few:.0f} µs: {many / few:.2f} times;"
        f" {memory[200]['total']:.1f} MiB resident against {memory[10]['total']:.1f}"
    )
    what = "Gateway's CPU per call with 200 live workers, against 10"
    figures = {"ratio": many / few, "loads": loads, "memory_mib": memory}
    yield Finding(what, measured, f"flat, within {FLAT} times", many / few <= FLAT, figures)
