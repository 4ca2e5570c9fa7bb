"""On a real small file system: a full disk refuses calls, damages nothing, and still drains."""

from __future__ import annotations

import contextlib
import hashlib
import os
import signal
import sqlite3
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from async_fixtures import QUICK, Inbox, backlog, job, post, release, runs, submit, wait_status
from harness import Launcher, Up, eventually, unavailable
from nats_server import NatsServer

MIB = 1 << 20
FUNCTIONS = {"job": job()}


@pytest.fixture
def disk(tmp_path: Path) -> Iterator[Path]:
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m,mode=0700", "qfaas-test", str(folder)]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        unavailable("mounting a small file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", str(folder)], check=True)


def fill_queue(up: Up, inbox: Inbox, size: int) -> dict[str, bytes]:
    """Sends calls that can't finish yet, until one is refused. Returns the others' bodies by id."""
    accepted = {}
    for _ in range(1000):
        body = os.urandom(size)
        answer = post(up, "job/hold/full", data=body, headers={"X-Callback-Url": inbox.url})
        if answer.status_code != 202:
            assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (503, "queue-full"), answer.text
            assert "is full" in answer.text
            return accepted
        accepted[answer.headers["X-Qfaas-Async-Id"]] = body
    pytest.fail("no call was refused")


def fill_disk(file: Path) -> None:
    with file.open("ab", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        for _ in range(64 * MIB // 4096):
            filler.write(bytes(4096))


def assert_drains(up: Up, inbox: Inbox, accepted: dict[str, bytes]) -> None:
    release(up, "full")
    eventually(lambda: len(inbox.callbacks) >= len(accepted), "every callback")
    assert {found.headers["x-qfaas-async-id"]: found.body for found in inbox.callbacks} == accepted
    seen = {run["headers"]["x-qfaas-async-id"]: run["sha256"] for run in runs(up, *accepted)}
    assert seen == {call: hashlib.sha256(body).hexdigest() for call, body in accepted.items()}
    eventually(lambda: backlog(up, "job") == (0, 0, 0), "an empty queue")


def assert_sound(data: Path) -> None:
    with contextlib.closing(sqlite3.connect(data / "qfaas.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("size", [MIB // 4, 4 * MIB])
def test_calls_fill_the_disk(disk: Path, launch: Launcher, inbox: Inbox, size: int) -> None:
    up = launch(FUNCTIONS, env={**QUICK, "QFAAS_DATA_DIR": str(disk), "max_inflight": "2"})
    accepted = fill_queue(up, inbox, size)
    assert len(accepted) * size >= 12 * MIB
    assert up.call("job", "POST", data=b"synchronous").content == b"synchronous"
    assert up.deploy("late", envProcess="cat").status_code == 202
    assert_drains(up, inbox, accepted)
    eventually(lambda: post(up, "job", data=bytes(size)).status_code == 202, "room for a call")
    assert up.stop() == 0
    assert_sound(disk)


@pytest.mark.parametrize("restart", [False, True])
def test_another_program_fills_the_disk(disk: Path, launch: Launcher, inbox: Inbox, restart: bool) -> None:
    env = {**QUICK, "QFAAS_DATA_DIR": str(disk), "max_inflight": "2"}
    up = launch(FUNCTIONS, env=env)
    bodies = [os.urandom(50_000) for _ in range(40)]
    accepted = {submit(up, "job/hold/full", inbox.url, data=body): body for body in bodies}
    if restart:
        up.stop(signal.SIGKILL)
    fill_disk(disk / "filler")
    if restart:
        up = launch(FUNCTIONS, env=env)
    accepted |= fill_queue(up, inbox, MIB)
    assert_drains(up, inbox, accepted)
    (disk / "filler").unlink()
    wait_status(up, submit(up, "job", data=bytes(MIB)), state="succeeded")
    assert up.stop() == 0
    assert_sound(disk)


def test_calls_fill_the_disk_of_nats(disk: Path, launch: Launcher, inbox: Inbox) -> None:
    with contextlib.closing(NatsServer(disk.parent / "nats", f'jetstream {{ store_dir: "{disk}" }}')) as nats:
        up = launch(FUNCTIONS, env={**QUICK, **nats.env, "max_inflight": "2"})
        accepted = fill_queue(up, inbox, MIB // 4)
        assert len(accepted) >= 48
        assert_drains(up, inbox, accepted)
        eventually(lambda: post(up, "job", data=bytes(MIB)).status_code == 202, "room for a call")
        assert up.stop() == 0
