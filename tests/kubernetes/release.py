"""An installation of the chart, and clients for its gateways."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests

from cluster import FUNCTIONS, Cluster, is_ready, until
from harness import ROOT, Up

CHART = str(ROOT / "deploy")
SMALL = {"requests": {"cpu": "10m", "memory": "32Mi"}}
"""The node may have only two cores to promise."""


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both else value
    return result


class Client(Up):
    """The calls of `Up`, to gateways that the cluster runs."""

    def __init__(self, host: str, data_dir: Path, pod: str | None = None) -> None:
        self.pod = pod
        self.data_dir = data_dir
        ports = {"http": 8080, "https": 8443, "metrics": 8082, "dashboard": 8083}
        self.addresses = {name: f"{host}:{port}" for name, port in ports.items()}
        self.session = requests.Session()
        self.session.trust_env = False
        # A kept connection would always reach the same gateway, which a test may since have stopped.
        self.session.headers["Connection"] = "close"


class Release(Client):
    """Calls go through its Service."""

    def __init__(self, cluster: Cluster, namespace: str, values: Mapping[str, Any]) -> None:
        self.cluster, self.namespace, self.values = cluster, namespace, values
        self.selector = "app=qfaas-gateway"
        self.notes = self.upgrade({})
        super().__init__(cluster.service_address("qfaas", namespace), cluster.folder / namespace)
        self.data_dir.mkdir(exist_ok=True)
        authority = values.get("authority", {}).get("secret", "qfaas-authority")
        self.ca_file.write_bytes(self.secret(authority)["tls.crt"])
        for name, value in self.secret("basic-auth").items():
            (self.data_dir / name).write_bytes(value)

    def upgrade(self, changes: Mapping[str, Any], *flags: str) -> str:
        """Returns what Helm printed, once only the new gateways are left."""
        values = merged(self.values, changes)
        command = ["upgrade", "--install", "qfaas", CHART, "--namespace", self.namespace, "--values=-"]
        output = self.cluster.helm(*command, *flags, stdin=json.dumps(values))
        self.wait_gateways()
        return output

    def wait_gateways(self) -> None:
        def settled() -> bool:
            pods = self.cluster.items("pods", self.namespace, self.selector)
            crashes = [
                each["restartCount"] for pod in pods for each in pod["status"].get("containerStatuses", [])
            ]
            assert max(crashes, default=0) < 3, self.logs()
            return bool(pods) and all(map(is_ready, pods))

        # A failure shows the logs sooner than waiting for the rollout would.
        until(settled, "the gateways")
        self.cluster.wait_rollout("qfaas-gateway", self.namespace)
        until(settled, "the old gateways to leave")

    def secret(self, name: str) -> dict[str, bytes]:
        secret = self.cluster.get("secret", name, self.namespace)
        assert secret, f"there is no Secret {name}"
        return {key: base64.b64decode(value) for key, value in secret["data"].items()}

    def each(self) -> list[Client]:
        """One for each ready gateway."""
        pods = self.cluster.ready_pods(self.namespace, self.selector)
        return [Client(pod["status"]["podIP"], self.data_dir, pod["metadata"]["name"]) for pod in pods]

    def wait_ready(self, name: str, replicas: int = 1, namespace: str = FUNCTIONS) -> None:
        """Until every gateway knows of that many ready replicas."""

        def available(gateway: Client) -> int | None:
            status = gateway.api("GET", f"/system/function/{name}", params={"namespace": namespace})
            return status.json().get("availableReplicas", 0) if status.ok else None

        until(lambda: set(map(available, self.each())) == {replicas}, f"{replicas} ready of {name}")

    def wait_queue(self) -> None:
        """Gateways serve before NATS does."""
        self.cluster.wait_rollout("qfaas-nats", self.namespace, "statefulset")
        until(lambda: all(each.api("GET", "/system/async/queues").ok for each in self.each()), "the queue")

    def logs(self) -> str:
        flags = ["--namespace", self.namespace, "--selector", self.selector, "--prefix", "--tail=200"]
        return self.cluster.attempt("kubectl", "logs", *flags).stdout
