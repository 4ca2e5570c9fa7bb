"""A confidential worker's life: its secrets, its updates, and what its function is kept from."""

from __future__ import annotations

import base64
import json
import os
import signal
from pathlib import Path

import pytest

from api_fixtures import secret, wait_condition
from guest_rig import LABEL, MockGuest, in_api, need_confinement, simulated, start_alone, write_policy
from harness import Launcher, Up, eventually
from split_rig import Site, Wiretap
from up_fixtures import problem, steady_calls
from watchdog_rig import Starter, sh

VALUE = "correct horse 7f3a9c"
READ_KEY = sh("cat $QFAAS_SECRETS_DIR/key")
WHOM = {"fprocess": sh("echo $Http_X_Qfaas_Caller")}
OTHER = "33" * 48


def handlers(up: Up) -> list[int]:
    return [pid for pid, command in up.processes().items() if "qfaas-handler" in command]


def holders(folder: Path, value: str) -> list[str]:
    files = [path for path in folder.rglob("*") if path.is_file()]
    return sorted(path.name for path in files if value.encode() in path.read_bytes())


def test_a_secret_is_in_the_workers_memory_and_nowhere_else_outside_the_database(launch: Launcher) -> None:
    up = launch(args=write_policy(launch.folder, "vault"), env={"QFAAS_LOG": "trace"})
    assert secret(up, "POST", "key", value=VALUE).ok
    command = sh("cat $QFAAS_SECRETS_DIR/key; echo; echo $QFAAS_SECRETS_DIR; env")
    assert up.deploy("vault", secrets=["key"], **in_api(command)).ok
    value, place, variables = up.call("vault").text.split("\n", 2)

    assert value == VALUE and VALUE not in variables
    assert Path(place).is_relative_to("/dev/shm")
    assert all(".db" in name for name in holders(up.folder, VALUE))
    log = up.output + up.api("GET", "/system/logs?name=vault").text
    assert VALUE not in log and base64.b64encode(VALUE.encode()).decode()[:20] not in log
    assert up.stop() == 0 and not Path(place).parent.parent.exists()


@pytest.mark.parametrize("victim", ["handler", "provider"])
def test_no_secret_outlives_a_killed_process(launch: Launcher, victim: str) -> None:
    stack = {"vault": simulated(sh("echo $QFAAS_SECRETS_DIR"), ["key"])}
    up = launch(stack, files={".secrets/key": VALUE}, args=write_policy(launch.folder, "vault"))
    place = Path(up.call("vault").text.strip())
    assert (place / "key").read_text() == VALUE
    os.kill(handlers(up)[0] if victim == "handler" else up.process.pid, signal.SIGKILL)
    eventually(lambda: not place.exists(), "the secrets to be removed")


def test_a_change_to_a_secret_reaches_the_running_worker(launch: Launcher) -> None:
    stack = {"vault": simulated(sh("cat $QFAAS_SECRETS_DIR/key || echo gone"), ["key"])}
    up = launch(stack, files={".secrets/key": VALUE}, args=write_policy(launch.folder, "vault"))
    before, largest = handlers(up), os.urandom(1 << 20)
    assert secret(up, "PUT", "key", rawValue=base64.b64encode(largest).decode()).ok
    eventually(lambda: up.call("vault").content == largest, "the new value")
    assert secret(up, "DELETE", "key").ok
    eventually(lambda: up.call("vault").content == b"gone\n", "the file to go")
    assert handlers(up) == before


def test_a_refused_worker_gets_no_secret_and_never_starts_its_function(launch: Launcher) -> None:
    variables = {
        "mode": "http",
        "QFAAS_FUNCTION_USER": str(os.geteuid()),
        "QFAAS_SIMULATED_MEASUREMENT": OTHER,
    }
    stack = {"vault": simulated("touch ran", ["key"], **variables)}
    value = os.urandom(16).hex()
    up = launch(stack, files={".secrets/key": value}, args=write_policy(launch.folder, "vault"))
    assert OTHER in problem(up, "vault") and up.call("vault").status_code == 503
    assert handlers(up) and not (up.folder / "ran").exists()
    assert not [path for path in Path("/dev/shm").glob("qfaas-*/*/secrets/key") if value in path.read_text()]


