"""Which replica gets a call, and how calls wait when none has room."""

from __future__ import annotations

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from harness import Launcher, eventually, python_command
from http3_peer import Http3Peer
from split_rig import Site, series
from tcp_peers import Http2Peer
from traffic_rig import (
    MAX_WAITING,
    MIN,
    NAP,
    THREADS,
    WAIT_TIMEOUT,
    Call,
    held,
    metric,
    nap,
    nap_spec,
    ran,
    release,
    releasing,
    runs,
    scale,
    wait_waiting,
    waiting,
)
from up_fixtures import wait_available

REFUSED = "qfaas_calls_refused_total"
GATED = f"sh -c 'until [ -e start ]; do sleep 0.02; done; exec {NAP}'"


def test_calls_fill_one_replica_before_the_next_so_that_the_rest_can_stop(launch: Launcher) -> None:
    with releasing(launch({"f": nap(max_inflight="2")}, env=THREADS)) as up:
        scale(up, "f", 4)
        wait_available(up, "f", 4)
        calls = [held(up, "f", name) for name in "abc"]
        busy = Counter(pid for _, pid in runs(up))
        assert list(busy.values()) == [2, 1]
        scale(up, "f", 2)
        eventually(
            lambda: (
                {pid for pid, command in up.processes().items() if "nap_function" in command} == set(busy)
            ),
            "the idle replicas to exit",
        )
    assert [call.outcome().status for call in calls] == [200] * 3


@pytest.mark.parametrize("max_inflight", ["0", "1", "10"])
def test_five_calls_on_one_connection_get_five_replicas(launch: Launcher, max_inflight: str) -> None:
    up = launch({"f": nap({MIN: "5"}, max_inflight=max_inflight)})
    with closing(Http2Peer(up.addresses["https"], up.ca_file)) as peer, releasing(up):
        for number in range(5):
            peer.start("GET", f"/function/f/hold/{number}")
        peer.run_until(lambda: len(runs(up)) == 5)
    assert len({pid for _, pid in runs(up)}) == 5


def test_calls_wait_in_order_across_threads_and_the_rest_get_429(launch: Launcher) -> None:
    with releasing(launch({"f": nap({MAX_WAITING: "7"}, max_inflight="1")}, env=THREADS)) as up:
        first = held(up, "f", "first")
        calls = [waiting(up, "f", str(number), body=bytes(number * 9000)) for number in range(7)]
        refused = Call(up, "f/run/refused").outcome()
        assert (refused.error, refused.headers["Retry-After"]) == ((429, "max-inflight"), "1")
        assert "max_inflight=1" in refused.text and "7 calls may wait" in refused.text
        assert MAX_WAITING in refused.text
    answers = [call.outcome() for call in calls]
    assert [answer.json()["bytes"] for answer in answers] == [number * 9000 for number in range(7)]
    assert ran(up) == ["first", *"0123456"]
    timings = [
        answer.headers["Server-Timing"].startswith("wait;") for answer in (first.outcome(), answers[0])
    ]
    assert timings == [False, True]
    assert metric(up, REFUSED, "f", "max-waiting") == 1
    assert metric(up, "qfaas_wait_seconds_count", "f") >= 7
    up.delete("f").raise_for_status()
    eventually(lambda: not series(up, REFUSED), "the series to go with the function")


def test_a_flood_from_one_caller_neither_delays_nor_locks_out_another(launch: Launcher) -> None:
    with releasing(launch({"f": nap({MAX_WAITING: "4"}, max_inflight="1")}, env=THREADS)) as up:
        first = held(up, "f", "first")
        flood = [waiting(up, "f", f"flood{number}") for number in range(4)]
        other = Call(up, "f/run/other", source="127.0.0.2")
        assert flood.pop().outcome().error == (429, "max-inflight")
    assert [call.outcome().status for call in (first, other, *flood)] == [200] * 5
    assert ran(up) == ["first", "flood0", "other", "flood1", "flood2"]


def test_a_caller_who_leaves_gives_up_its_place(launch: Launcher) -> None:
    with releasing(launch({"f": nap({MAX_WAITING: "1"}, max_inflight="1")}, env=THREADS)) as up:
        first = held(up, "f", "first")
        for size in (0, 1, 60_000):
            waiting(up, "f", "left", body=bytes(size)).leave()
            wait_waiting(up, "f", 0)
        for protocol in (Http2Peer, Http3Peer):
            with closing(protocol(up.addresses["https"], up.ca_file)) as peer:
                stream = peer.start("GET", "/function/f/run/left")
                peer.run_until(lambda: metric(up, "qfaas_calls_waiting", "f") == 1)
                peer.cancel(stream)
                peer.run_until(lambda: metric(up, "qfaas_calls_waiting", "f") == 0)
        stayed = waiting(up, "f", "stayed")
    assert (first.outcome().status, stayed.outcome().status, ran(up)) == (200, 200, ["first", "stayed"])


