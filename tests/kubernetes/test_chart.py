"""What the chart renders and refuses. These need no cluster."""

from __future__ import annotations

import json
import subprocess
from typing import Any

import pytest
import yaml

from cluster import tool
from harness import DEADLINE, ROOT
from release import CHART, merged
from scripts.images import version

LEAST = {"images": {"registry": "registry.example/team"}}
EVERYTHING = {
    "images": {"pullSecrets": ["pull"]},
    "public": {"enabled": True, "loadBalancerSourceRanges": ["192.0.2.0/24"]},
    "tls": {"secret": "certificate", "port": 443},
    "openfaas": {"gatewayService": True},
    "functions": {"moreNamespaces": ["staging"], "handlerResources": {"limits": {"memory": "64Mi"}}},
    "networkPolicy": {"callers": [{"podSelector": {}}], "dashboard": [{"podSelector": {}}]},
    "nats": {"bundled": {"replicas": 3, "tolerations": [{"operator": "Exists"}]}},
    "confidential": {"policyConfigMap": "policy"},
    "envoy": {"enabled": True, "hosts": {"shop.example": {"function": "checkout"}}},
}
MONITORING = {
    "monitoring": {"podMonitor": True, "alerts": True, "grafana": True, "labels": {"release": "mine"}}
}


def helm(*args: str, values: dict[str, Any]) -> subprocess.CompletedProcess[str]:
    command = [tool("helm"), *args, CHART, "--namespace=openfaas", "--values=-"]
    given = json.dumps(merged(LEAST, values))
    return subprocess.run(command, input=given, capture_output=True, text=True, timeout=DEADLINE)


def render(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By `KIND/NAME`."""
    done = helm("template", "qfaas", values=values)
    assert done.returncode == 0, done.stderr
    return {f"{it['kind']}/{it['metadata']['name']}": it for it in yaml.safe_load_all(done.stdout) if it}


def gateway_variables(objects: dict[str, dict[str, Any]]) -> dict[str, Any]:
    (container,) = objects["Deployment/qfaas-gateway"]["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]}


@pytest.mark.parametrize("values", [{}, {**EVERYTHING, **MONITORING}], ids=["least", "everything"])
def test_helm_finds_nothing_to_warn_of(values: dict[str, Any]) -> None:
    done = helm("lint", "--strict", values=values)
    assert done.returncode == 0, done.stdout + done.stderr


def test_its_default_tag_is_the_one_that_make_images_pushes() -> None:
    image = gateway_variables(render({}))["QFAAS_HANDLER_IMAGE"]
    assert image == f"registry.example/team/qfaas-handler:{version()}"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"gatway": {}}, "gatway"),
        ({"gateway": {"replica": 3}}, "replica"),
        ({"gateway": {"replicas": 0}}, "/gateway/replicas"),
        ({"gateway": {"transport": "tcp"}}, "/gateway/transport"),
        ({"gateway": {"shutdownDelay": "soon"}}, "/gateway/shutdownDelay"),
        ({"gateway": {"resources": {"limits": {"memory": "1GB"}}}}, "/gateway/resources/limits/memory"),
        ({"runAsUser": 0}, "/runAsUser"),
        ({"tls": {"port": 8444}}, "/tls/port"),
        ({"images": {"registry": "https://registry.example"}}, "/images/registry"),
        ({"images": {"registry": ""}}, "make images"),
        ({"functions": {"runtimeClasses": {"gviser": "runsc"}}}, "gviser"),
        ({"functions": {"namespace": "openfaas"}}, "authority's key"),
        ({"functions": {"moreNamespaces": ["openfaas"], "clusterWide": True}}, "authority's key"),
        ({"networkPolicy": {"callers": [{"podselector": {}}]}}, "podselector"),
        ({"nats": {"bundled": {"replicas": 2}}}, "/nats/bundled/replicas"),
        ({"nats": {"url": "nats://user:password@queue"}}, "/nats/url"),
        ({"nats": {"url": "nats://queue", "secret": "login"}}, "nats.keys"),
        ({"nats": {"user": "me"}}, "nats.url"),
        ({"envoy": {"enabled": True}}, "tls.secret"),
    ],
)
def test_a_bad_value_is_refused_by_name(values: dict[str, Any], named: str) -> None:
    done = helm("template", "qfaas", values=values)
    assert done.returncode != 0
    assert named in done.stderr


def test_variables_reach_the_gateway_as_they_were_written() -> None:
    source = {"secretKeyRef": {"name": "otel", "key": "headers"}}
    text = 'a: "b"\n{{ c }} # é'
    env = {"QFAAS_QUEUE_MAX_CALLS": 2_000_000, "QFAAS_NETWORK_POLICY": False, "A": text, "B": source}
    expected = {**env, "QFAAS_QUEUE_MAX_CALLS": "2000000", "QFAAS_NETWORK_POLICY": "false"}
    assert gateway_variables(render({"gateway": {"env": env}})).items() >= expected.items()


def test_behind_envoy_an_upgrade_waits_for_dns() -> None:
    delays = [gateway_variables(render(values))["QFAAS_SHUTDOWN_DELAY"] for values in ({}, EVERYTHING)]
    assert delays == ["5s", "35s"]
    assert render(EVERYTHING)["Deployment/qfaas-gateway"]["spec"]["minReadySeconds"] == 35


def test_by_default_nothing_is_public_or_holds_in_the_whole_cluster() -> None:
    objects = render({}).values()
    assert not [it for it in objects if it["kind"].startswith("Cluster") or "type" in it.get("spec", {})]


def test_with_its_secrets_supplied_it_renders_the_same_each_time() -> None:
    values = {"basicAuth": {"create": False}, "nats": {"secret": "queue"}}
    assert render(values) == render(values)


def test_it_carries_the_alert_rules_and_the_grafana_dashboard() -> None:
    objects, folder = render(MONITORING), ROOT / "deploy" / "monitoring"
    assert objects["PrometheusRule/qfaas"]["spec"] == yaml.safe_load((folder / "alerts.yml").read_text())
    assert objects["ConfigMap/qfaas-grafana"]["data"]["qfaas.json"] == (folder / "grafana.json").read_text()
    assert objects["PodMonitor/qfaas"]["metadata"]["labels"]["release"] == "mine"
