"""A data folder of every earlier version opens whole. See data_folders/README.md."""

from __future__ import annotations

import base64
import json
import shutil
import socket
import sqlite3
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from async_fixtures import wait_status
from data_folder_rig import FIXTURES, site_launcher
from harness import DEADLINE, Launcher, Up
from release_rig import VERSION

VERSIONS = sorted(path.parent.name for path in FIXTURES.glob("*/contents.json"))
DAY = 86_400
# qfaas's clock is set from the folder's date, so today's plays no part.
AGES = {"next-day": (DAY, {}), "15-years": (15 * 365 * DAY, {"QFAAS_QUEUE_KEEP_DEAD": "200000h"})}
X509_V_FLAG_NO_CHECK_TIME = 0x200000


@dataclass
class Opened:
    up: Up
    fixture: Path
    contents: dict[str, Any]

    def api(self, path: str, method: str = "GET", **options: Any) -> Any:
        answer = self.up.api(method, path, auth=tuple(self.contents["login"]), **options)
        assert answer.ok, answer.text
        return answer

    def calls(self, *states: str) -> list[dict[str, Any]]:
        calls = [call for call in self.contents["calls"] if call["state"] in states]
        assert {call["state"] for call in calls} == set(states)
        return calls

    def check_run(self, call: dict[str, Any]) -> None:
        wait_status(self.up, call["id"], state="succeeded", callId=f"call-{call['state']}")
        run = self.up.folder / "runs" / call["id"]
        assert run.with_suffix(".head").read_text() == call["head"]
        assert run.with_suffix(".body").read_bytes() == base64.b64decode(call["body"])


@pytest.fixture(scope="module", params=[(it, age) for it in VERSIONS for age in AGES], ids="-".join)
def opened(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Opened]:
    fixture, (age, settings) = FIXTURES / request.param[0], AGES[request.param[1]]
    contents = json.loads((fixture / "contents.json").read_text())
    site = shutil.copytree(fixture, tmp_path_factory.mktemp("stored") / "site")
    (site / "runs").mkdir()
    (site / "data").chmod(0o755)  # As git leaves it.
    with closing(site_launcher(site, contents["writtenAt"] + age - int(time.time()))) as launch:
        yield Opened(launch(env=settings), fixture, contents)


def test_the_functions_and_namespaces_are_the_same(opened: Opened) -> None:
    names = [namespace["name"] for namespace in opened.contents["namespaces"]]
    assert opened.api("/system/namespaces").json() == names
    found = [opened.api(f"/system/namespace/{name}").json() for name in names]
    found += [it for name in names for it in opened.api(f"/system/functions?namespace={name}").json()]
    stored = opened.contents["namespaces"] + opened.contents["functions"]
    assert len(found) == len(stored)
    # A later version may say more.
    assert [{key: now.get(key) for key in then} for now, then in zip(found, stored)] == stored


def test_the_functions_answer_as_they_did(opened: Opened) -> None:
    answers, refusals = opened.contents["answers"], opened.contents["refusals"]
    assert {function: opened.up.call(function).text for function in answers} == answers
    assert {function: opened.up.call(function).status_code for function in refusals} == refusals


def test_secrets_keep_every_byte(opened: Opened) -> None:
    secrets = {target: base64.b64decode(value) for target, value in opened.contents["secrets"].items()}
    assert {target: opened.up.call(target).content for target in secrets} == secrets


def test_the_authority_and_the_login_stay_and_are_private_again(opened: Opened) -> None:
    up, stored = opened.up, opened.fixture / "data"
    for name in ("ca.pem", "ca-key.pem", "basic-auth-user", "basic-auth-password"):
        assert (up.data_dir / name).read_bytes() == (stored / name).read_bytes()
    assert up.data_dir.stat().st_mode & 0o777 == 0o700
    assert up.api("GET", auth=(opened.contents["login"][0], "another")).status_code == 401
    trust = ssl.create_default_context(cafile=stored / "ca.pem")
    trust.verify_flags |= X509_V_FLAG_NO_CHECK_TIME
    host, port = up.addresses["https"].split(":")
    with socket.create_connection((host, int(port)), DEADLINE) as connection:
        trust.wrap_socket(connection, server_hostname="localhost").close()


def test_unfinished_calls_run(opened: Opened) -> None:
    for call in opened.calls("queued", "running", "retrying"):
        opened.check_run(call)


def test_callbacks_are_delivered(opened: Opened) -> None:
    for call in opened.calls("succeeded", "queued", "running", "retrying"):
        wait_status(opened.up, call["id"], callback="delivered")
        answer = opened.up.folder / "runs" / f"callback-{call['id']}.body"
        assert answer.read_bytes() == base64.b64decode(call["body"])


def test_dead_letters_can_be_replayed(opened: Opened) -> None:
    dead = opened.calls("dead")
    listed = opened.api("/system/async/calls?state=dead").json()["calls"]
    assert [call["id"] for call in listed] == [call["id"] for call in dead]
    for call in dead:
        opened.api(f"/system/async/calls/{call['id']}/replay", "POST")
        opened.check_run(call)


def schema_version(data: Path) -> int:
    with closing(sqlite3.connect(data / "qfaas.db")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_this_version_has_a_folder_with_its_schema(launch: Launcher, tmp_path: Path) -> None:
    assert VERSION in VERSIONS, "run `make data-folder`"
    up = launch()
    up.stop()
    stored = shutil.copytree(FIXTURES / VERSION / "data", tmp_path / "stored")
    assert schema_version(stored) == schema_version(up.data_dir), "a new schema needs a new version's folder"
