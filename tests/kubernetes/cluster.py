"""A real Kubernetes cluster of one node, and what a test does to it as its administrator."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import requests
import yaml

import components
from harness import DEADLINE, eventually, unavailable
from node import ADDRESS, TOOLS, Node

T = TypeVar("T")

FUNCTIONS = "openfaas-fn"
PATIENCE = 5 * DEADLINE
"""Seconds for pods to come or go, which on a busy machine takes thirty times as long."""


def tool(name: str) -> str:
    path = TOOLS / "bin" / name
    if not path.exists():
        unavailable(f"{name} is not installed: run `make test-kubernetes`")
    return str(path)


def until(check: Callable[[], T | None], what: str) -> T:
    """`eventually`, for what the cluster does."""
    return eventually(check, what, PATIENCE, pause=0.25)


def resource(kind: str, name: str, namespace: str | None = None, /, **fields: Any) -> dict[str, Any]:
    """`kind` is `Secret`, or with its API `apps/v1/Deployment`."""
    version, _, kind = kind.rpartition("/")
    metadata = {"name": name, "namespace": namespace, **fields.pop("metadata", {})}
    return {"apiVersion": version or "v1", "kind": kind, "metadata": metadata, **fields}


def is_ready(pod: Mapping[str, Any]) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Cluster:
    """Its methods work from the node's network."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.folder = node.folder
        self.kubeconfig = node.folder / "admin.conf"
        self.variables = {**node.variables, "KUBECONFIG": str(self.kubeconfig)}

    def start(self) -> None:
        tool("kube-apiserver")
        components.write_settings(self.folder)
        for program, args in components.FIRST.items():
            self.node.run(program, *args)
        until(self._api_ready, "the API server")
        self.kubectl("create", "clusterrolebinding", "logs", "--clusterrole=cluster-admin", "--user=api")
        for program, args in components.THEN.items():
            self.node.run(program, *args)
        until(lambda: self.node.is_sound() and any(map(is_ready, self.items("nodes"))), "the node")
        self.kubectl("taint", "nodes", "--all", "node.kubernetes.io/not-ready-")

    def _request(self, path: str, **params: str) -> requests.Response:
        token = yaml.safe_load(self.kubeconfig.read_text())["users"][0]["user"]["token"]
        with requests.Session() as session:
            session.trust_env, session.verify = False, str(self.folder / "api.crt")
            session.headers["Authorization"] = f"Bearer {token}"
            return session.get(f"https://{ADDRESS}:6443{path}", params=params, timeout=DEADLINE)

    def _api_ready(self) -> bool:
        with contextlib.suppress(requests.ConnectionError):
            return self.node.is_sound() and self._request("/readyz").ok
        return False

    @contextlib.contextmanager
    def api_server_down(self) -> Iterator[None]:
        self.node.kill("kube-apiserver")
        try:
            yield
        finally:
            self.node.run("kube-apiserver", *components.FIRST["kube-apiserver"])
            until(self._api_ready, "the API server to return")

    def attempt(self, *command: str | Path, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
        """Runs a command that has the administrator's KUBECONFIG, and may fail."""
        return subprocess.run(
            command,
            env=self.variables,
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )

    def run(self, *command: str | Path, stdin: str | None = None) -> str:
        done = self.attempt(*command, stdin=stdin)
        assert done.returncode == 0, f"{' '.join(map(str, command))}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def kubectl(self, *args: str, stdin: str | None = None) -> str:
        return self.run(tool("kubectl"), *args, stdin=stdin)

    def helm(self, *args: str, stdin: str | None = None) -> str:
        return self.run(tool("helm"), *args, stdin=stdin)

    def apply(self, *objects: Mapping[str, Any]) -> None:
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--validate=false", "--filename=-", stdin=listing)

    def get(self, kind: str, name: str, namespace: str = FUNCTIONS) -> dict[str, Any] | None:
        found = self.kubectl(
            "get", kind, name, "--namespace", namespace, "--ignore-not-found", "--output=json"
        )
        return json.loads(found) if found else None

    def items(self, kind: str, namespace: str = FUNCTIONS, selector: str = "") -> list[dict[str, Any]]:
        if kind in ("pod", "pods"):
            # These are polled, and kubectl takes a tenth of a second of CPU to start.
            response = self._request(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
            response.raise_for_status()
            return response.json()["items"]
        found = self.kubectl("get", kind, "--namespace", namespace, "--selector", selector, "--output=json")
        return json.loads(found)["items"]

    def ready_pods(self, namespace: str, selector: str) -> list[dict[str, Any]]:
        return [pod for pod in self.items("pods", namespace, selector) if is_ready(pod)]

    def wait_rollout(self, name: str, namespace: str = FUNCTIONS, kind: str = "deployment") -> None:
        self.kubectl(
            "rollout", "status", f"{kind}/{name}", "--namespace", namespace, f"--timeout={PATIENCE}s"
        )

    def kill_container(self, namespace: str, pod: str, container: str) -> None:
        """By SIGKILL, as in a crash. Returns once its sockets are closed."""
        statuses = self.get("pod", pod, namespace)["status"]["containerStatuses"]
        task = next(it["containerID"] for it in statuses if it["name"] == container).partition("://")[2]
        address = f"--address=/proc/{self.node.pid}/root/run/containerd/containerd.sock"
        tasks = [tool("ctr"), address, "--namespace=k8s.io", "task"]
        self.run(*tasks, "kill", "--signal=KILL", task)
        until(lambda: not re.search(f"{task} .*RUNNING", self.run(*tasks, "list")), f"{container} to end")

    def service_address(self, name: str, namespace: str) -> str:
        service = self.get("service", name, namespace)
        assert service, f"there is no Service {name} in {namespace}"
        return service["spec"]["clusterIP"]

    def add_volume(self, name: str) -> None:
        """One for a claim to bind to, as a provisioner would make."""
        path = self.folder / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        spec = {
            "capacity": {"storage": "20Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        self.apply(resource("PersistentVolume", name, spec=spec))

    def report(self) -> str:
        """What to look at after a failure."""
        warnings = ["events", "--field-selector=type=Warning", "--sort-by=lastTimestamp"]
        listings = (
            self.attempt(tool("kubectl"), "get", "-A", *what) for what in (["pods", "-owide"], warnings)
        )
        return "\n".join(line for each in listings for line in each.stdout.splitlines()[-30:])


@contextlib.contextmanager
def running(folder: Path, stay: bool) -> Iterator[Cluster]:
    """Finds the cluster in `folder` or starts one, and puts this thread on its network."""
    node = Node(folder)
    started = folder / "started"
    found = bool(node.pid) and started.exists()
    try:
        if not found:
            node.stop()
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            node.start(stay)
        with node.network():
            cluster = Cluster(node)
            if not found:
                cluster.start()
                started.touch()
            yield cluster
    finally:
        if not stay:
            node.stop()
