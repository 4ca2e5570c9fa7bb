"""Judges connections between pods by the cluster's NetworkPolicies, as a network that enforces them would."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cluster import Cluster

# The first address is the caller's. The answers' source is the pod that a Service has chosen.
CONNECTION = re.compile(r" (tcp|udp) .*? src=(\S+) .*? src=(\S+) dst=\S+ sport=(\d+)")


class Pod(NamedTuple):
    namespace: str
    labels: Mapping[str, str]


class Flow(NamedTuple):
    source: Pod
    target: Pod
    protocol: str
    port: int


def observed_flows(cluster: Cluster, namespaces: Sequence[str]) -> list[Flow]:
    """From the node's connection tracking, those whose two ends are still there."""
    pods = {
        pod["status"]["podIP"]: Pod(namespace, pod["metadata"]["labels"])
        for namespace in namespaces
        for pod in cluster.ready_pods(namespace, "")
    }
    table = Path(f"/proc/{cluster.node.pid}/net/nf_conntrack").read_text()
    return [
        Flow(pods[source], pods[target], protocol.upper(), int(port))
        for protocol, source, target, port in CONNECTION.findall(table)
        if source in pods and target in pods
    ]


def selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    def holds(key: str, operator: str, values: Sequence[str] = ()) -> bool:
        return {"Exists": key in labels, "In": labels.get(key) in values}[operator]

    expressions = all(holds(**each) for each in selector.get("matchExpressions", []))
    return expressions and selector.get("matchLabels", {}).items() <= labels.items()


def admits(rule: Mapping[str, Any], flow: Flow) -> bool:
    def is_source(peer: Mapping[str, Any]) -> bool:
        name = "kubernetes.io/metadata.name"
        namespaces = peer.get("namespaceSelector", {"matchLabels": {name: flow.target.namespace}})
        pods = peer.get("podSelector", {})
        return selects(namespaces, {name: flow.source.namespace}) and selects(pods, flow.source.labels)

    port = {"protocol": flow.protocol, "port": flow.port}
    return port in rule.get("ports", [port]) and ("from" not in rule or any(map(is_source, rule["from"])))


def refused(cluster: Cluster, flows: Sequence[Flow]) -> list[Flow]:
    namespaces = {flow.target.namespace for flow in flows}
    policies = {name: [it["spec"] for it in cluster.items("networkpolicies", name)] for name in namespaces}

    def is_refused(flow: Flow) -> bool:
        applying = [
            it for it in policies[flow.target.namespace] if selects(it["podSelector"], flow.target.labels)
        ]
        return bool(applying) and not any(
            admits(rule, flow) for it in applying for rule in it.get("ingress", [])
        )

    return list(filter(is_refused, flows))
