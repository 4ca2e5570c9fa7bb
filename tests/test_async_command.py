"""`qfaas invoke --async` and `qfaas async`."""

from __future__ import annotations

import json
import os
import pty
import subprocess
from typing import Any

import pytest

from async_fixtures import submit
from harness import DEADLINE, QFAAS, Launcher, Up, eventually
from job_fixtures import JOB_FILES, job, reaching, runs
from python_fixtures import StandIn

UNKNOWN = "00000000-0000-4000-8000-000000000000"


@pytest.fixture(scope="module")
def up(launch_shared: Launcher, own_names: dict[str, str]) -> Up:
    folder = launch_shared.folder
    functions = {name: job(folder) for name in ("job", "doomed", "bystander")}
    return launch_shared({**functions, "patient": job(folder, "1h")}, files=JOB_FILES, env=own_names)


def qfaas(up: Up, *args: str, env: dict[str, str] | None = None, **options: Any) -> Any:
    env = {"QFAAS_DATA_DIR": str(up.data_dir)} if env is None else env
    env = {"HOME": str(up.folder), "QFAAS_GATEWAY": up.tls_url, **env}
    options = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([QFAAS, *args], env=env, text=True, timeout=DEADLINE, **options)


def output(up: Up, *args: str, **options: Any) -> str:
    done = qfaas(up, *args, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def dead(up: Up, target: str, **options: Any) -> str:
    return reaching(up, submit(up, f"{target}?fail=9", **options), "state", "dead")["id"]


def test_invoke_prints_the_id_and_status_waits_for_the_end(up: Up, receiver: StandIn) -> None:
    call = output(up, "invoke", "--async", "job?fail=1", "--callback", receiver.url, input="work").strip()
    lines = output(up, "async", "status", call, "--wait").splitlines()
    assert {"State         succeeded", "Attempts      2", "Last answer   200"} <= set(lines)
    assert eventually(lambda: receiver.calls, "the callback")[0].body == b"work"
    assert json.loads(output(up, "async", "--json", "status", call))["id"] == call
    assert qfaas(up, "async", "status", "--wait", submit(up, "job?fail=9")).returncode == 1


def test_a_callback_may_be_a_functions_name(up: Up) -> None:
    output(up, "invoke", "-a", "job", "-d", "result", "--callback", "job/named")
    assert eventually(lambda: runs(up, "/named"), "the callback")[0]["body"] == "result"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["invoke", "--async", "absent"], "function-not-found"),
        (["invoke", "--async", "job", "--callback", "Not A URL"], "or a function's name"),
        (["invoke", "job", "--callback", "job"], "--async"),
        (["async", "status", UNKNOWN], "call-not-found"),
        (["async", "show", "../../functions"], "not a queued call's id"),
        (["async", "delete"], "required"),
        (["async", "delete", "--function", "job"], "required"),
    ],
)
def test_a_mistake_is_explained_and_prints_no_result(up: Up, args: list[str], cause: str) -> None:
    done = qfaas(up, *args)
    assert (done.returncode != 0, done.stdout, cause in done.stderr) == (True, "", True), done.stderr


def test_cancel_goes_on_past_a_call_that_it_cannot_stop(up: Up) -> None:
    call = reaching(up, submit(up, "patient?fail=1"), "state", "retrying")["id"]
    assert ["patient.openfaas-fn", "faas-request", "1", "0", "0"] in [
        line.split()[:5] for line in output(up, "async", "queues").splitlines()
    ]
    done = qfaas(up, "async", "cancel", UNKNOWN, call, env={"QFAAS_CA": str(up.ca_file)})
    assert (done.returncode, done.stdout) == (1, f"{call} cancelled\n") and UNKNOWN in done.stderr
    reaching(up, call, "state", "cancelled")