def test_an_update_that_fails_attestation_leaves_the_old_revision_serving(launch: Launcher) -> None:
    up = launch({"vault": simulated("echo old")}, args=write_policy(launch.folder, "vault"))
    with steady_calls(up, "vault", callers=1) as answers:
        assert up.update("vault", **in_api("echo new", QFAAS_SIMULATED_MEASUREMENT=OTHER)).ok
        wait_condition(up, "vault", "update-failed")
        assert OTHER in problem(up, "vault") and up.call("vault").text == "old\n"
        assert up.update("vault", **in_api("echo newer")).ok
        eventually(lambda: answers[-1].text == "newer\n", "the sound update to serve")
    assert {answer.text for answer in answers} == {"old\n", "newer\n"}


def test_an_ordinary_revision_never_stands_in_for_a_confidential_one(launch: Launcher) -> None:
    up = launch({"vault": {"fprocess": "echo ordinary"}}, args=write_policy(launch.folder, "vault"))
    assert up.call("vault").text == "ordinary\n"
    assert up.update("vault", **in_api("echo guest", QFAAS_SIMULATED_MEASUREMENT=OTHER)).ok
    assert up.call("vault").headers["X-Qfaas-Error"] == "attestation-failed"
    eventually(lambda: up.functions()["vault"]["condition"] == "failing", "the provider to hear of it")


def test_a_spare_is_attested_while_it_waits(launch: Launcher) -> None:
    vault = {**simulated("echo served"), "labels": {**LABEL, "com.qfaas.scale.spares": "1"}}
    up = launch({"vault": vault}, args=write_policy(launch.folder, "vault"))
    eventually(lambda: len(handlers(up)) == 2, "the spare to start")
    before = set(handlers(up))
    assert up.api("POST", "/system/scale-function/vault", json={"replicas": 2}).ok
    eventually(lambda: up.functions()["vault"].get("availableReplicas") == 2, "the spare to serve")
    assert before <= set(handlers(up)) and up.call("vault").text == "served\n"


def test_apart_a_worker_waits_for_a_gateway_and_each_hands_over_secrets(site: Site) -> None:
    (site.folder / ".secrets").mkdir()
    (site.folder / ".secrets/key").write_text(VALUE)
    provider = site.provider({"vault": simulated(READ_KEY, ["key"])})
    assert provider.functions()["vault"]["condition"] == "starting"

    wiretap = Wiretap(provider.addresses["http"])
    flags = [*write_policy(site.folder, "vault"), "--provider-ca", str(provider.ca_file)]
    first = site.gateway(wiretap.address, *flags, secret_mount_path=str(provider.data_dir))
    assert first.call("vault").text == VALUE
    assert provider.functions()["vault"]["attestation"]["simulated"] is True
    recording = b"".join(wiretap.recording)
    assert VALUE.encode() not in recording and base64.b64encode(VALUE.encode()) not in recording

    # One without a policy refuses the worker, and takes it from no other.
    strict = site.gateway(wiretap.address, *flags[2:], secret_mount_path=str(provider.data_dir))
    assert strict.call("vault").headers["X-Qfaas-Error"] == "attestation-failed"
    assert secret(provider, "PUT", "key", value="changed").ok
    eventually(lambda: first.call("vault").text == "changed", "the new value")
    wiretap.close()

    guest = {"run": 0, "id": "vault", "serial": 1}
    assert provider.api("POST", "/qfaas/v1/provision", json=guest).status_code in (403, 404)


def test_an_error_quotes_no_log_unless_asked(launch: Launcher) -> None:
    failing = sh("cat $QFAAS_SECRETS_DIR/key >&2; exit 1")
    stack = {
        "quiet": simulated(failing, ["key"]),
        "loud": simulated(failing, ["key"], QFAAS_LOG_IN_ERRORS="true"),
    }
    up = launch(stack, files={".secrets/key": VALUE}, args=write_policy(launch.folder, *stack))
    answers = [up.call(name) for name in stack]
    assert [(it.status_code, VALUE in it.text) for it in answers] == [(500, False), (500, True)]


