"""Secrets and namespaces."""

from __future__ import annotations

import signal
import stat
from base64 import b64encode, encodebytes
from pathlib import Path
from random import Random
from typing import Any

import pytest

from api_fixtures import READ_SECRET, logs, refusal, scale, secret, status, wait_condition
from harness import Launcher, Up, eventually


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared(env={"QFAAS_LOG": "debug"})


def raw(value: bytes) -> str:
    return b64encode(value).decode()


def files_holding(folder: Path, value: bytes) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file() and value in path.read_bytes()]


def test_a_secret_is_byte_exact_and_updated_without_a_restart(up: Up) -> None:
    assert secret(up, "POST", "key", value="loses", rawValue=raw(b"\x00\xff \n")).status_code == 202
    assert up.deploy("reader", envProcess=READ_SECRET, secrets=["key"]).status_code == 202
    assert up.call("reader/key").content == b"\x00\xff \n"
    handlers = {pid for pid, command in up.processes().items() if "qfaas-handler" in command}
    largest = Random(1).randbytes(1 << 20)
    for fields, expected in (
        ({"rawValue": raw(b"\xfe\n\n")}, b"\xfe\n\n"),
        ({"value": " é\r\n\0", "rawValue": ""}, " é\r\n\0".encode()),
        ({"RAWVALUE": encodebytes(largest).decode(), "value": largest.decode(errors="replace")}, largest),
        ({}, b""),
    ):
        assert secret(up, "PUT", "key", **fields).status_code == 202
        assert up.call("reader/key").content == expected
    assert handlers and handlers <= up.processes().keys()


def test_a_function_gets_only_the_secrets_that_it_names(up: Up) -> None:
    for namespace, name in (("one", "db.password"), ("one", "other"), ("two", "db.password")):
        assert secret(up, "POST", name, namespace=namespace, value=f"{namespace}'s").ok
    command = "printenv QFAAS_SECRETS_DIR"
    assert up.deploy("where", namespace="one", envProcess=command, secrets=["db.password"]).ok
    folder = Path(up.call("where.one").text.strip())
    assert secret(up, "PUT", "db.password", namespace="two", value="changed").ok
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"db.password": "one's"}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "db.password")] == [0o700, 0o400]
    assert up.deploy("where", namespace="two", envProcess=command, secrets=["other"]).status_code == 400
    assert up.delete("where.one").ok
    eventually(lambda: not folder.exists(), "the copies to be removed")


def test_a_value_is_never_shown_and_a_deleted_one_is_gone(up: Up) -> None:
    first, second = "first-5f1d0c9a7e", "second-b3e8a1d642"
    assert secret(up, "POST", "hidden", namespace="vault", value=first).ok
    assert up.deploy("env", namespace="vault", envProcess="env", secrets=["hidden"]).ok
    listed = up.api("GET", "/system/secrets?namespace=vault")
    assert listed.json() == [{"name": "hidden", "namespace": "vault"}]
    shown = [up.call("env.vault").text, str(status(up, "env.vault")), str(logs(up, "env.vault"))]
    for fields in ({"value": [first]}, {"rawValue": first}, {"value": first}):
        response = secret(up, "POST", "hidden", namespace="vault", **fields)
        assert response.status_code in (400, 409)
        shown.append(response.text)
    assert files_holding(up.data_dir, first.encode())
    assert secret(up, "PUT", "hidden", namespace="vault", value=second).ok
    assert secret(up, "DELETE", "hidden", namespace="vault").status_code == 202
    for value in (first, second):
        assert value not in "".join([*shown, up.output])
        assert files_holding(up.data_dir, value.encode()) == []


def test_no_replica_starts_without_its_secret(up: Up) -> None:
    assert secret(up, "POST", "rotated", value="old").ok
    assert up.deploy("needy", envProcess=READ_SECRET, secrets=["rotated"]).ok
    assert secret(up, "DELETE", "rotated").ok and scale(up, "needy", 0).ok
    response = up.call("needy/rotated")
    assert refusal(response) == (503, "cannot-start") and "rotated" in response.text
    assert secret(up, "POST", "rotated", value="new").ok
    assert up.call("needy/rotated").text == "new"