def test_dead_letters_are_listed_shown_replayed_and_deleted(up: Up) -> None:
    calls = [dead(up, "doomed/letter", data=f"letter {number}") for number in range(3)]
    spared = dead(up, "bystander")
    heading, *rows = (
        line.split() for line in output(up, "async", "dead", "--function", "doomed").splitlines()
    )
    assert heading[:3] == ["ID", "FUNCTION", "STATE"]
    assert sorted(row[:5] for row in rows) == sorted(
        [c, "doomed.openfaas-fn", "dead", "2", "500"] for c in calls
    )
    short = qfaas(up, "async", "dead", "--limit", "2", "--json")
    assert len(json.loads(short.stdout)) == 2 and "--limit 0" in short.stderr
    assert "/letter?fail=9" in output(up, "async", "show", calls[0])
    assert output(up, "async", "show", calls[0], "--body") == "letter 0"

    assert output(up, "async", "delete", calls[0]) == f"{calls[0]} deleted\n"
    report = json.loads(output(up, "async", "replay", "--all", "--function", "doomed", "--json"))
    assert (sorted(report["replayed"]), report["failed"]) == (sorted(calls[1:]), [])
    for call in calls[1:]:
        reaching(up, call, "state", "dead")
    assert len(runs(up, "/letter")) == 3 * 2 + 2 * 2

    output(up, "async", "delete", "--all", "--function", "doomed")
    left = [call["id"] for call in json.loads(output(up, "async", "dead", "--limit", "0", "--json"))]
    assert spared in left and not set(calls) & set(left)


def test_the_password_is_found_or_asked_for(up: Up) -> None:
    trust = {"QFAAS_CA": str(up.ca_file)}
    assert "needs its password" in qfaas(up, "async", "dead", env=trust).stderr
    assert "refused the password" in qfaas(up, "async", "dead", env={**trust, "QFAAS_PASSWORD": "x"}).stderr
    output(up, "async", "dead", env={**trust, "QFAAS_PASSWORD": up.auth[1]})
    output(up, "async", "dead", "--secret-mount-path", str(up.data_dir), env=trust)
    output(up, "async", "dead", "--data-dir", str(up.data_dir), env={"QFAAS_PASSWORD": "", "QFAAS_CA": ""})


def test_a_callers_text_cannot_drive_the_terminal(up: Up) -> None:
    text = "a\t\x9b2J\u202eb".encode()
    call = dead(up, "job", headers={"X-Call-Id": text, "X-Note": text}, data=b"\x1b]0;title\x07\r" + text)
    for args in (["dead"], ["dead", "--json"], ["show", call], ["show", call, "--json"], ["status", call]):
        shown = output(up, "async", *args)
        assert call in shown and shown.replace("\n", "").isprintable(), args
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        assert qfaas(up, "async", "show", call, "--body", stdout=writer).returncode == 0
        assert os.read(reader.fileno(), 4096).rstrip() == rb"\u{1b}]0;title\u{7}\ra\t\u{9b}2J\u{202e}b"


def test_a_wait_outlasts_a_restart(launch: Launcher) -> None:
    gated = {"gated": {"fprocess": "test -e open", "annotations": {"com.openfaas.retry.attempts": "999"}}}
    quick = {"initial_retry_wait": "200ms", "max_retry_wait": "200ms"}
    first = launch(gated, env=quick)
    command = [QFAAS, "async", "status", "--wait", submit(first, "gated"), "--gateway", first.tls_url]
    with subprocess.Popen([*command, "--ca", first.ca_file], env={}, stdout=subprocess.PIPE) as waiting:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                waiting.wait(2)
            first.stop()
            (first.folder / "open").touch()
            launch(gated, env={**quick, "QFAAS_TLS_LISTEN": first.addresses["https"]})
            assert b"succeeded" in waiting.communicate(timeout=DEADLINE)[0]
            assert waiting.returncode == 0
        finally:
            waiting.kill()


def test_a_functions_whole_backlog_can_be_cancelled(up: Up) -> None:
    calls = [reaching(up, submit(up, "patient?fail=9"), "state", "retrying")["id"] for _ in range(3)]
    cancel = ["async", "cancel", "--all", "--function", "patient"]
    assert set(calls) <= set(json.loads(output(up, *cancel, "--json"))["cancelled"])
    assert output(up, *cancel) == "No unfinished calls.\n"
