"""What a function that hangs or is flooded costs its neighbour, and what a wait in line costs a call."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from .gateway import Gateway, wait_until
from .model import PATIENCE_SECONDS, BenchError, Finding, Settings
from .processes import raise_descriptor_limit
from .rig import Load, Rig, open_rig
from .rounds import FLAT, alternate

STUCK_CALLS = 1000
FLOOD_A_SECOND = 2000
FLOOD_BATCHES_A_SECOND = 200


def request(function: str) -> bytes:
    return f"GET /function/{function} HTTP/1.1\r\nHost: bench\r\n\r\n".encode()


def connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def wait_for_line(gateway: Gateway, calls: int) -> None:
    series = 'qfaas_calls_waiting{function_name="hangs.openfaas-fn"}'
    wait_until(lambda: gateway.metrics().get(series) == calls, f"a line of {calls} calls")


def beside_a_full_line(rig: Rig, gateway: Gateway, seconds: int) -> Load:
    with contextlib.ExitStack() as callers:
        for _ in range(STUCK_CALLS + 1):
            callers.enter_context(connect(gateway.address)).sendall(request("hangs"))
        wait_for_line(gateway, STUCK_CALLS)
        load = rig.wrk(f"{gateway.url}/function/calm", 1, seconds, [])
    wait_for_line(gateway, 0)
    return load


def beside_a_flood(rig: Rig, address: str, seconds: int) -> Load:
    """At a set rate, since a flood without one would measure who gets the machine's cores."""

    def flood() -> int:
        batch, refused = request("limited") * (FLOOD_A_SECOND // FLOOD_BATCHES_A_SECOND), 0
        with connect(address) as connection:
            start = time.monotonic()
            for number in range(seconds * FLOOD_BATCHES_A_SECOND):
                time.sleep(max(0, start + number / FLOOD_BATCHES_A_SECOND - time.monotonic()))
                connection.sendall(batch)
                refused += connection.recv(1 << 20).count(b"rate-limited")
        return refused

    with ThreadPoolExecutor(1) as pool:
        flooding = pool.submit(flood)
        load = rig.wrk(f"http://{address}/function/calm", 1, seconds, [])
    if not flooding.result():
        raise BenchError("no call of the flood was refused")
    return load


def isolation(settings: Settings) -> Iterator[Finding]:
    raise_descriptor_limit()
    with open_rig(settings) as rig:
        functions = {
            "calm": rig.native(),
            "limited": rig.native({"com.qfaas.rate-limit": "10"}),
            "narrow": rig.native(max_inflight="8"),
            "hangs": {"fprocess": "sleep 25", "environment": {"max_inflight": "1"}},
        }
        gateway = rig.up(functions)
        address = gateway.address
        contenders = {
            "alone": partial(rig.wrk, f"http://{address}/function/calm", 1, watched=[]),
            "hanging": partial(beside_a_full_line, rig, gateway),
            "flooded": partial(beside_a_flood, rig, address),
        }
        loads = alternate(contenders, settings.repeats(3))
        free, queued = (
            rig.wrk(f"http://{address}/function/{name}", 50, 2, []) for name in ("calm", "narrow")
        )

    ratio = max(loads["hanging"].p50_ms, loads["flooded"].p50_ms) / loads["alone"].p50_ms
    what = (
        f"Warm, wrk -c1, alone, beside a hanging function with {STUCK_CALLS} calls in line, "
        f"and beside one that gets {FLOOD_A_SECOND} calls a second past its rate limit"
    )
    measured = "; ".join(
        f"{name}: p50 {it.p50_ms:.3f} ms, p99 {it.p99_ms:.2f} ms" for name, it in loads.items()
    )
    yield Finding(
        what, measured, f"p50 within {FLAT} times of alone", ratio <= FLAT, {"ratio": ratio, **loads}
    )

    share = queued.requests_per_second / free.requests_per_second
    measured = (
        f"{queued.requests_per_second:,.0f} calls a second, p99 {queued.p99_ms:.1f} ms; "
        f"with no limit {free.requests_per_second:,.0f}, p99 {free.p99_ms:.1f} ms"
    )
    figures = {"share": share, "queued": queued, "free": free}
    what = "wrk -c50 through the line of a function with max_inflight=8"
    yield Finding(what, measured, "no error, and half the rate with no limit", share >= 0.5, figures)
