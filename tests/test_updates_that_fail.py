"""However an update fails, the revision before it serves on, under its own labels."""

from __future__ import annotations

import os
import signal

from api_fixtures import scale, wait_condition
from harness import Launcher, eventually, python_command
from scaling_fixtures import post, scaled, wait_count
from traffic_rig import waiting
from up_fixtures import FAILING, FILES, in_api, wait_available

BROKEN = {"envProcess": FAILING, "envVars": {"mode": "http"}}
LISTENS_THEN_DIES = """
    import os, socket, sys

    listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
    while not listener.accept()[0].recv(1):
        pass
    sys.exit("no module named shop")
"""


def test_while_the_old_revision_is_waking(launch: Launcher) -> None:
    up = launch(files={**FILES, "open": ""})
    assert up.deploy("f", **in_api(VERSION="1", GATE="open")).ok and up.call("f").ok
    (up.folder / "open").unlink()
    assert scale(up, "f", 0).ok
    call = waiting(up, "f", "meanwhile")
    assert up.update("f", **BROKEN).ok
    wait_condition(up, "f", "update-failed")
    (up.folder / "open").touch()
    assert call.outcome().json()["version"] == "1"


def test_after_it_has_bound_its_port(launch: Launcher) -> None:
    up = launch(files={**FILES, "dies.py": LISTENS_THEN_DIES})
    assert up.deploy("f", **in_api(VERSION="1")).ok and up.call("f").ok
    assert up.update("f", envProcess=python_command("dies.py"), envVars={"mode": "http"}).ok
    wait_condition(up, "f", "ready")
    assert not post(up, "f", b"x").ok
    assert "no module named shop" in wait_condition(up, "f", "update-failed")["problem"]
    assert [post(up, "f", b"x").json()["version"] for _ in range(20)] == ["1"] * 20


def test_a_sound_revision_that_was_killed_takes_over_after_all(launch: Launcher) -> None:
    up = launch(files=FILES)
    assert up.deploy("f", **in_api(VERSION="1")).ok and up.call("f").ok
    assert up.update("f", **in_api(VERSION="2")).ok
    [answer] = eventually(lambda: [it for it in [up.call("f").json()] if it["version"] == "2"], "the update")
    os.kill(answer["pid"], signal.SIGKILL)
    eventually(lambda: "failed, and starts again" in up.output, "the crash")
    wait_condition(up, "f", "ready")
    assert up.call("f").json()["version"] == "2"


def test_its_labels_do_not_apply_and_a_sleep_does_not_hide_it(launch: Launcher) -> None:
    up = launch(files=FILES)
    assert up.deploy("f", **scaled(in_api(VERSION="1"), idle="1s")).ok and up.call("f").ok
    limit = {"com.qfaas.rate-limit": "1", "com.qfaas.rate-period": "1h"}
    assert up.update("f", **BROKEN, labels=limit).ok
    wait_condition(up, "f", "update-failed")
    wait_count(up, "f", 0, "idle")
    assert "no such table" in up.functions()["f"]["problem"]
    assert [up.call("f").json()["version"] for _ in range(3)] == ["1"] * 3
    assert up.functions()["f"]["condition"] == "update-failed"


def test_a_handler_that_is_stopped_again_and_again_is_replaced_at_once(launch: Launcher) -> None:
    up = launch(files=FILES)
    assert up.deploy("f", **in_api()).ok
    for stops in range(1, 9):
        os.kill(up.call("f").json()["handler"], signal.SIGTERM)
        eventually(lambda stops=stops: up.output.count("is replaced: it was told") >= stops, "the stop")
        wait_available(up, "f")
    assert "failed, and starts again" not in up.output and "problem" not in up.functions()["f"]


def test_a_mistyped_label_is_pointed_out(launch: Launcher) -> None:
    misplaced = {"labels": {"com.qfaas.ratelimit": "5"}, "annotations": {"com.openfaas.scale.max": "5"}}
    answer = launch().deploy("f", envProcess="cat", **misplaced)
    assert answer.status_code == 202
    assert 'did you mean "com.qfaas.rate-limit"' in answer.text and 'move it to "labels"' in answer.text
