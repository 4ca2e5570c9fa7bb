"""The count of replicas follows the load, under `qfaas up`."""

from __future__ import annotations

import os
import signal
import sqlite3
from contextlib import closing

import pytest

from api_fixtures import refusal, scale, status
from harness import Launcher, Up, eventually
from scaling_fixtures import count, held_calls, history, paced_calls, scaled, wait_count
from split_rig import series
from up_fixtures import FILES, in_api, wait_available

CAT = {"envProcess": "cat"}


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared(files=FILES)


def test_a_range_alone_grows_with_the_rate_and_no_label_stays_at_one(up: Up) -> None:
    assert up.deploy("ranged", **scaled(CAT, max=3, window="1s")).ok and up.deploy("bare", **CAT).ok
    assert count(up, "ranged") == (1, "minimum")
    with paced_calls(up, "bare", 20), paced_calls(up, "ranged", 20):
        wait_count(up, "ranged", 3, "maximum")
        wait_available(up, "ranged", 3)
        scaling = status(up, "ranged")["scaling"]
        assert (scaling["type"], scaling["target"]) == ("rps", 5) and scaling["load"] > 0
        assert count(up, "bare") == (1, "fixed")
    wait_count(up, "ranged", 1, "minimum")
    assert history(up, "bare") == []

    name = ("ranged.openfaas-fn",)
    gauges = [series(up, f"gateway_service_{gauge}")[name] for gauge in ("min", "max", "target")]
    assert gauges == [1, 3, 5]
    assert series(up, "gateway_service_target_load") == {(*name, "rps"): 5}
    assert up.delete("ranged").ok and up.delete("bare").ok
    eventually(lambda: not series(up, "gateway_service_min"), "the series to go")


def test_open_calls_set_the_count_above_a_floor_and_through_an_update(up: Up) -> None:
    labels = {"type": "capacity", "target": 2, "proportion": 1, "window": "0s"}
    assert up.deploy("held", **scaled(in_api(), **labels)).ok
    with held_calls(up, "held", 6, "six") as calls:
        wait_count(up, "held", 3, "load")
        eventually(lambda: status(up, "held")["scaling"]["load"] == 6, "the mean to settle")
        assert scale(up, "held", 2).ok and count(up, "held") == (3, "load")
        assert up.update("held", **scaled(in_api(VERSION="2"), **labels)).ok
        assert count(up, "held") == (3, "load")
        alert = {"alerts": [{"status": "firing", "labels": {"function_name": "held"}}]}
        assert up.api("POST", "/system/alert", json=alert).ok and count(up, "held") == (3, "load")
    assert {call.result().status_code for call in calls} == {200}
    wait_count(up, "held", 2, "manual")
    assert up.delete("held").ok


def test_calls_that_find_no_place_each_get_a_replica(up: Up) -> None:
    assert up.deploy("narrow", **scaled(in_api(max_inflight="1"), type="rps", max=4)).ok
    with held_calls(up, "narrow", 4, "four") as calls:
        wait_count(up, "narrow", 4, "max-inflight")
        wait_available(up, "narrow", 4)
    assert {call.result().status_code for call in calls} == {200}
    wait_count(up, "narrow", 4, "window")
    assert up.delete("narrow").ok


def test_cpu_of_short_lived_children_counts_and_shows_in_the_metrics(up: Up) -> None:
    burn = {"envProcess": "sh -c 'i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done'"}
    assert up.deploy("hot", **scaled(burn, type="cpu", target=5, max=2)).ok
    assert up.deploy("cool", **scaled(CAT, type="cpu", target=900, max=2)).ok
    with paced_calls(up, "hot", 3), paced_calls(up, "cool", 3):
        wait_count(up, "hot", 2, "maximum")
    assert count(up, "cool") == (1, "minimum")
    hot, cool = (("hot.openfaas-fn", "openfaas-fn"), ("cool.openfaas-fn", "openfaas-fn"))
    cpu = series(up, "pod_cpu_usage_seconds_total")
    assert cpu[hot] > 0 and cool in cpu and series(up, "pod_memory_working_set_bytes")[hot] > 1 << 20
    assert scale(up, "hot", 0).ok
    eventually(lambda: series(up, "pod_memory_working_set_bytes")[hot] == 0, "its workers to exit")
    assert series(up, "pod_cpu_usage_seconds_total")[hot] >= cpu[hot]
    assert up.delete("hot").ok and up.delete("cool").ok


def test_a_spare_serves_while_no_worker_can_start(up: Up) -> None:
    gate = up.folder / "may-start"
    gate.touch()
    assert up.deploy("ahead", **scaled(in_api(GATE=gate.name), spares=1)).ok
    eventually(lambda: status(up, "ahead")["scaling"].get("spares") == 1, "the spare")
    assert status(up, "ahead")["availableReplicas"] == 1
    assert series(up, "gateway_service_spare_count")[("ahead.openfaas-fn",)] == 1
    first = up.call("ahead").json()
    gate.unlink()
    os.kill(first["pid"], signal.SIGKILL)
    eventually(lambda: "spares" not in status(up, "ahead")["scaling"], "the spare to take over")
    assert up.call("ahead").json()["pid"] != first["pid"]

    gate.touch()
    eventually(lambda: status(up, "ahead")["scaling"].get("spares") == 1, "a new spare")
    gate.unlink()
    assert scale(up, "ahead", 2).ok and status(up, "ahead")["availableReplicas"] == 2
    assert up.delete("ahead").ok


def test_a_bad_label_is_named_and_deploys_nothing(up: Up) -> None:
    wrong = {
        "type": "latency",
        "target": "0",
        "proportion": "90%",
        "window": "soon",
        "idle": "0",
        "spares": "-1",
    }
    for key, value in {**wrong, "zero": "yes"}.items():
        spec = scaled(CAT, **{key: value})
        response = up.deploy("wrong", **spec)
        assert refusal(response) == (400, "bad-request") and next(iter(spec["labels"])) in response.text
    assert "wrong" not in up.functions()


def test_only_a_count_by_hand_is_written_to_disk(launch: Launcher) -> None:
    up = launch({"echo": scaled({"fprocess": "cat"}, target=1, max=2, window="0s", idle="1s")})

    def stored() -> list[str]:
        with closing(sqlite3.connect(up.data_dir / "qfaas.db")) as database:
            return list(database.iterdump())

    before = stored()
    wait_count(up, "echo", 0, "idle")
    with paced_calls(up, "echo", 10):
        wait_count(up, "echo", 2, "maximum")
    assert stored() == before
    assert scale(up, "echo", 2).ok and stored() != before