@pytest.mark.parametrize(
    ("method", "fields", "expected", "named"),
    [
        ("POST", {"name": "../escape"}, (400, "bad-request"), '"name"'),
        ("POST", {"name": ".."}, (400, "bad-request"), '"name"'),
        ("POST", {"name": "a" * 254}, (400, "bad-request"), '"name"'),
        ("POST", {"name": ""}, (400, "bad-request"), '"name"'),
        ("POST", {"namespace": "A"}, (400, "bad-request"), '"namespace"'),
        ("POST", {"value": 1234}, (400, "bad-request"), '"value"'),
        ("POST", {"rawValue": "not base64"}, (400, "bad-request"), '"rawValue"'),
        ("POST", {"value": "x" * ((1 << 20) + 1)}, (413, "body-too-large"), '"value"'),
        ("PUT", {"value": "x"}, (404, "secret-not-found"), "absent"),
        ("DELETE", {}, (404, "secret-not-found"), "absent"),
    ],
)
def test_a_bad_secret_changes_nothing(
    up: Up, method: str, fields: dict[str, Any], expected: tuple[int, str], named: str
) -> None:
    before = up.api("GET", "/system/secrets").json()
    response = up.api(method, "/system/secrets", json={"name": "absent", **fields})
    assert refusal(response) == expected and named in response.text
    assert up.api("GET", "/system/secrets").json() == before


def test_a_stack_files_secrets_come_from_files_or_are_waited_for(launch: Launcher) -> None:
    stack = {name: {"fprocess": READ_SECRET, "secrets": [name]} for name in ("filed", "late")}
    up = launch(stack, files={".secrets/filed": "from the file\n"})
    assert up.call("filed/filed").text == "from the file\n"
    for text in (status(up, "late")["problem"], up.call("late").text, up.output):
        assert "faas-cli secret create" in text and ".secrets/late" in text
    assert secret(up, "POST", "late", value="created").ok
    assert up.call("late/late").text == "created"
    assert secret(up, "PUT", "filed", value="from the API").ok
    up.stop(signal.SIGKILL)

    up = launch(stack)
    assert (up.call("filed/filed").text, up.call("late/late").text) == ("from the API", "created")
    assert len(files_holding(up.data_dir / "secrets", b"from the API")) == 1
    up.stop()
    up = launch(stack, files={".secrets/filed": "edited"})
    assert up.call("filed/filed").text == "edited"
    wait_condition(up, "late", "ready")


def test_namespaces(launch: Launcher) -> None:
    up = launch()
    path, staging = "/system/namespace/staging", {"name": "staging", "labels": {"openfaas": "1"}}
    assert up.api("GET", "/system/namespaces").json() == ["openfaas-fn"]
    for method in ("GET", "PUT", "DELETE"):
        assert refusal(up.api(method, path, json=staging)) == (404, "namespace-not-found")
    assert up.api("POST", "/system/namespace/", json=staging).status_code == 202
    assert refusal(up.api("POST", "/system/namespace/", json={"name": "staging"})) == (
        409,
        "namespace-exists",
    )
    for method, target in (("POST", "/system/namespace/"), ("PUT", path)):
        response = up.api(method, target, json={"name": "Other"})
        assert response.status_code == 400 and '"name"' in response.text
    assert up.api("GET", path).json() == staging
    assert up.api("PUT", path, json={"annotations": {"team": "a"}}).status_code == 202
    assert up.deploy("echo", namespace="implied", envProcess="cat").ok
    up.stop(signal.SIGKILL)

    up = launch()
    assert up.api("GET", "/system/namespaces").json() == ["implied", "openfaas-fn", "staging"]
    assert up.api("GET", path).json() == {"name": "staging", "annotations": {"team": "a"}}
    assert secret(up, "POST", "key", namespace="staging").ok
    for name, reason in (("implied", "echo"), ("staging", "key"), ("openfaas-fn", "default")):
        response = up.api("DELETE", f"/system/namespace/{name}")
        assert refusal(response) == (409, "namespace-in-use") and reason in response.text
    assert secret(up, "DELETE", "key", namespace="staging").ok and up.delete("echo.implied").ok
    assert up.api("DELETE", path).status_code == 202
    assert up.api("GET", "/system/namespaces").json() == ["openfaas-fn"]


def test_a_file_that_a_redeployment_takes_over_reaches_every_function(launch: Launcher) -> None:
    stack = {name: {"fprocess": READ_SECRET, "secrets": ["key"]} for name in ("edited", "other")}
    up = launch(stack, files={".secrets/key": "old"}, args=["--watch"])
    (up.folder / ".secrets" / "key").write_text("new")
    file = up.folder / "stack.yml"
    file.write_text(file.read_text().replace('"edited": {', '"edited": {"labels": {"a": "b"},'))
    eventually(lambda: up.call("other/key").text == "new", "the other function to have the new value")
