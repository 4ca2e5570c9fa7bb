"""A failing replica leaves the rotation and comes back, and no caller can bring that about."""

from __future__ import annotations

import os
import signal

from harness import Launcher, Up, eventually
from traffic_rig import MIN, THREADS, Call, held, metric, nap, ran, releasing

EJECTIONS = "qfaas_replica_ejections_total"


def ejected(up: Up) -> float:
    return metric(up, "qfaas_replicas_ejected", "f")


def test_a_replica_that_fails_what_others_answer_is_ejected_and_comes_back(launch: Launcher) -> None:
    up = launch({"f": nap({MIN: "3"})}, env=THREADS)
    first = up.call("f").json()["pid"]
    broken = up.folder / f"broken.{first}"
    broken.touch()
    statuses = [up.call("f").status_code for _ in range(150)]
    assert metric(up, EJECTIONS, "f", "failing") >= 1
    assert 3 <= statuses.count(500) < 75
    assert "is out of rotation: its calls fail" in up.output
    broken.unlink()
    eventually(lambda: up.call("f").json()["pid"] == first, "the mended replica to get calls")
    assert ejected(up) == 0


def test_bad_input_ejects_nobody(launch: Launcher) -> None:
    up = launch({"f": nap({MIN: "3"}, max_inflight="1")}, env=THREADS)
    for trick, calls, status in [("bad", 100, 500), ("run", 50, 200), ("bad", 3, 500), ("run", 50, 200)]:
        assert {up.call(f"f/{trick}/x").status_code for _ in range(calls)} == {status}
    assert {up.call("f/bad/x").status_code for _ in range(30)} == {500}
    with releasing(up):
        calls = [held(up, "f", name) for name in "abc"]
    assert len({call.outcome().json()["pid"] for call in calls}) == 3
    assert "out of rotation" not in up.output


def test_calls_go_around_replicas_that_stopped_listening_but_never_around_all(launch: Launcher) -> None:
    up = launch({"f": nap({MIN: "2"})})
    deaf = up.call("f/deafen/a").json()["pid"]
    answers = [Call(up, f"f/run/{number}", bytes(50_000)).outcome().json() for number in range(10)]
    assert {(answer["pid"] != deaf, answer["bytes"]) for answer in answers} == {(True, 50_000)}
    assert ran(up) == ["a", *map(str, range(10))]
    assert metric(up, EJECTIONS, "f", "unreachable") >= 1
    up.call("f/deafen/b").raise_for_status()
    assert {Call(up, "f").outcome().error for _ in range(3)} == {(500, "unreachable")}


def test_a_frozen_replica_stays_out_until_it_answers_a_probe(launch: Launcher) -> None:
    up = launch({"f": nap({MIN: "2"}, exec_timeout="2s")}, env={"QFAAS_THREADS": "1"})
    first = up.call("f").json()
    os.kill(first["handler"], signal.SIGSTOP)
    try:
        assert up.call("f").status_code in (502, 504)
        eventually(lambda: ejected(up) == 1, "the ejection")
        assert first["pid"] not in {up.call("f/nap/x").json()["pid"] for _ in range(15)}
        assert (ejected(up), metric(up, EJECTIONS, "f", "unreachable")) == (1, 1)
    finally:
        os.kill(first["handler"], signal.SIGCONT)
    eventually(lambda: up.call("f").json()["pid"] == first["pid"], "the thawed replica to get calls")
