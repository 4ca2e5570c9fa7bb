"""The watchdog's features in a worker, behind a gateway."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEADLINE, Launcher, Up, eventually, mirror
from watchdog_rig import FREE_PORTS, sh


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    functions = {
        "mirror": mirror(exec_timeout="90", http_buffer_req_body="true", QFAAS_MAX_BUFFER_BYTES="10"),
        "site": {"environment": {"mode": "static", "static_path": "public"}},
        "serial": {"fprocess": "cat", "environment": {"mode": "serializing"}},
        "classic": {"fprocess": sh("echo out; echo err >&2"), "environment": {"mode": "classic"}},
        "watched": {"fprocess": sh("echo run >> runs; cat runs"), "environment": FREE_PORTS},
        "maze": {"fprocess": "cat", "environment": {"exec_timeout": "90s", "write_timeout": "10s"}},
    }
    environment = {"TMPDIR": str(launch_shared.folder)}
    return launch_shared(functions, files={"public/docs/index.html": "docs"}, env=environment)


def test_every_mode_runs(up: Up) -> None:
    assert up.call("serial", "POST", data=iter([b"a", b"b"])).headers["Content-Length"] == "2"
    assert up.call("classic").text == "out\nerr\n"
    assert up.call("site/docs", allow_redirects=True).text == "docs"
    assert up.call("site/docs/", "HEAD").headers["Content-Length"] == "4"


def test_a_buffered_body_has_its_length_after_the_quic_hop(up: Up) -> None:
    assert ["content-length", "3"] in up.call("mirror", "POST", data=iter([b"a", b"bc"])).json()["headers"]
    assert up.call("mirror", "POST", data=iter([b"a" * 11])).status_code == 413


def test_outside_callers_may_shorten_a_call_with_x_timeout_alone(up: Up) -> None:
    for headers, left in [
        ({}, "90000"),
        ({"X-Timeout": "1m"}, "60000"),
        ({"X-Qfaas-Deadline": "1"}, "90000"),
    ]:
        assert ["x-qfaas-deadline", left] in up.call("mirror", headers=headers).json()["headers"]
    response = up.call("mirror/hold/a", headers={"X-Timeout": "100ms"})
    assert (response.status_code, response.headers["X-Qfaas-Error"]) == (504, "deadline-exceeded")


def test_probes_are_answered_through_the_gateway_without_a_lock_file(up: Up) -> None:
    assert (up.call("mirror/_/health").text, up.call("mirror/_/ready").text) == ("OK", "")
    assert not list(up.folder.rglob(".lock"))


def test_a_workers_plain_ports_run_no_call(up: Up) -> None:
    up.wait_output("Metrics listening on port")
    ports = re.findall(r"istening on port: (\d+)", up.output)
    assert len(ports) == 2, "only the function that asked for them has any"
    for port in ports:
        url = f"http://127.0.0.1:{port}"
        assert up.session.get(f"{url}/_/health", timeout=DEADLINE).text == "OK"
        assert up.session.post(f"{url}/", timeout=DEADLINE).status_code == 404
    assert up.call("watched").text == "run\n"
    counted = 'http_requests_total{code="200",method="get"} 1'
    eventually(lambda: counted in up.session.get(f"{url}/metrics", timeout=DEADLINE).text, "the count")


def test_conflicting_limits_are_reported_at_deploy(up: Up) -> None:
    assert re.search(r"stack.yml:\d+.*write_timeout: 10s has no effect.*exec_timeout \(90s\)", up.output)
    response = up.deploy("late", envProcess="cat", envVars={"read_timeout": "5m"})
    assert (response.status_code, "Set exec_timeout" in response.text) == (202, True)
    up.wait_output("read_timeout: 300s has no effect")
    assert up.update("late", envProcess="cat", envVars={"exec_timeout": "5m"}).text == ""


def test_a_long_grace_keeps_a_busy_worker_and_no_idle_one(launch: Launcher) -> None:
    up = launch({name: mirror(write_timeout="10m") for name in ("idle", "busy")})
    idle, busy = (up.call(name).json()["pid"] for name in ("idle", "busy"))
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(up.call, "busy/hold/a")
        eventually((up.folder / f"a.{busy}.arrived").exists, "the call to arrive")
        assert up.delete("busy").ok and up.delete("idle").ok
        eventually(lambda: idle not in up.processes(), "the idle worker to exit")
        (up.folder / "a.go").touch()
        assert ["x-qfaas-deadline", "600000"] in held.result().json()["headers"]
    eventually(lambda: busy not in up.processes(), "the busy worker to exit")


def test_calls_wait_for_ready_path(up: Up) -> None:
    script = sh("echo $Http_Path >> asked; test -e loaded && echo served")
    up.deploy("slow", envProcess=script, envVars={"ready_path": "/ready"}).raise_for_status()
    up.wait_output("waiting for ready_path /ready")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(up.call, "slow/call")
        assert not up.functions()["slow"].get("availableReplicas")
        (asked,) = up.folder.rglob("asked")
        asked.with_name("loaded").touch()
        assert waiting.result().text == "served\n"