def test_a_function_from_source_is_served_unconfined(launch: Launcher) -> None:
    vault = {**simulated(""), "lang": "python3-http", "handler": "./vault"}
    del vault["fprocess"]
    code = "def handle(event, context):\n    return {'statusCode': 200, 'body': 'served'}\n"
    up = launch({"vault": vault}, files={"vault/handler.py": code}, args=write_policy(launch.folder, "vault"))
    assert up.call("vault").text == "served"


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"QFAAS_ATTESTER": ""}, "QFAAS_ATTESTER is not set"),
        ({"QFAAS_ATTESTER": "auto"}, "is not agent, configfs, device or simulated"),
        ({"QFAAS_SIMULATED_HOST_DATA": "22"}, "64 hex digits"),
        ({"QFAAS_FUNCTION_USER": "nobody"}, "UID:GID"),
        ({"QFAAS_AUTHORITY": ""}, "QFAAS_AUTHORITY is not set"),
        ({"QFAAS_AUTHORITY": "bm90aGluZw=="}, "authority"),
        ({"QFAAS_TRANSPORT": "tcp"}, "plain text"),
        ({"SSLKEYLOGFILE": "keys.log"}, "TLS keys"),
        ({"mode": "classic", "write_debug": "true"}, "into the log"),
        ({"mode": "http", "upstream_url": "http://localhost:PORT"}, "use 127.0.0.1"),
    ],
)
def test_a_guest_that_is_set_up_badly_exits(
    watchdog: Starter, mock_guest: MockGuest, variables: dict[str, str], cause: str
) -> None:
    port = str(mock_guest.elsewhere.server_port)
    variables = {**mock_guest.variables, **{name: it.replace("PORT", port) for name, it in variables.items()}}
    authority = base64.b64encode(b"-----BEGIN CERTIFICATE-----").decode()
    fixed = {"QFAAS_ATTESTER": "simulated", "QFAAS_AUTHORITY": authority, "QFAAS_FUNCTION": "vault"}
    handler = watchdog(**{**fixed, "QFAAS_WORKER_LISTEN": "127.0.0.1:0", "fprocess": "cat", **variables})
    assert handler.wait_exit() == 1 and cause in handler.stderr


def test_the_plain_port_of_a_guest_serves_no_call(launch: Launcher, watchdog: Starter) -> None:
    variables = {"QFAAS_ATTESTER": "simulated", "QFAAS_FUNCTION_USER": str(os.geteuid())}
    handler, _ = start_alone(watchdog, launch().ca_file, fprocess="touch ran", **variables)
    assert handler.call("/", "POST").headers["X-Qfaas-Error"] == "no-such-route"
    assert handler.call("/_/health").status_code == 503
    handler.process.terminate()
    assert handler.wait_exit() == 0 and not (handler.folder / "ran").exists()
    assert "simulated" in handler.stderr


MODES = ["http", "streaming", "serializing", "classic"]


def test_function_code_gets_no_report_in_any_mode(launch: Launcher, mock_guest: MockGuest) -> None:
    need_confinement()
    command, variables = mock_guest.reporting_function, mock_guest.variables
    stack = {mode: simulated(command, ["key"], mode=mode, **variables) for mode in MODES}
    ordinary = {"fprocess": command, "secrets": ["key"], "environment": {"mode": "streaming", **variables}}
    flags = write_policy(launch.folder, *MODES, allow=())
    up = launch({**stack, "ordinary": ordinary, "whom": WHOM}, files={".secrets/key": VALUE}, args=flags)
    for mode in MODES:
        assert json.loads(up.call(mode).text) == {
            "can": ["network"],
            "user": [65534, 65534],
            "secret": VALUE,
            "known as": f"{mode}.openfaas-fn",
        }
    assert mock_guest.agent.connections == 0

    # Each attempt is sound: they work for a function that nothing confines. The rest depend on the kernel.
    sound = {"agent", "agent by fast open", "device", "configfs", "handler's memory", "changing secrets"}
    assert sound <= set(up.call("ordinary").json()["can"])


def test_static_files_are_served_from_a_guest(launch: Launcher, mock_guest: MockGuest) -> None:
    site = simulated("", mode="static", static_path="public", **mock_guest.variables)
    del site["fprocess"]
    up = launch({"site": site}, files={"public/a.txt": "a"}, args=write_policy(launch.folder, "site"))
    assert up.call("site/a.txt").text == "a"


@pytest.mark.parametrize("gap", ["user", "device", "configfs"])
def test_a_gap_in_the_confinement_needs_the_policys_consent(
    launch: Launcher, mock_guest: MockGuest, gap: str
) -> None:
    need_confinement()
    opened = {"device": mock_guest.device, "configfs": mock_guest.tsm}.get(gap)
    if opened:
        opened.chmod(0o777 if opened.is_dir() else 0o604)
    user = "65534" if opened else "0"
    stack = {"vault": simulated("echo served", QFAAS_FUNCTION_USER=user, **mock_guest.variables)}
    up = launch(stack, args=write_policy(launch.folder, "vault", allow=()))
    assert up.call("vault").headers["X-Qfaas-Error"] == "attestation-failed"
    assert "unconfined-function" in problem(up, "vault")
    up.wait_output(str(opened or "the handler's own user"))

    write_policy(launch.folder, "vault")
    eventually(lambda: up.call("vault").text == "served\n", "the new policy to take effect")
