"""Deploying, updating and deleting through the API, and what the data folder remembers."""

from __future__ import annotations

import signal
import socket
import sqlite3
import stat
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from harness import Launcher, eventually
from up_fixtures import (
    FAILING,
    FILES,
    held_call,
    in_api,
    in_stack,
    problem,
    steady_calls,
    wait_available,
    wait_no_workers,
)


def mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def test_deploy_list_and_delete(launch: Launcher) -> None:
    up = launch()
    assert up.functions() == {}
    spec = {"envProcess": "cat", "labels": {"com.openfaas.scale.min": "2"}, "limits": {"memory": "5Mi"}}
    assert up.deploy("echo", **spec, constraints=None, annotations=None).status_code == 202
    assert up.call("echo", "POST", data="at once").text == "at once"
    wait_available(up, "echo", 2)
    status = up.functions()["echo"]
    assert (status["namespace"], status["replicas"], status["limits"]) == ("openfaas-fn", 2, spec["limits"])
    assert status["labels"] == {"com.openfaas.scale.min": "2", "faas_function": "echo"}

    assert not up.deploy("echo", envProcess="rev").ok
    assert up.delete("echo").status_code == 202
    assert up.functions() == {}
    for response in (up.call("echo"), up.delete("echo"), up.update("echo", envProcess="cat")):
        assert response.status_code == 404
    wait_no_workers(up)


def test_namespaces_keep_functions_apart(launch: Launcher) -> None:
    up = launch({"who": {"fprocess": "echo default"}})
    assert up.deploy("who", namespace="shop", envProcess="echo shop").status_code == 202
    assert (up.call("who").text, up.call("who.shop").text) == ("default\n", "shop\n")
    assert [status["envProcess"] for status in up.api("GET", params={"namespace": "shop"}).json()] == [
        "echo shop"
    ]


def test_the_api_needs_the_password(launch: Launcher) -> None:
    up = launch({"echo": {"fprocess": "cat"}})
    body = {"service": "other", "envProcess": "cat", "functionName": "echo"}
    for method in ("GET", "POST", "PUT", "DELETE"):
        for auth in (None, ("admin", "wrong"), ("root", up.auth[1])):
            assert up.api(method, json=body, auth=auth).status_code == 401
    assert list(up.functions()) == ["echo"]


def test_a_wrong_deployment_is_refused_and_changes_nothing(launch: Launcher) -> None:
    up = launch({"echo": {"fprocess": "cat"}})
    before = up.functions()
    wrong: dict[str, dict[str, Any]] = {
        "nothing to run": {},
        "namespace": {"envProcess": "cat", "namespace": "../x"},
        "upstream_url": {"envProcess": "cat", "envVars": {"mode": "http", "upstream_url": "127.0.0.1:5000"}},
        "exec_timeout": {"envProcess": "cat", "envVars": {"exec_timeout": "soon"}},
        "com.openfaas.scale.min": {"envProcess": "cat", "labels": {"com.openfaas.scale.min": "-1"}},
    }
    for expected, spec in wrong.items():
        for response in (up.deploy("other", **spec), up.update("echo", **spec)):
            assert response.status_code == 400 and expected in response.text
    assert up.deploy("Not_A_Name", envProcess="cat").status_code == 400
    assert up.functions() == before


def test_updates_lose_no_call(launch: Launcher) -> None:
    up = launch({"server": in_stack(VERSION="1")}, files=FILES)
    with steady_calls(up, "server") as answers:
        assert up.update("server", **in_api(VERSION="2", GATE="open")).status_code == 202
        eventually((up.folder / "open.waiting").exists, "the new revision to begin")
        assert up.call("server").json()["version"] == "1"
        (up.folder / "open").touch()
        eventually(lambda: answers[-1].json()["version"] == "2", "the new revision to serve")

        assert up.update("server", envProcess=FAILING, envVars={"mode": "http"}).status_code == 202
        assert "status 3" in problem(up, "server")
        assert up.call("server").json()["version"] == "2"

        assert up.update("server", **in_api(VERSION="3")).status_code == 202
        eventually(lambda: answers[-1].json()["version"] == "3", "the repaired revision to serve")
        eventually(lambda: len(up.processes()) == 3, "the earlier workers to end")
    assert "problem" not in up.functions()["server"]


