"""The handler's three ways to a report, each against a mock that serves recorded, genuine evidence."""

from __future__ import annotations

import base64
import json
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from guest_rig import RECORDED, MockGuest, attached, attest, start_alone
from harness import DEADLINE, Launcher, Up, need, unavailable
from up_fixtures import problem
from watchdog_rig import Starter

TSM = RECORDED / "genoa-v3-tsm"
REPORT_DATA = slice(0x50, 0x90)

Fetch = Callable[..., Any]


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    if not RECORDED.is_dir():
        unavailable(f"the recorded evidence is not in {RECORDED}")
    return launch_shared()


@pytest.fixture(scope="module")
def kernel(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    library, source = (
        tmp_path_factory.mktemp("kernel") / "kernel.so",
        Path(__file__).with_name("guest_kernel.c"),
    )
    subprocess.run([need("cc"), "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_PRELOAD": str(library), "MOCK_REPORT": str(TSM / "report.bin")}


@pytest.fixture
def fetch(up: Up, watchdog: Starter, mock_guest: MockGuest, tmp_path: Path) -> Fetch:
    """Starts a handler, and gives the evidence that it hands a gateway, or the error as text."""

    def run(attester: str, **variables: str) -> Any:
        variables = {**mock_guest.variables, "QFAAS_ATTESTER": attester, **variables}
        _, address = start_alone(watchdog, up.ca_file, **variables)
        done = attest("fetch", address, "--data-dir", up.data_dir, "-o", tmp_path / "report.json")
        return done.stderr if done.returncode else json.loads((tmp_path / "report.json").read_text())

    return run


def assert_is_recorded(evidence: Any, folder: Path, with_certificate: bool = True) -> None:
    """`qfaas attest fetch` has seen to it that the report data is that of its connection."""
    assert isinstance(evidence, dict), evidence
    report, recorded = bytearray(base64.b64decode(evidence["report"])), (folder / "report.bin").read_bytes()
    report[REPORT_DATA] = recorded[REPORT_DATA]
    assert report == recorded
    certificate = base64.b64encode((folder / "vcek.der").read_bytes()).decode()
    assert evidence["certificate"] == (certificate if with_certificate else None)


@pytest.mark.parametrize("name", ["genoa-v3-coco", "milan-v2-coco-old"])
@pytest.mark.parametrize("with_certificate", [True, False])
def test_the_agent_in_both_shapes(
    fetch: Fetch, mock_guest: MockGuest, name: str, with_certificate: bool
) -> None:
    def answer(target: str) -> tuple[int, bytes]:
        evidence = json.loads((RECORDED / name / "evidence.json").read_text())
        report_data = target.removeprefix("/aa/evidence?runtime_data=")
        evidence["attestation_report"]["report_data"] = list(report_data.encode())
        return 200, json.dumps(evidence if with_certificate else {**evidence, "cert_chain": None}).encode()

    mock_guest.agent.answer = answer
    assert_is_recorded(fetch("agent"), RECORDED / name, with_certificate)


@pytest.mark.parametrize("attester", ["configfs", "device"])
@pytest.mark.parametrize("with_table", [True, False])
def test_the_kernels_two_ways(
    fetch: Fetch, mock_guest: MockGuest, kernel: dict[str, str], attester: str, with_table: bool
) -> None:
    table = {"MOCK_TABLE": str(TSM / "auxblob.bin")} if with_table else {}
    assert_is_recorded(fetch(attester, **kernel, **table), TSM, with_table)
    assert not list(mock_guest.tsm.iterdir())


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, b'{"svn": "1", "report_data": ""}', "unsigned sample evidence"),
        (200, b'{"quote": {}, "report": []}', "vTPM"),
        (200, b'{"attestation_report": {}}', "is missing"),
        (200, b"<html>", "not JSON"),
        (200, b" " * (2 << 20), "passes 1048576 bytes"),
        (404, b"", "agent.guest_components_rest_api=attestation"),
        (500, b"the firmware is busy", "the firmware is busy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_agent_that_fails_is_not_replaced_by_another_source(
    fetch: Fetch, mock_guest: MockGuest, kernel: dict[str, str], status: int, body: bytes, cause: str
) -> None:
    mock_guest.agent.answer = lambda _: (status, body)
    assert cause in fetch("agent", **kernel)


def test_a_kernel_that_fails_is_named_with_the_cause(
    fetch: Fetch, mock_guest: MockGuest, kernel: dict[str, str], tmp_path: Path
) -> None:
    assert "no SEV-SNP guest" in fetch("configfs", **kernel, MOCK_PROVIDER="tdx_guest")
    assert "another process wrote" in fetch("configfs", **kernel, MOCK_GENERATION="2")
    assert "a mounted configfs" in fetch("configfs", QFAAS_TSM_DIR=str(tmp_path / "absent"))
    assert "sev-guest driver" in fetch("device", QFAAS_SEV_DEVICE=str(tmp_path / "absent"))
    assert f"the device {mock_guest.device} gave no report" in fetch("device")

    table = bytearray((TSM / "auxblob.bin").read_bytes())
    table[16:20] = b"\xff" * 4
    (tmp_path / "table").write_bytes(table)
    for attester in ("configfs", "device"):
        assert "outside the table" in fetch(attester, **kernel, MOCK_TABLE=str(tmp_path / "table"))
    assert not list(mock_guest.tsm.iterdir()) and mock_guest.agent.connections == 0


def test_a_slow_agent_does_not_stop_the_handler(up: Up, watchdog: Starter, mock_guest: MockGuest) -> None:
    asked, released = threading.Event(), threading.Event()

    def answer(_: str) -> tuple[int, bytes]:
        asked.set()
        released.wait(DEADLINE)
        return 500, b"released"

    mock_guest.agent.answer = answer
    handler, address = start_alone(watchdog, up.ca_file, QFAAS_ATTESTER="agent", **mock_guest.variables)
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(
            attest, "fetch", address, "--data-dir", up.data_dir, "-o", handler.folder / "none"
        )
        assert asked.wait(DEADLINE) and handler.call("/_/health").status_code == 503
        released.set()
        assert "released" in fetching.result().stderr


def test_a_genuine_report_from_another_connection_starts_nothing(
    up: Up, launch: Launcher, watchdog: Starter, mock_guest: MockGuest
) -> None:
    recorded = RECORDED / "genoa-v3-coco/evidence.json"
    mock_guest.agent.answer = lambda _: (200, recorded.read_bytes())
    allow = "--allow=no-revocation-list,unconfined-function"
    policy = attest("draft", "--report", recorded, "--function=vault", "--at=2026-06-01", allow).stdout
    (launch.folder / "policy.toml").write_text(
        policy.replace("host_data = []", f'host_data = ["{"22" * 32}"]')
    )
    gateway = launch(args=["--attestation-policy", "policy.toml"])
    variables = {"mode": "http", "QFAAS_ATTESTER": "agent", **mock_guest.variables}
    handler, address = start_alone(watchdog, gateway.ca_file, fprocess="echo started", **variables)
    assert gateway.deploy("vault", **attached(address, "echo started", mode="http")).ok

    assert gateway.call("vault").headers["X-Qfaas-Error"] == "attestation-failed"
    cause = problem(gateway, "vault")
    assert "report_data" in cause and "signature" not in cause
    assert handler.process.poll() is None and "started" not in handler.stdout
