"""For an owner of SEV-SNP hardware. pytest collects this file only when it is named.

Run it as root, inside a guest that was launched with host_data:

    QFAAS_HARDWARE_ATTESTER=configfs .venv/bin/pytest tests/on_hardware.py

If the host supplies no certificate, name the chip's VCEK in QFAAS_HARDWARE_CERT.
"""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

import pytest

from api_fixtures import secret
from guest_rig import attached, attest, start_alone, write_policy
from harness import Launcher
from watchdog_rig import Starter, sh

COMMAND = sh("cat $QFAAS_SECRETS_DIR/key")
# This tests qfaas, not the machine's age.
ALLOW = "milan,report-version-2,vlek,no-alias-check,no-revocation-list"


def go_from_first_report_to_first_call(
    launch: Launcher, watchdog: Starter, attester: str, certificate: str | None = None
) -> None:
    is_simulated = attester == "simulated"
    flags = write_policy(launch.folder, "other")
    up = launch(args=flags)
    _, address = start_alone(watchdog, up.ca_file, fprocess=COMMAND, QFAAS_ATTESTER=attester)

    report, seen = launch.folder / "report.json", []
    saved = ["--report", str(report), *(["--cert", certificate] if certificate else [])]
    for _ in range(2):
        fetched = attest("fetch", address, "--data-dir", up.data_dir, "-o", report)
        assert fetched.returncode == 0, fetched.stderr
        inspected = attest("inspect", *saved, "--json")
        seen.append(json.loads(inspected.stdout))
        assert (seen[-1]["genuine"], seen[-1]["failures"]) == (not is_simulated, []), inspected.stderr
    assert seen[0]["report_id"] == seen[1]["report_id"] and seen[0]["report_data"] != seen[1]["report_data"]
    assert json.loads(report.read_text())["confined"], (
        "function code could get reports: see the handler's log"
    )
    assert int(seen[0]["host_data"], 16), "the guest was launched without host_data, which no policy accepts"

    drafted = attest(
        "draft", *saved, "--function=vault", "--simulated" if is_simulated else f"--allow={ALLOW}"
    )
    assert drafted.returncode == 0, drafted.stderr
    policy = drafted.stdout
    if certificate:
        (launch.folder / "endorsements").mkdir()
        shutil.copy(certificate, launch.folder / "endorsements")
        policy += '\n[endorsements]\nfolder = "endorsements"\n'
    up.stop()
    Path(flags[1]).write_text(policy)

    up = launch(args=flags)
    assert secret(up, "POST", "key", value="for the guest alone").ok
    assert up.deploy("vault", **attached(address, COMMAND, ["key"])).ok
    answer = up.call("vault")
    assert answer.text == "for the guest alone"
    kind = "simulated" if is_simulated else "sev-snp"
    assert answer.headers["X-Qfaas-Attestation"] == f"{kind}; measurement={seen[0]['measurement']}"


def test_this_guest_is_attested_and_served(launch: Launcher, watchdog: Starter) -> None:
    attester = os.environ.get("QFAAS_HARDWARE_ATTESTER")
    if attester not in ("agent", "configfs", "device"):
        pytest.skip("inside an SEV-SNP guest, set QFAAS_HARDWARE_ATTESTER to agent, configfs or device")
    go_from_first_report_to_first_call(launch, watchdog, attester, os.environ.get("QFAAS_HARDWARE_CERT"))
