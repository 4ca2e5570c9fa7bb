"""Guests that no provider starts, as in a pod. The attester is simulated."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from api_fixtures import scale, secret, wait_condition
from guest_rig import LABEL, attached, need_confinement, start_alone, write_policy
from harness import Launcher, Up, eventually, need, write_files
from on_hardware import go_from_first_report_to_first_call
from up_fixtures import COMMAND, FILES, problem, steady_calls
from watchdog_rig import Starter, Watchdog, sh

READ_KEY = sh("cat $QFAAS_SECRETS_DIR/key")
ADDRESS = "com.qfaas.confidential.address"


def start(watchdog: Starter, up: Up, command: str = READ_KEY, **variables: str) -> tuple[Watchdog, str]:
    return start_alone(watchdog, up.ca_file, fprocess=command, QFAAS_ATTESTER="simulated", **variables)


def test_the_steps_of_the_hardware_test(launch: Launcher, watchdog: Starter) -> None:
    need_confinement()
    go_from_first_report_to_first_call(launch, watchdog, "simulated")


def test_a_guest_outlives_its_provider_and_still_takes_new_secrets(
    launch: Launcher, watchdog: Starter
) -> None:
    flags = write_policy(launch.folder, "vault")
    up = launch(args=flags)
    place = Path("/dev/shm") / f"qfaas-test-{os.urandom(8).hex()}"
    guest, address = start(watchdog, up, QFAAS_SECRETS_DIR=str(place))
    try:
        assert secret(up, "POST", "key", value="first").ok
        assert up.deploy("vault", **attached(address, READ_KEY, ["key"])).ok
        assert up.call("vault").text == "first"
        assert secret(up, "PUT", "key", value="second").ok
        eventually(lambda: up.call("vault").text == "second", "the second value")
        assert scale(up, "vault", 2).status_code == 400
        assert up.delete("vault").ok and up.stop() == 0

        up = launch(args=flags)
        assert secret(up, "PUT", "key", value="third").ok
        assert up.deploy("vault", **attached(address, READ_KEY, ["key"])).ok
        assert up.call("vault").text == "third"
        guest.process.terminate()
        assert guest.wait_exit() == 0 and not place.exists()
    finally:
        place.unlink(missing_ok=True)


def test_a_new_guest_at_the_address_is_attested_afresh(launch: Launcher, watchdog: Starter) -> None:
    up = launch(args=write_policy(launch.folder, "vault"))
    command = sh("echo $WHO")
    guest, address = start(watchdog, up, command, WHO="first")
    assert up.deploy("vault", **attached(address, command)).ok
    assert up.call("vault").text == "first\n"
    guest.process.terminate()
    guest.wait_exit()
    start(watchdog, up, command, WHO="second", QFAAS_WORKER_LISTEN=address)
    eventually(lambda: up.call("vault").text == "second\n", "the second guest to serve")


def test_a_call_waits_for_the_function_that_its_attestation_starts(
    launch: Launcher, watchdog: Starter
) -> None:
    up = launch(args=write_policy(launch.folder, "vault"))
    write_files(watchdog.folder, FILES)
    command = sh(f"sleep 2; exec {COMMAND}")
    _, address = start(watchdog, up, command, mode="http", VERSION="1", QFAAS_FUNCTION_USER=str(os.geteuid()))
    assert up.deploy("vault", **attached(address, command, mode="http")).ok
    answer = up.call("vault", "POST", data=b"x")
    assert answer.ok, answer.text
    assert answer.json()["version"] == "1"


@pytest.mark.parametrize(
    ("variables", "check"),
    [({"QFAAS_FUNCTION": "vault.other"}, "function"), ({"mode": "classic"}, "configuration")],
)
def test_a_guest_that_runs_something_else_is_refused(
    launch: Launcher, watchdog: Starter, variables: dict[str, str], check: str
) -> None:
    up = launch(args=write_policy(launch.folder, "vault"))
    _, address = start(watchdog, up, "cat", **variables)
    assert up.deploy("vault", **attached(address)).ok
    assert up.call("vault").text.count(f"fails the check of {check}") == 1


def test_a_guest_obeys_no_other_authority(launch: Launcher, watchdog: Starter, tmp_path: Path) -> None:
    owner = launch(env={"QFAAS_DATA_DIR": str(tmp_path / "owner")})
    guest, address = start(watchdog, owner, "echo started", mode="http")
    stranger = launch(args=write_policy(launch.folder, "vault"))
    assert stranger.deploy("vault", **attached(address, "echo started", mode="http")).ok
    assert problem(stranger, "vault") and stranger.call("vault").status_code == 503
    assert guest.process.poll() is None and "started" not in guest.stdout


def test_a_bad_address_is_refused_at_deploy(launch: Launcher, watchdog: Starter) -> None:
    up = launch()
    _, address = start(watchdog, up)
    port = address.split(":")[1]
    for fields, cause in [
        (attached("127.0.0.1"), "IP address and port"),
        (attached(f"localhost:{port}"), "IP address and port"),
        (attached(f"{address},{address}"), "IP address and port"),
        ({**attached(address), "labels": {}}, "needs the label"),
        ({"envProcess": "cat", "labels": {**LABEL, ADDRESS: address}}, "make it an annotation"),
    ]:
        answer = up.deploy("vault", **fields)
        assert answer.status_code == 400 and cause in answer.text


def test_a_guest_calls_out_across_a_redeployment(launch: Launcher, watchdog: Starter) -> None:
    up = launch(
        {"who": {"fprocess": sh("echo $Http_X_Qfaas_Caller")}}, args=write_policy(launch.folder, "vault")
    )
    command = sh(f"{need('curl')} -s --noproxy 127.0.0.1 $QFAAS_GATEWAY_URL/function/who")
    _, address = start(watchdog, up, command, QFAAS_GATEWAY_ADDRESS=up.addresses["worker"])
    assert up.deploy("vault", **attached(address, command)).ok
    for _ in range(3):
        wait_condition(up, "vault", "ready")
        assert up.call("vault").text == "vault.openfaas-fn\n"
        assert up.update("vault", **attached(address, command)).ok


def test_a_guest_serves_until_the_next_one_is_attested(launch: Launcher, watchdog: Starter) -> None:
    up = launch(args=write_policy(launch.folder, "vault"))
    command = sh("echo $WHO")
    variants = [{"WHO": "old"}, {"WHO": "tampered", "QFAAS_SIMULATED_MEASUREMENT": "33" * 48}, {"WHO": "new"}]
    old, tampered, new = (start(watchdog, up, command, **variables)[1] for variables in variants)
    assert up.deploy("vault", **attached(old, command)).ok
    with steady_calls(up, "vault", callers=1) as answers:
        assert up.update("vault", **attached(tampered, command)).ok
        assert "measurement" in wait_condition(up, "vault", "update-failed")["problem"]
        assert up.update("vault", **attached(new, command)).ok
        eventually(lambda: answers[-1].text == "new\n", "the new guest")
    assert {answer.text for answer in answers} == {"old\n", "new\n"}


def test_a_guest_that_has_gone_is_not_counted(launch: Launcher, watchdog: Starter) -> None:
    up = launch(args=write_policy(launch.folder, "vault"))
    guest, address = start(watchdog, up, "cat")
    assert up.deploy("vault", **attached(address)).ok and up.call("vault").ok
    guest.process.terminate()
    guest.wait_exit()
    eventually(lambda: up.call("vault", "POST").headers["X-Qfaas-Error"] == "attestation-failed", "a 503")
    assert "cannot be reached" in problem(up, "vault")
    assert not up.functions()["vault"].get("availableReplicas")
    start(watchdog, up, "cat", QFAAS_WORKER_LISTEN=address)
    eventually(lambda: up.call("vault").ok, "its successor to serve")
