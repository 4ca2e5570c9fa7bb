"""Scaling to zero and back."""

from __future__ import annotations

import hashlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.sync.client import connect

from api_fixtures import scale, status, wait_condition
from harness import DEADLINE, Launcher, Up, eventually, mirror, python_command
from scaling_fixtures import count, history, post, scaled, wait_count
from split_rig import series
from up_fixtures import FAILING, FILES, in_api, private_session, wait_available, wait_no_workers

CHAT = python_command(Path(__file__).with_name("chat_function.py"))
OPEN_CALLS = "gateway_invocation_function_invocation_inflight"


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared(files=FILES)


def http(command: str, **variables: str) -> dict[str, object]:
    return {"envProcess": command, "envVars": {"mode": "http", **variables}}


def gated(command: str, gate: str) -> str:
    """The command, started only once that file exists."""
    return f'sh -c "until [ -e {gate} ]; do sleep 0.05; done; exec {command}"'


def test_an_idle_function_stops_and_one_call_brings_back_its_minimum(up: Up) -> None:
    assert up.deploy("nap", **scaled(in_api(), min=2, max=2, idle="1s")).ok
    wait_count(up, "nap", 0, "idle")
    assert status(up, "nap")["condition"] == "idle"
    wait_no_workers(up)
    assert "wait;dur=" in up.call("nap").headers["Server-Timing"]
    assert up.output.count("function nap.openfaas-fn is woken") == 1
    assert count(up, "nap") == (2, "fixed") or history(up, "nap") == [0, 0]
    assert up.delete("nap").ok


def test_an_update_that_fails_at_zero_leaves_the_old_revision_serving(up: Up) -> None:
    assert up.deploy("kept", **in_api(VERSION="1")).ok and up.call("kept").ok and scale(up, "kept", 0).ok
    assert up.update("kept", **http(FAILING)).ok
    assert "no such table" in wait_condition(up, "kept", "update-failed")["problem"]
    assert up.call("kept").json()["version"] == "1"
    assert up.delete("kept").ok


@pytest.mark.parametrize("places", [200, 150])
def test_a_burst_at_zero_shares_one_start_within_the_bound_of_its_queue(up: Up, places: int) -> None:
    name, gate = f"burst{places}", f"open{places}"
    spec = {**http(gated(mirror()["fprocess"], gate)), "labels": {"com.qfaas.max-waiting": str(places)}}
    assert up.deploy(name, **spec).ok and scale(up, name, 0).ok
    with ThreadPoolExecutor(200) as pool:
        try:
            calls = [pool.submit(post, up, f"{name}/echo", b"%d" % number) for number in range(200)]
            eventually(lambda: sum(call.done() for call in calls) == 200 - places, "the refusals")
            eventually(lambda: series(up, OPEN_CALLS)[(f"{name}.openfaas-fn",)] == places, "the rest to wait")
        finally:
            (up.folder / gate).touch()
    answers = [call.result() for call in calls]
    assert sum(answer.text == str(number) for number, answer in enumerate(answers)) == places
    refused = [(it.status_code, "Retry-After" in it.headers) for it in answers if not it.ok]
    assert refused == [(503, True)] * (200 - places)
    assert up.output.count(f"function {name}.openfaas-fn is woken") == 1
    assert up.delete(name).ok


def test_a_call_waits_with_its_body_until_the_function_listens(up: Up) -> None:
    body = random.Random(6).randbytes(5 << 20)
    assert up.deploy("late", **scaled(http(gated(mirror()["fprocess"], "bind")), idle="1s")).ok
    assert scale(up, "late", 0).ok
    with ThreadPoolExecutor(1) as pool:
        try:
            call = pool.submit(post, up, "late", body)
            wait_condition(up, "late", "starting")
            time.sleep(6)
            assert not call.done() and "availableReplicas" not in status(up, "late")
            assert history(up, "late") == [0]
        finally:
            (up.folder / "bind").touch()
    assert call.result().json()["sha256"] == hashlib.sha256(body).hexdigest()
    assert up.delete("late").ok


def test_a_websocket_and_a_stream_are_work_however_quiet(up: Up) -> None:
    assert up.deploy("chat", **scaled(http(CHAT), idle="2s")).ok
    with connect(f"ws://{up.addresses['http']}/function/chat/a", ping_interval=None, proxy=None) as socket:
        socket.recv(DEADLINE)
        assert up.deploy("drip", **scaled(http(mirror()["fprocess"]), idle="2s")).ok
        with (
            private_session() as session,
            session.get(f"{up.url}/function/drip/drip/b", stream=True) as stream,
        ):
            lines = stream.iter_content(None)
            assert next(lines) == b"first\n"
            # It is idle later than they would be.
            assert up.deploy("clock", **scaled({"envProcess": "cat"}, idle="4s")).ok
            wait_count(up, "clock", 0, "idle")
            assert (history(up, "chat"), history(up, "drip")) == ([], [])
        socket.send("still here")
        assert socket.recv(DEADLINE) == "still here"
    for name in "chat", "drip", "clock":
        wait_count(up, name, 0, "idle")
        assert up.delete(name).ok


def test_scaling_down_waits_for_a_websocket_on_the_replica_that_leaves(up: Up) -> None:
    labels = {"type": "capacity", "target": 1, "proportion": 1, "max": 2, "window": "0s"}
    assert up.deploy("room", **scaled(http(CHAT, max_inflight="1", exec_timeout="1s"), **labels)).ok
    url = f"ws://{up.addresses['http']}/function/room"
    with connect(f"{url}/first", ping_interval=None, proxy=None, open_timeout=DEADLINE) as first:
        first.recv(DEADLINE)
        second = connect(f"{url}/second", ping_interval=None, proxy=None, open_timeout=DEADLINE)
        wait_available(up, "room", 2)
    with second:
        second.recv(DEADLINE)
        wait_available(up, "room", 1)
        # Longer than it would linger with no call, and then drain.
        time.sleep(5)
        assert status(up, "room")["scaling"]["spares"] == 1
        second.send("still here")
        assert second.recv(DEADLINE) == "still here"
    eventually(lambda: "spares" not in status(up, "room")["scaling"], "the replica to go")
    assert up.delete("room").ok


def test_no_call_is_lost_in_the_race_with_a_scale_to_zero(up: Up) -> None:
    """Each caller aims at another moment: the decision, the worker's lingering, its drain, its exit."""

    def is_idle(name: str) -> bool:
        with private_session() as session:
            status = session.get(f"{up.url}/system/function/{name}", auth=up.auth, timeout=DEADLINE)
        return status.json()["condition"] == "idle"

    def race(number: int) -> list[str]:
        name = f"racer{number}"
        assert up.deploy(name, **scaled({"envProcess": "cat"}, idle="1ms")).ok
        answers = []
        for _ in range(2):
            eventually(lambda: is_idle(name), "it to be idle")
            time.sleep(number * 0.45)
            answers.append(post(up, name, name.encode()).text)
        return answers

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(race, range(8))) == [[f"racer{number}"] * 2 for number in range(8)]
