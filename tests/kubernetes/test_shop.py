"""The shop example, from images that know nothing of qfaas, on two gateways. No call may fail."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import pytest
import requests
import yaml

import openfaas_shapes
from cluster import FUNCTIONS, PATIENCE, Cluster, until
from function_images import Images
from harness import DEADLINE, QFAAS, ROOT
from load import Load
from network_policies import observed_flows, refused
from release import Release

SHOP = ROOT / "examples" / "shop"
ORDER = {"items": {"tea": 2, "mug": 1}, "card": "test-good"}
TIMEOUTS = {"exec_timeout": "2m", "read_timeout": "2m", "write_timeout": "2m"}


@pytest.fixture(scope="module")
def shop(gateway: Release, images: Images) -> Iterator[dict[str, dict[str, Any]]]:
    """What was deployed, by name."""
    specs = {}
    for name, entry in yaml.safe_load((SHOP / "stack.yml").read_text())["functions"].items():
        build = images.python if entry["lang"].startswith("python") else images.node
        specs[name] = {
            "image": build(SHOP / entry["handler"]),
            "annotations": entry.get("annotations", {}),
            "labels": {"com.qfaas.wait-timeout": "2m"},
            "envVars": TIMEOUTS,
        }
    try:
        for name, spec in specs.items():
            gateway.deploy(name, **spec).raise_for_status()
        for name in specs:
            gateway.wait_ready(name)
        yield specs
    finally:
        for name in specs:
            gateway.delete(name)


def ordering(gateway: Release) -> Load:
    return Load(
        lambda session: session.post(f"{gateway.url}/function/checkout", json=ORDER, timeout=PATIENCE)
    )


def total(answer: requests.Response) -> str:
    assert answer.ok, answer.text
    return answer.text.split("Total")[1].split()[0]


def test_either_gateway_runs_the_chain_over_quic(gateway: Release, shop: dict) -> None:
    first, second = gateway.each()
    for each in (first, second):
        answer = each.call("checkout", "POST", json=ORDER)
        assert total(answer) == "21.00"
        assert f"Charged by checkout.{FUNCTIONS}" in answer.text
        assert answer.headers["X-Qfaas-Transport"].startswith("quic-")
        assert each.call("payment", "POST", json={}).status_code == 403
    hops = set()
    for each in (first, second):
        calls = each.api("GET", "/system/live/calls", params={"hops": "true"}).json()
        hops |= {
            (hop["function"], hop["transport"])
            for call in calls
            for hop in call["hops"]
            if hop.get("transport")
        }
    chain = {(name.partition(".")[0], transport.partition("-")[0]) for name, transport in hops}
    assert {(name, transport) for name, transport in chain if name in shop} == {
        (name, "quic") for name in shop
    }


def test_the_public_service_takes_https_and_http3(cluster: Cluster, gateway: Release, shop: dict) -> None:
    order = '{"items": {"tea": 1}}'
    url = f"{gateway.tls_url}/function/pricing"
    assert gateway.session.post(url, order, verify=gateway.ca_file, timeout=DEADLINE).json()["total"] == 450
    assert "450" in cluster.run(
        QFAAS, "invoke", "pricing", "-g", gateway.tls_url, "--ca", gateway.ca_file, "-d", order
    )


def doctor(cluster: Cluster, gateway: Release) -> dict[str, dict[str, str]]:
    command = [QFAAS, "doctor", "--json", "-g", gateway.tls_url, "--ca", gateway.ca_file]
    report = json.loads(cluster.attempt("env", f"QFAAS_PASSWORD={gateway.auth[1]}", *command).stdout)
    return {finding["check"]: finding for finding in report["findings"]}


def test_the_doctor_describes_the_cluster(cluster: Cluster, gateway: Release, shop: dict) -> None:
    found = doctor(cluster, gateway)
    assert "failure" not in {finding["status"] for finding in found.values()}
    assert [found[check]["status"] for check in ("udp", "udp.workers", "functions", "queue")] == ["ok"] * 4
    assert "/qfaas-handler:test" in found["handler"]["summary"]
    assert "sandboxed" in found["isolation.gvisor"]["summary"]
    assert "functions.runtimeClasses.kata" in found["isolation.kata"]["fix"]
    assert "networkPolicy.callers" in found["encryption.clients"]["fix"]
    assert not {"isolation.process", "isolation.sandbox", "sev-snp"} & set(found)


def test_an_async_call_is_run_and_known_to_both_gateways(gateway: Release, shop: dict) -> None:
    first, second = gateway.each()
    queued = first.session.post(f"{first.url}/async-function/checkout", json=ORDER, timeout=DEADLINE)
    assert queued.status_code == 202, queued.text
    status = f"/system/async/calls/{queued.headers['X-Qfaas-Async-Id']}"
    until(lambda: second.api("GET", status).json()["state"] == "succeeded", "the call to be run")


def test_the_network_policies_allow_what_the_chain_needs(
    cluster: Cluster, gateway: Release, shop: dict
) -> None:
    """The cluster does not enforce them, so they are held against the connections that it has seen."""
    assert total(gateway.call("checkout", "POST", json=ORDER)) == "21.00"
    flows = observed_flows(cluster, [gateway.namespace, FUNCTIONS])
    kinds = {(flow.source.namespace, flow.target.namespace, flow.protocol, flow.port) for flow in flows}
    assert kinds >= {
        (gateway.namespace, FUNCTIONS, "UDP", 8444),
        (FUNCTIONS, gateway.namespace, "UDP", 8444),
        (gateway.namespace, gateway.namespace, "TCP", 4222),
    }
    assert refused(cluster, flows) == []

    call = next(flow for flow in flows if flow.source.namespace == FUNCTIONS)
    queue = next(flow.target for flow in flows if flow.port == 4222)
    unwanted = [
        call._replace(protocol="TCP", port=8083),
        call._replace(protocol="TCP", port=4222, target=queue),
        call._replace(target=call.source),
    ]
    assert refused(cluster, unwanted) == unwanted


def test_the_chain_comes_back_from_zero(cluster: Cluster, gateway: Release, shop: dict) -> None:
    resting = ("checkout", "pricing")
    for name in resting:
        scaled = gateway.api(
            "POST", f"/system/scale-function/{name}", json={"serviceName": name, "replicas": 0}
        )
        assert scaled.ok, scaled.text
    selector = f"faas_function in ({','.join(resting)})"
    until(lambda: not cluster.items("pods", selector=selector), "their pods to go")

    answer = gateway.call("checkout", "POST", json=ORDER, timeout=PATIENCE)
    assert total(answer) == "21.00"
    assert answer.headers["X-Qfaas-Transport"] == "quic-0rtt"


def test_a_function_is_updated_under_load(
    cluster: Cluster, gateway: Release, images: Images, shop: dict
) -> None:
    dearer = images.python((SHOP / "pricing" / "handler.py").read_text().replace("450", "500"))
    (old,) = (pod["metadata"]["name"] for pod in cluster.ready_pods(FUNCTIONS, "faas_function=pricing"))
    with ordering(gateway) as load:
        assert set(map(total, load.wait_for(10))) == {"21.00"}
        gateway.update("pricing", **{**shop["pricing"], "image": dearer}).raise_for_status()
        until(
            lambda: old not in {pod["metadata"]["name"] for pod in cluster.items("pods")}, "the old pod to go"
        )
        assert set(map(total, load.wait_for(10))) == {"22.00"}


def test_an_upgrade_replaces_the_gateways_under_load_and_keeps_their_secrets(
    cluster: Cluster, gateway: Release, shop: dict
) -> None:
    def lasting() -> list[Any]:
        secrets = [gateway.secret(name) for name in ("qfaas-authority", "basic-auth", "qfaas-nats")]
        pods = cluster.ready_pods(FUNCTIONS, f"faas_function in ({','.join(shop)})")
        pods += cluster.ready_pods(gateway.namespace, "app.kubernetes.io/component=nats")
        return [*secrets, *(pod["metadata"]["uid"] for pod in pods)]

    before, old = lasting(), {each.pod for each in gateway.each()}
    with ordering(gateway) as load:
        load.wait_for(10)
        gateway.upgrade({"gateway": {"podAnnotations": {"replaces": min(old)}}})
        load.wait_for(10)
    assert any(answer.headers.get("Connection") == "close" for answer in load.answers)
    new = {each.pod for each in gateway.each()}
    assert (len(new), new & old) == (2, set())
    assert lasting() == before
    assert set(shop) <= set(gateway.functions())
    gateway.wait_queue()


def test_a_function_of_faas_netes_is_migrated_and_reverted_under_load(
    cluster: Cluster, gateway: Release, images: Images
) -> None:
    def template() -> dict[str, Any]:
        return cluster.get("deployment", "veteran")["spec"]["template"]

    def migrate(*flags: str) -> set[str]:
        """Returns the transports of the calls that follow."""
        old = {pod["metadata"]["name"] for pod in cluster.items("pods", selector="faas_function=veteran")}
        cluster.run(QFAAS, "migrate", *flags, "veteran")
        until(
            lambda: not old & {pod["metadata"]["name"] for pod in cluster.items("pods")}, "the old pod to go"
        )
        return {answer.headers["X-Qfaas-Transport"].partition("-")[0] for answer in load.wait_for(10)}

    cluster.apply(*openfaas_shapes.function("veteran", images.self_reliant()))
    try:
        gateway.wait_ready("veteran")
        before, found = template(), doctor(cluster, gateway)
        assert "calls to veteran.openfaas-fn are in plain text" in found["encryption"]["summary"]
        assert "veteran" not in found["udp.workers"]["summary"]
        with Load(
            lambda session: session.post(f"{gateway.url}/function/veteran", "echo", timeout=PATIENCE)
        ) as load:
            assert {answer.headers["X-Qfaas-Transport"] for answer in load.wait_for(10)} == {"tcp"}
            assert migrate() == {"quic"}
            assert migrate("--revert") == {"tcp"}
        assert {answer.text for answer in load.answers} == {"echo"}
        assert template() == before
    finally:
        cluster.kubectl("delete", "deployment,service", "veteran", "--namespace", FUNCTIONS, "--wait=false")
