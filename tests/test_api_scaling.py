"""Scaling by the API and by alerts, and waking from zero."""

from __future__ import annotations

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from api_fixtures import refusal, scale, status, wait_condition
from harness import DEADLINE, Launcher, Up, eventually
from up_fixtures import (
    FILES,
    held_call,
    in_api,
    private_session,
    steady_calls,
    wait_available,
    wait_no_workers,
)


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared(files=FILES)


def replicas(up: Up, name: str) -> int:
    return int(status(up, name).get("replicas", 0))


def alert(up: Up, *alerts: tuple[str, str]) -> requests.Response:
    listed = [
        {"status": state, "labels": {"alertname": "Busy", "function_name": name}} for name, state in alerts
    ]
    return up.api(
        "POST", "/system/alert", json={"status": "firing", "receiver": "scale-up", "alerts": listed}
    )


def test_scaling_has_no_cap_and_loses_no_call(up: Up) -> None:
    assert up.deploy("many", envProcess="cat").ok
    with steady_calls(up, "many") as answers:
        assert scale(up, "many", 25).status_code == 202
        assert replicas(up, "many") == 25
        wait_available(up, "many", 25)
        for count in (1, 0, 0, 2):
            assert scale(up, "many", count).status_code == 202
            enough = len(answers) + 10
            eventually(lambda enough=enough: len(answers) > enough, "further answers")
    assert up.delete("many").ok
    wait_no_workers(up)


def test_a_burst_at_zero_shares_one_wake_up(up: Up) -> None:
    labels = {"com.openfaas.scale.min": "2"}
    assert up.deploy("sleeper", labels=labels, envProcess="cat").ok
    wait_available(up, "sleeper", 2)
    assert scale(up, "sleeper", 0).status_code == 202
    asleep = status(up, "sleeper")
    assert asleep["condition"] == "idle" and not {"replicas", "availableReplicas"} & asleep.keys()
    wait_no_workers(up)

    def call(number: int) -> str:
        with private_session() as session:
            return session.post(f"{up.url}/function/sleeper", data=str(number), timeout=DEADLINE).text

    with ThreadPoolExecutor(100) as pool:
        assert list(pool.map(call, range(200))) == [str(number) for number in range(200)]
    assert wait_condition(up, "sleeper", "ready")["availableReplicas"] == 2
    assert up.output.count("function sleeper.openfaas-fn is woken") == 1
    assert up.delete("sleeper").ok


def test_an_open_call_outlasts_scaling_to_zero(up: Up) -> None:
    assert up.deploy("server", **in_api()).ok
    old = up.call("server").json()
    with held_call(up, "server") as call:
        assert scale(up, "server", 0).ok
        assert up.call("server").json()["pid"] != old["pid"]
    assert call.result().json() == old
    assert up.delete("server").ok


def test_an_update_keeps_the_scale_within_its_minimum(up: Up) -> None:
    assert up.deploy("kept", envProcess="cat").ok
    for scaled, minimum, expected in ((3, "1", 3), (2, "4", 4), (None, "2", 2), (0, "0", 1)):
        assert scaled is None or scale(up, "kept", scaled).ok
        assert up.update("kept", envProcess="cat", labels={"com.openfaas.scale.min": minimum}).ok
        assert wait_condition(up, "kept", "ready")["availableReplicas"] == expected
    assert up.delete("kept").ok


def test_a_bad_scale_is_named_and_changes_nothing(up: Up) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    assert up.deploy("fixed", **in_api(PORT=port, upstream_url=f"http://127.0.0.1:{port}")).ok
    assert up.deploy("plain", envProcess="cat").ok
    wrong = [("plain", count) for count in (-1, 1.5, "2", None, 2**40, 4_000_000_000)]
    for name, count in (*wrong, ("fixed", 2)):
        response = scale(up, name, count)
        assert refusal(response) == (400, "bad-request") and '"replicas"' in response.text
    response = up.api("POST", "/system/scale-function/plain", json={"serviceName": "fixed", "replicas": 0})
    assert response.status_code == 400 and '"serviceName"' in response.text
    assert refusal(scale(up, "absent", 1)) == (404, "function-not-found")
    assert (replicas(up, "plain"), replicas(up, "fixed")) == (1, 1)
    assert up.delete("plain").ok and up.delete("fixed").ok


def test_alerts_scale_in_steps_and_back(up: Up) -> None:
    labels = {"com.openfaas.scale.min": "2", "com.openfaas.scale.max": "7", "com.openfaas.scale.factor": "30"}
    assert up.deploy("busy", namespace="shop", envProcess="cat", labels=labels).ok
    assert up.deploy("usual", envProcess="cat").ok
    assert up.deploy("off", envProcess="cat", labels={"com.openfaas.scale.factor": "0"}).ok
    names = ("absent", "busy.shop", "usual.openfaas-fn", "off")
    for state, expected in (("firing", [5, 2, 1]), ("firing", [7, 3, 1]), ("resolved", [2, 1, 1])):
        response = alert(up, *((name, state) for name in names))
        assert (response.status_code, response.text) == (200, "")
        assert [replicas(up, name) for name in names[1:]] == expected
    response = alert(up, ("usual", "firing"), ("No Name", "firing"))
    assert response.status_code == 400 and '"alerts[1].labels.function_name"' in response.text
    assert replicas(up, "usual") == 1 and up.call("off").ok
    assert all(up.delete(name).ok for name in names[1:])


def test_scales_and_wake_ups_survive_kill_9(launch: Launcher) -> None:
    stack = {name: {"fprocess": "cat"} for name in ("three", "asleep", "woken")}
    up = launch(stack)
    assert scale(up, "woken", 0).ok and up.call("woken").ok
    assert scale(up, "three", 3).ok and scale(up, "asleep", 0).ok
    up.stop(signal.SIGKILL)

    up = launch(stack)
    found = {name: status.get("availableReplicas") for name, status in up.functions().items()}
    assert found == {"three": 3, "asleep": None, "woken": 1}
    assert up.call("asleep", "POST", data="awake").text == "awake"
