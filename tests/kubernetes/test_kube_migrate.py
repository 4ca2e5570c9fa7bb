"""What `qfaas migrate` leaves alone. Its way there and back is among the shop's tests."""

from __future__ import annotations

import json

import openfaas_shapes
from cluster import FUNCTIONS, Cluster
from harness import QFAAS
from release import Release

HARDENED = {"runAsUser": 12000, "allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}


def test_a_dry_run_a_wrong_name_and_an_update_move_nothing(cluster: Cluster, gateway: Release) -> None:
    def template(name: str) -> dict:
        return cluster.get("deployment", name)["spec"]["template"]

    for name in ("fit", "unfit"):
        deployment, service = openfaas_shapes.function(name, "127.0.0.1:1/none:1")
        deployment["spec"]["replicas"] = 0
        deployment["spec"]["template"]["spec"]["shareProcessNamespace"] = name == "unfit"
        deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"] = HARDENED
        cluster.apply(deployment, service)
    try:
        before = template("fit")
        planned = cluster.attempt(QFAAS, "migrate", "--dry-run", "--json", "fit", f"unfit.{FUNCTIONS}")
        fit, unfit = json.loads(planned.stdout)
        assert (planned.returncode, fit["outcome"], unfit["outcome"]) == (1, "planned", "refused")
        assert "shareProcessNamespace" in unfit["cause"]
        assert "no function" in cluster.attempt(QFAAS, "migrate", "fit", "misspelt").stderr
        assert cluster.run(QFAAS, "migrate", "--revert", "fit").startswith("unchanged")
        assert template("fit") == before

        gateway.update("fit", image="127.0.0.1:1/none:2", constraints=["node=none"]).raise_for_status()
        (container,) = template("fit")["spec"]["containers"]
        assert container["image"] == "127.0.0.1:1/none:2"
        assert container["securityContext"] == {**HARDENED, "readOnlyRootFilesystem": False}
    finally:
        for name in ("fit", "unfit"):
            gateway.delete(name)
