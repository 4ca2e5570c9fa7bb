"""examples/confidential/, run as its stack file says."""

from __future__ import annotations

import os
import shutil

from harness import ROOT, Launcher, eventually


def test_one_worker_is_served_and_the_other_refused_until_the_policy_lists_it(launch: Launcher) -> None:
    folder = shutil.copytree(ROOT / "examples/confidential", launch.folder / "confidential")
    policy = folder / "policy.toml"
    up = launch(folder / "stack.yml", args=["--attestation-policy", str(policy)])

    served = up.call("approved")
    assert served.text == f"I run as user {os.geteuid() or 65534}, and the password is only an example.\n"
    assert served.headers["X-Qfaas-Attestation"].startswith("simulated")
    refused = up.call("tampered")
    assert (refused.status_code, refused.headers["X-Qfaas-Error"]) == (503, "attestation-failed")
    assert "measurement" in refused.text

    approved, tampered = (up.functions()[name] for name in ("approved", "tampered"))
    assert (approved["attestation"]["simulated"], approved["attestation"]["measurement"]) == (True, "a1" * 48)
    assert "attestation" not in tampered and "b2" * 48 in tampered["problem"]
    assert "Ready: 1 of 2 functions running" in up.output

    policy.write_text(policy.read_text().replace("measurements = [", f'measurements = ["{"b2" * 48}", '))
    eventually(lambda: up.call("tampered").ok, "the new policy to take effect")
    assert up.functions()["tampered"]["condition"] == "ready"
