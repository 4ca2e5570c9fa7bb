"""The `com.openfaas.ready.http.*` and `com.openfaas.health.http.*` annotations."""

from __future__ import annotations

import os
import signal
import time

from harness import Launcher, Up, eventually
from traffic_rig import MIN, held, nap, nap_spec, releasing, runs, waiting
from up_fixtures import problem, steady_calls, wait_available


def probe(kind: str, **fields: str) -> dict[str, str]:
    """It fails for all while the file `KIND.fails` exists, and for one process while `KIND.PID` does."""
    fields = {"path": f"/probe/{kind}", "periodSeconds": "50ms", "timeoutSeconds": "30", **fields}
    return {f"com.openfaas.{kind}.http.{name}": value for name, value in fields.items()}


def asked(up: Up, kind: str) -> int:
    file = up.folder / f"{kind}.asked"
    return len(file.read_text().split()) if file.exists() else 0


def test_an_unready_replica_finishes_its_calls_gets_no_more_and_comes_back(launch: Launcher) -> None:
    with releasing(launch({"f": {**nap({MIN: "2"}, max_inflight="1"), "annotations": probe("ready")}})) as up:
        call = held(up, "f", "open")
        ((_, first),) = runs(up)
        (up.folder / f"ready.{first}").touch()
        wait_available(up, "f", 1)
    assert call.outcome().json()["pid"] == first
    assert first not in {up.call("f").json()["pid"] for _ in range(5)}
    up.wait_output("readiness probe of /probe/ready reached failureThreshold=3: it answers 503")

    (up.folder / "ready.fails").touch()
    eventually(lambda: not up.functions()["f"].get("availableReplicas"), "both to be unready")
    call = waiting(up, "f", "meanwhile")
    for name in ("ready.fails", f"ready.{first}"):
        (up.folder / name).unlink()
    assert call.outcome().status == 200
    wait_available(up, "f", 2)
    assert up.call("f").json()["pid"] == first


def test_an_update_takes_over_only_once_its_probe_has_passed_often_enough(launch: Launcher) -> None:
    up = launch()
    up.deploy("f", **nap_spec(VERSION="1")).raise_for_status()
    (up.folder / "ready.fails").touch()
    with steady_calls(up, "f", callers=1) as answers:
        annotations = probe("ready", successThreshold="10")
        up.update("f", **nap_spec(VERSION="2"), annotations=annotations).raise_for_status()
        failed = eventually(lambda: asked(up, "ready") >= 3 and asked(up, "ready"), "probes")
        assert (up.functions()["f"]["condition"], answers[-1].json()["version"]) == ("updating", "1")
        (up.folder / "ready.fails").unlink()
        eventually(lambda: answers[-1].json()["version"] == "2", "the new revision")
        assert asked(up, "ready") >= failed + 9


def test_an_update_that_never_passes_its_probe_leaves_the_old_revision_serving(launch: Launcher) -> None:
    up = launch()
    up.deploy("f", **nap_spec(VERSION="1")).raise_for_status()
    wait_available(up, "f")
    (up.folder / "ready.fails").touch()
    never_ready = nap_spec({"com.qfaas.start-timeout": "1s"}, VERSION="2")
    up.update("f", **never_ready, annotations=probe("ready")).raise_for_status()
    assert "pass its readiness probe within 1s" in problem(up, "f")
    eventually(lambda: "/probe/ready: it answers 503" in problem(up, "f"), "the probe's answer in the status")
    assert (up.functions()["f"]["condition"], up.call("f").json()["version"]) == ("update-failed", "1")


def test_a_replica_that_fails_its_liveness_probe_is_replaced_and_loses_no_call(launch: Launcher) -> None:
    annotations = {**probe("health"), "com.openfaas.ready.http.path": "/_/ready"}
    with releasing(launch({"f": {**nap(), "annotations": annotations}})) as up:
        call = held(up, "f", "open")
        ((_, first),) = runs(up)
        (up.folder / f"health.{first}").touch()
        eventually(lambda: up.call("f").json()["pid"] != first, "its replacement")
    assert call.outcome().json()["pid"] == first
    eventually(lambda: first not in up.processes(), "it to exit")
    up.wait_output("liveness probe of /probe/health reached failureThreshold=3")


def test_a_function_that_is_never_alive_says_so(launch: Launcher) -> None:
    with releasing(launch()) as up:
        annotations = probe("health", path="/hold/probe", timeoutSeconds="100ms", failureThreshold="2")
        up.deploy("f", **nap_spec(), annotations=annotations).raise_for_status()
        assert "failureThreshold=2: no answer within timeoutSeconds (100ms)" in problem(up, "f")


def test_the_handlers_path_asks_ready_path_after_the_initial_delay(launch: Launcher) -> None:
    up = launch()
    annotations = probe("ready", path="/_/ready", initialDelaySeconds="1")
    deployed = time.monotonic()
    up.deploy("f", **nap_spec(ready_path="/probe/own"), annotations=annotations).raise_for_status()
    assert up.call("f").ok and time.monotonic() - deployed >= 1
    (up.folder / "own.fails").touch()
    eventually(lambda: not up.functions()["f"].get("availableReplicas"), "it to be unready")


def test_a_wrong_annotation_is_refused_at_deploy(launch: Launcher) -> None:
    refused = launch().deploy("f", **nap_spec(), annotations=probe("ready", periodSeconds="often"))
    assert (refused.status_code, "com.openfaas.ready.http.periodSeconds" in refused.text) == (400, True)


def test_a_frozen_handler_is_replaced(launch: Launcher) -> None:
    up = launch({"f": {**nap(), "annotations": probe("health", timeoutSeconds="5")}})
    first = up.call("f").json()["pid"]
    os.kill(os.getsid(first), signal.SIGSTOP)
    up.wait_output("gave no sign of life")
    eventually(lambda: (answer := up.call("f")).ok and answer.json()["pid"] != first, "another worker")
