"""A confidential function, with the simulated attester. Its RuntimeClass is an ordinary runtime here."""

from __future__ import annotations

import base64
import gzip
import hashlib
from collections.abc import Callable

from cluster import FUNCTIONS, PATIENCE, Cluster, resource, until
from function_images import Images
from harness import QFAAS
from release import Release

LABELS = {"com.qfaas.confidential": "true"}
POLICY = """version = 1
[machines.simulator]
product = "turin"
chips = ["53494d554c415445"]
minimum_tcb = {{ fmc = 1, bootloader = 1, tee = 1, snp = 4, microcode = 81 }}
[functions.vault]
simulated = true
machines = ["simulator"]
measurements = ["{measurement}"]
host_data = ["{host_data}"]
"""


def test_a_guest_gets_calls_and_secrets_only_once_its_initdata_is_approved(
    cluster: Cluster, gateway: Release, images: Images, deploy: Callable[..., None]
) -> None:
    def approve(host_data: str) -> None:
        policy = POLICY.format(measurement="11" * 48, host_data=host_data)
        cluster.apply(resource("ConfigMap", "attestation", gateway.namespace, data={"policy.toml": policy}))

    def sh(script: str) -> str:
        return gateway.call("vault", "POST", data=script, timeout=PATIENCE).text

    tagged = images.self_reliant(fprocess="sh")
    image = f"{tagged.rpartition(':')[0]}@{images.built[tagged].digest}"
    spec = {
        "image": image,
        "labels": LABELS,
        "secrets": ["vault-key"],
        "envVars": {"QFAAS_ATTESTER": "simulated"},
    }
    approve("22" * 32)
    gateway.api("POST", "/system/secrets", json={"name": "vault-key", "value": "first"}).raise_for_status()
    try:
        assert "digest" in gateway.deploy("vault", **{**spec, "image": tagged}).text
        deploy("vault", wait=False, **spec)

        template = cluster.get("deployment", "vault")["spec"]["template"]
        annotations = template["metadata"]["annotations"]
        initdata = base64.b64decode(annotations["io.katacontainers.config.hypervisor.cc_init_data"])
        host_data = hashlib.sha256(gzip.decompress(initdata)).hexdigest()
        assert image.encode() in gzip.decompress(initdata)
        assert "rest_api=attestation" in annotations["io.katacontainers.config.hypervisor.kernel_params"]
        assert gateway.functions()["vault"]["annotations"] == {"com.qfaas.confidential.host-data": host_data}
        assert (template["spec"]["runtimeClassName"], template["spec"].get("volumes")) == ("guest", None)
        assert cluster.items("secrets", selector="faas_function=vault") == []

        until(lambda: "host_data" in gateway.functions()["vault"].get("problem", ""), "the refusal")
        assert gateway.call("vault", timeout=PATIENCE).headers["X-Qfaas-Error"] == "attestation-failed"

        approve(host_data)
        gateway.wait_ready("vault")
        for each in gateway.each():
            until(lambda it=each: "attestation" in it.functions()["vault"], "each gateway to attest it")
            answer = each.call("vault", "POST", data="cat /var/openfaas/secrets/vault-key")
            assert (answer.text, answer.headers["X-Qfaas-Attestation"][:9]) == ("first", "simulated")
        chained = "wget -qO- --post-data 'echo $Http_X_Qfaas_Caller' $QFAAS_GATEWAY_URL/function/vault"
        assert sh(chained) == f"vault.{FUNCTIONS}\n"
        gateway.api(
            "PUT", "/system/secrets", json={"name": "vault-key", "value": "second"}
        ).raise_for_status()
        until(lambda: sh("cat /var/openfaas/secrets/vault-key") == "second", "the new secret")

        reverted = cluster.attempt(QFAAS, "migrate", "--revert", "vault")
        assert (reverted.returncode, "it is confidential" in reverted.stdout) == (1, True)
    finally:
        gateway.api("DELETE", "/system/secrets", json={"name": "vault-key"})