def test_a_function_with_a_fixed_port_is_replaced_in_turn(launch: Launcher) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    fixed = {"PORT": port, "upstream_url": f"http://127.0.0.1:{port}"}
    up = launch({"server": in_stack(VERSION="1", **fixed)}, files=FILES)
    assert up.update("server", **in_api(VERSION="2", **fixed)).status_code == 202
    assert up.call("server").json()["version"] == "2"
    assert "failed" not in up.output


@pytest.mark.parametrize("change", ["update", "delete"])
def test_an_open_call_outlasts_a_change(launch: Launcher, change: str) -> None:
    up = launch({"server": in_stack(VERSION="1")}, files=FILES)
    old = up.call("server").json()
    with held_call(up, "server") as call:
        if change == "delete":
            assert up.delete("server").status_code == 202
            assert up.call("server").status_code == 404
            assert up.deploy("server", **in_api(VERSION="2")).status_code == 202
        else:
            assert up.update("server", **in_api(VERSION="2")).status_code == 202
        eventually(lambda: up.call("server").json()["version"] == "2", "the new revision to serve")
    assert call.result().json() == old
    eventually(lambda: not {old["pid"], old["handler"]} & up.processes().keys(), "the old worker to end")


def test_what_was_accepted_survives_kill_9(launch: Launcher) -> None:
    up = launch()
    secrets = (up.auth, up.ca_file.read_text())
    for name in ("kept", "updated", "deleted"):
        assert up.deploy(name, envProcess=f"echo {name}").status_code == 202
    created = up.functions()["updated"]["createdAt"]
    assert up.delete("deleted").status_code == 202
    assert up.update("updated", envProcess="echo new").status_code == 202
    up.stop(signal.SIGKILL)

    up = launch()
    assert {name: up.call(name).text for name in up.functions()} == {"kept": "kept\n", "updated": "new\n"}
    assert up.functions()["updated"]["createdAt"] == created
    assert (up.auth, up.ca_file.read_text()) == secrets


def test_a_stack_file_replaces_only_what_came_from_a_stack_file(launch: Launcher) -> None:
    up = launch({name: {"fprocess": "echo old"} for name in ("kept", "edited", "removed")})
    assert up.deploy("deployed", envProcess="echo api").status_code == 202
    kept = up.functions()["kept"]
    up.stop()
    for stack in ({"kept": {"fprocess": "echo old"}, "edited": {"fprocess": "echo new"}}, None):
        up = launch(stack)
        assert up.functions()["kept"] == kept
        answers = {name: up.call(name).text.strip() for name in up.functions()}
        assert answers == {"kept": "old", "edited": "new", "deployed": "api"}
        up.stop()


def test_the_data_folder_is_private_and_keeps_a_chosen_password(launch: Launcher) -> None:
    up = launch(files={"data/basic-auth-password": "chosen\n"})
    assert up.auth == ("admin", "chosen") and up.api("GET").ok
    assert mode(up.data_dir) == 0o700
    assert {mode(up.data_dir / name) for name in ("ca-key.pem", "basic-auth-user", "qfaas.db")} == {0o600}


def test_a_data_folder_that_has_run_images_is_known_after_losing_its_mode(launch: Launcher) -> None:
    restored = launch.folder / "data"
    (restored / "containers").mkdir(parents=True)
    restored.chmod(0o755)
    assert launch().api("GET").ok and mode(restored) == 0o700


def test_a_shared_folder_is_not_taken_for_the_data_folder(launch: Launcher) -> None:
    shared = launch.folder / "data"
    shared.mkdir()
    shared.chmod(0o755)
    up = launch(files={"data/notes.txt": "mine"}, wait=False)
    assert up.wait_exit() == 1 and "chmod 700" in up.output
    assert mode(shared) == 0o755 and [path.name for path in shared.iterdir()] == ["notes.txt"]


def test_one_data_folder_serves_one_process(launch: Launcher) -> None:
    first = launch({"echo": {"fprocess": "cat"}})
    second = launch({"other": {"fprocess": "cat"}}, wait=False)
    assert second.wait_exit() == 1
    assert f"(process {first.process.pid})" in second.output and "--data-dir" in second.output
    assert list(first.functions()) == ["echo"] and first.call("echo").ok


def test_a_newer_or_damaged_database_is_refused_and_left_alone(launch: Launcher) -> None:
    up = launch()
    up.stop()
    database = up.data_dir / "qfaas.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    for content, expected in ((database.read_bytes(), "newer qfaas"), (b"junk" * 999, "not a database")):
        database.write_bytes(content)
        up = launch(wait=False)
        assert up.wait_exit() == 1
        assert expected in up.output and str(database) in up.output
        assert database.read_bytes() == content
