"""No call fails or runs twice while replicas and gateways come and go."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import DEADLINE, Launcher, Up, eventually
from split_rig import Site
from traffic_rig import MIN, Call, Outcome, held, nap, nap_spec, ran, releasing, runs, scale
from up_fixtures import FAILING, problem, wait_available

CALLS_A_SECOND = 100


@contextmanager
def steady_load(gateway: Up) -> Iterator[Callable[[], Counter[tuple[str, int]]]]:
    """Starts calls on time, however long the earlier ones take, and requires each to succeed and run once.

    What it yields waits for half a second's worth of new calls, and counts their versions and processes.
    """
    calls: list[Future[Outcome]] = []
    done = threading.Event()

    def post(number: int) -> Outcome:
        return Call(gateway, f"f/nap/{number}").outcome()

    def keep_time() -> None:
        start = time.monotonic()
        for number in range(int(3 * DEADLINE * CALLS_A_SECOND)):
            if done.wait(start + number / CALLS_A_SECOND - time.monotonic()):
                return
            calls.append(pool.submit(post, number))

    def sample() -> Counter[tuple[str, int]]:
        first, count = len(calls), CALLS_A_SECOND // 2
        eventually(lambda: len(calls) >= first + count, "more calls")
        answers = [call.result() for call in calls[first : first + count]]
        assert [answer.text for answer in answers if answer.status != 200] == []
        return Counter((answer.json()["version"], answer.json()["pid"]) for answer in answers)

    with ThreadPoolExecutor(200) as pool:
        clock = pool.submit(keep_time)
        try:
            yield sample
        finally:
            done.set()
            clock.result()
    assert [call.result().text for call in calls if call.result().status != 200] == []
    assert sorted(map(int, ran(gateway))) == list(range(len(calls)))


def functions_running(host: Up) -> set[int]:
    return {pid for pid, command in host.processes().items() if "nap_function" in command}


def versions(sample: Counter[tuple[str, int]]) -> set[str]:
    return {version for version, _ in sample}


@pytest.mark.parametrize(
    ("layout", "transport", "max_inflight"),
    [("up", "quic", "0"), ("apart", "quic", "0"), ("up", "tls", "18"), ("apart", "tcp", "18")],
)
def test_a_scale_down_an_update_and_a_failed_update_lose_no_call(
    launch: Launcher, site: Site, layout: str, transport: str, max_inflight: str
) -> None:
    """About 20 calls are open at a time, so one replica with a limit has a line throughout."""
    env = {"QFAAS_TRANSPORT": transport, "QFAAS_THREADS": "2"}
    host = gateway = launch(env=env) if layout == "up" else site.provider(**env)
    if layout == "apart":
        gateway = site.gateway(host.addresses["http"], secret_mount_path="data", **env)
    labels = {"com.openfaas.scale.max": "10", "com.openfaas.scale.factor": "0"}
    gateway.deploy("f", **nap_spec(labels, VERSION="1", max_inflight=max_inflight)).raise_for_status()
    scale(gateway, "f", 10)
    wait_available(gateway, "f", 10)

    with steady_load(gateway) as sample:
        assert len(sample()) > 1
        scale(gateway, "f", 1)
        eventually(lambda: len(functions_running(host)) == 1, "nine replicas to exit")
        (old,) = sample()

        gateway.update("f", **nap_spec(labels, VERSION="2", max_inflight=max_inflight)).raise_for_status()
        eventually(lambda: old[1] not in functions_running(host), "the old revision to exit")
        (new,) = sample()
        assert (old[0], new[0]) == ("1", "2")

        gateway.update("f", **{**nap_spec(labels, VERSION="3"), "envProcess": FAILING}).raise_for_status()
        assert "no such table" in problem(gateway, "f")
        assert gateway.functions()["f"]["condition"] == "update-failed"
        assert list(sample()) == [new]


@pytest.mark.parametrize("transport", ["quic", "tcp"])
def test_replicas_that_are_told_to_stop_from_outside_lose_no_call(launch: Launcher, transport: str) -> None:
    up = launch({"f": nap({MIN: "2"})}, env={"QFAAS_TRANSPORT": transport})
    with steady_load(up) as sample:
        for _ in range(2):
            stopped = {pid for _, pid in sample()}
            for pid in stopped:
                os.kill(os.getsid(pid), signal.SIGTERM)
            eventually(lambda gone=stopped: not gone & functions_running(up), "the replicas to exit")
        assert sample()


def test_after_sigterm_an_idle_replica_exits_and_a_busy_one_is_replaced_while_it_finishes(
    launch: Launcher,
) -> None:
    with releasing(launch({"f": nap({MIN: "2"}, exec_timeout="", write_timeout="10m")})) as up:
        call = held(up, "f", "long")
        ((_, busy),) = runs(up)
        (idle,) = functions_running(up) - {busy}
        for pid in (idle, busy):
            os.kill(os.getsid(pid), signal.SIGTERM)
        eventually(lambda: idle not in functions_running(up), "the idle replica to exit")
        eventually(lambda: len(functions_running(up)) == 3, "both to be replaced")
        assert up.call("f").json()["pid"] not in (idle, busy)
    assert call.outcome().json()["pid"] == busy
    eventually(lambda: busy not in functions_running(up), "the busy replica to exit")
    assert "problem" not in up.functions()["f"]


def test_a_stopping_gateway_waits_for_a_call_to_a_revision_with_a_longer_limit(site: Site) -> None:
    provider = site.provider()
    gateway = site.gateway(provider.addresses["http"], secret_mount_path="data")
    gateway.deploy("f", **nap_spec(exec_timeout="10m")).raise_for_status()
    with releasing(gateway):
        call = held(gateway, "f", "long")
        short = nap_spec({"com.qfaas.wait-timeout": "1ms"}, exec_timeout="1ms")
        gateway.update("f", **short).raise_for_status()
        eventually(lambda: gateway.functions()["f"]["condition"] == "ready", "the update")
        gateway.process.send_signal(signal.SIGTERM)
        # Longer than the new revision's limits and the gateway's margin together.
        time.sleep(6)
    assert (call.outcome().status, gateway.wait_exit()) == (200, 0)