def test_a_wait_ends_at_its_time_limit(launch: Launcher) -> None:
    with releasing(launch({"f": nap({WAIT_TIMEOUT: "300ms"}, max_inflight="1")})) as up:
        first = held(up, "f", "first")
        up.deploy("cold", **{**nap_spec({WAIT_TIMEOUT: "300ms"}), "envProcess": GATED}).raise_for_status()
        full, cold = (Call(up, f"{name}/run/late").outcome() for name in ("f", "cold"))
    assert (full.error, cold.error) == ((429, "max-inflight"), (503, "not-ready"))
    assert all(
        "300ms" in it.text and WAIT_TIMEOUT in it.text and it.headers["Retry-After"] for it in (full, cold)
    )
    assert (first.outcome().status, ran(up)) == (200, ["first"])
    assert metric(up, REFUSED, "f", "wait-timeout") == 1


def test_waiting_calls_follow_what_becomes_of_the_function(launch: Launcher) -> None:
    with releasing(launch({"f": nap(max_inflight="1")}, env=THREADS)) as up:
        calls = [held(up, "f", "first"), waiting(up, "f", "second", "hold"), waiting(up, "f", "third")]
        scale(up, "f", 2)
        eventually(lambda: ran(up) == ["first", "second"], "the new replica to take the next in line")
        wait_waiting(up, "f", 1)
        scale(up, "f", 0)
        assert calls.pop().outcome().status == 200
        calls += [held(up, "f", "fourth"), waiting(up, "f", "fifth")]
        up.delete("f").raise_for_status()
        assert calls.pop().outcome().error == (404, "function-not-found")
    assert [call.outcome().status for call in calls] == [200] * 3


def test_the_line_for_a_start_is_bounded_and_served_in_order(launch: Launcher) -> None:
    up = launch(env=THREADS)
    up.deploy(
        "f", **{**nap_spec({MAX_WAITING: "4"}, max_inflight="1"), "envProcess": GATED}
    ).raise_for_status()
    calls = [waiting(up, "f", name) for name in "abcd"]
    refused = Call(up, "f/run/e").outcome()
    (up.folder / "start").touch()
    assert (refused.error, refused.headers["Retry-After"]) == ((503, "not-ready"), "1")
    assert ([call.outcome().status for call in calls], ran(up)) == ([200] * 4, list("abcd"))


def test_a_stopping_gateway_serves_its_line_first(launch: Launcher) -> None:
    with releasing(launch({"f": nap(max_inflight="1")}, env=THREADS)) as up:
        calls = [held(up, "f", "first"), *(waiting(up, "f", name) for name in "abc")]
        up.process.send_signal(signal.SIGTERM)
        up.wait_output("Stopping once")
    assert ([call.outcome().status for call in calls], up.wait_exit()) == ([200] * 4, 0)


def test_a_chain_that_needs_more_places_than_there_are_is_told_so(launch: Launcher) -> None:
    command = python_command(Path(__file__).with_name("step_function.py"))
    up = launch({"f": {"fprocess": command, "environment": {"mode": "http", "max_inflight": "2"}}})
    assert up.call("f/relay/function/f/").status_code == 200
    stuck = up.call("f/relay/function/f/relay/function/f/")
    assert (stuck.status_code, "further calls to the same function" in stuck.text) == (429, True)
    assert (metric(up, REFUSED, "f", "deadlock"), up.call("f").status_code) == (1, 200)


@pytest.mark.parametrize("transport", ["quic", "tcp"])
def test_gateways_that_share_a_full_replica_both_get_turns(site: Site, transport: str) -> None:
    provider = site.provider({"f": nap(max_inflight="1")}, QFAAS_TRANSPORT=transport)
    busy, other = (
        site.gateway(provider.addresses["http"], secret_mount_path="data", QFAAS_TRANSPORT=transport)
        for _ in range(2)
    )
    with releasing(busy), ThreadPoolExecutor(1) as pool:
        calls = [held(busy, "f", "first"), *(waiting(busy, "f", f"busy{n}", "nap") for n in range(12))]
        late = pool.submit(Call(other, "f/run/other", bytes(300_000)).outcome)
        eventually(
            lambda: metric(other, "qfaas_wait_seconds_count", "f") >= 2, "the replica to refuse it twice"
        )
        release(busy)
        answer = late.result().json()
    assert [call.outcome().status for call in calls] == [200] * 13
    assert (answer["bytes"], "x-qfaas-may-wait" in answer["headers"]) == (300_000, False)
    assert ran(busy).count("other") == 1 and ran(busy)[-1] != "other"
    assert [name for name in ran(busy) if "busy" in name] == [f"busy{n}" for n in range(12)]
