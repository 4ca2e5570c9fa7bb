"""What a call costs a gateway with many functions, workers and connections, beside one with few."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from .crowd import Crowd
from .gateway import wait_until
from .model import BenchError, Finding, Settings
from .processes import cpu_seconds, descriptors, raise_descriptor_limit, resident_mib
from .rig import Rig, open_rig
from .rounds import ROUND_SECONDS, alternate

RATES = (1000, 4000)
"""Calls a second. At the higher one, the calls to a worker of the small case share acknowledgements."""
ROUNDS = 5
TOLERANCE = 1.2
KEPT_PACE = 0.95
DESCRIPTORS = 16_384
"""A gateway gives three quarters of them to its clients."""
SETTLING_SECONDS = 1.5
"""The allocator returns memory a second after it is freed."""
LABELS = {"com.openfaas.scale.zero": "true"}
"""Has the autoscaler look after every function."""


@dataclass(frozen=True)
class Size:
    functions: int
    workers: int
    connections: int

    def __str__(self) -> str:
        return f"{self.functions:,} functions, {self.workers} workers and {self.connections:,} connections"


SMALL = Size(10, 10, 50)
LARGE = Size(1000, 200, 10_000)


@dataclass(frozen=True)
class Cost:
    calls_per_second: float
    gateway_us: float
    handlers_us: float


class Case:
    """A gateway and its callers."""

    def __init__(self, rig: Rig, cleanup: contextlib.ExitStack, size: Size) -> None:
        self.size = size
        self.function = rig.native(LABELS)
        self.names = [f"f{number}" for number in range(size.workers)]
        self.gateway = rig.up(dict.fromkeys(self.names[: SMALL.workers], self.function))
        self.crowd = cleanup.enter_context(contextlib.closing(Crowd(self.gateway.address, self.names)))
        self.handlers: list[int] = []

    def add_sleepers(self) -> None:
        for number in range(self.size.workers, self.size.functions):
            self.gateway.deploy(f"f{number}", self.function)
            self.gateway.call(f"f{number}")
            self.gateway.scale(f"f{number}", 0)
        wait_until(lambda: len(self.gateway.handlers()) == SMALL.workers, "the sleepers' workers to exit")

    def add_workers(self) -> None:
        for name in self.names[SMALL.workers :]:
            self.gateway.deploy(name, self.function)
            self.gateway.call(name)
        self.crowd.grow_to(SMALL.connections)
        # Enough for every thread of the gateway to have called every worker.
        self.crowd.call(20 * self.size.workers, RATES[-1])
        self.handlers = self.gateway.handlers()

    def add_connections(self) -> None:
        self.crowd.grow_to(self.size.connections)

    def private_kib(self) -> float:
        time.sleep(SETTLING_SECONDS)
        return resident_mib(self.gateway.pid)["private"] * 1024

    def load(self, rate: int, seconds: int) -> Cost:
        """The CPU time includes all that the processes do meanwhile, for a call or not."""
        groups, calls = ([self.gateway.pid], self.handlers), rate * seconds
        before, start = [cpu_seconds(pids) for pids in groups], time.monotonic()
        self.crowd.call(calls, rate)
        pace = calls / (time.monotonic() - start)
        return Cost(pace, *((cpu_seconds(pids) - then) / calls * 1e6 for pids, then in zip(groups, before)))

    def check_size(self) -> None:
        """That the case has been as large as it says, to the end."""
        workers = len(set(self.handlers) & set(self.gateway.handlers()))
        connections = min(len(self.crowd.used), descriptors(self.gateway.pid))
        found = Size(len(self.gateway.api("GET", "functions")), workers, connections)
        if found != self.size:
            raise BenchError(f"there were {found}, not {self.size}")


def build_up(case: Case) -> dict[str, float]:
    """Gives the gateway's memory, and what each function, worker and connection has added."""
    for name in case.names[: SMALL.workers]:
        case.gateway.call(name)
    size, kib = case.size, [case.private_kib()]
    steps = {
        "function": (case.add_sleepers, size.functions - size.workers),
        "worker": (case.add_workers, size.workers - SMALL.workers),
        "connection": (case.add_connections, size.connections - SMALL.connections),
    }
    each = {}
    for name, (step, count) in steps.items():
        step()
        kib.append(case.private_kib())
        each[f"{name}_kib"] = (kib[-1] - kib[-2]) / count
    return {"total_mib": resident_mib(case.gateway.pid)["total"], **each}


def compare(small: Case, large: Case, rate: int, rounds: int) -> Finding:
    cases = {"small": small, "large": large}
    for case in cases.values():
        case.crowd.used.clear()
    rounds = max(rounds, math.ceil(large.size.connections / (rate * ROUND_SECONDS)))
    costs = alternate({name: partial(case.load, rate) for name, case in cases.items()}, rounds)
    for case in cases.values():
        case.check_size()
    few, many = costs["small"], costs["large"]
    ratio = many.gateway_us / few.gateway_us
    with_handlers = (many.gateway_us + many.handlers_us) / (few.gateway_us + few.handlers_us)
    pace = min(cost.calls_per_second for cost in costs.values())
    measured = (
        f"{many.gateway_us:.0f} µs against {few.gateway_us:.0f}: {ratio:.2f} times; handlers add "
        f"{many.handlers_us:.0f} against {few.handlers_us:.0f}, which makes it {with_handlers:.2f} times"
    )
    kept_pace = pace >= KEPT_PACE * rate
    return Finding(
        f"Gateway's CPU per call at {rate:,} calls a second: {large.size}, against {small.size}",
        measured if kept_pace else f"{measured}; but the machine kept up only {pace:,.0f} calls a second",
        f"within {TOLERANCE} times",
        kept_pace and ratio <= TOLERANCE,
        {"rate": rate, "ratio": ratio, "ratio_with_handlers": with_handlers, **costs},
    )


def against_small(settings: Settings) -> Iterator[Finding]:
    if (limit := raise_descriptor_limit()) < DESCRIPTORS:
        raise BenchError(f"it needs {DESCRIPTORS:,} open files, and `ulimit -Hn` is {limit:,}: raise that")
    with open_rig(settings) as rig, contextlib.ExitStack() as cleanup:
        large = Case(rig, cleanup, LARGE)
        memory = build_up(large)
        small = Case(rig, cleanup, SMALL)
        small.add_workers()
        first, *others = (compare(small, large, rate, settings.repeats(ROUNDS)) for rate in RATES)
    measured = (
        "{cpu}. It holds {total_mib:.0f} MiB: {function_kib:.1f} KiB for a function at zero, "
        "{worker_kib:.0f} for one with a worker, and {connection_kib:.1f} for a connection"
    ).format(cpu=first.measured, **memory)
    yield replace(first, measured=measured, figures={**first.figures, "memory": memory})
    yield from others
