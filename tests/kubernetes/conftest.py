"""One real cluster and one installation of the chart, which the tests share.

With QFAAS_TEST_CLUSTER=FOLDER the cluster stays up for the next run, for an hour at most. Then
`. FOLDER/env` gives a shell `kubectl` and `helm` for it, and `stop_cluster`.
"""

from __future__ import annotations

import fcntl
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from cluster import FUNCTIONS, PATIENCE, Cluster, resource, running
from components import REGISTRY
from function_images import Images
from harness import BIN_DIR, ROOT, need, unavailable
from image_registry import Registry
from node import ADDRESS, TOOLS
from release import SMALL, Release, merged
from scripts.images import publish

PUBLIC_PORT = 30443


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.parent == Path(__file__).parent and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(3 * PATIENCE))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Function) -> Any:
    report = yield
    given = item.funcargs or {}
    if report.failed and "cluster" in given:
        report.sections.append(("cluster", given["cluster"].report()))
        report.sections += [(name, it.logs()) for name, it in given.items() if isinstance(it, Release)]
    return report


def write_shell_functions(file: Path, cluster: Cluster) -> None:
    enter = shlex.join(
        ["nsenter", "--net", f"--target={cluster.node.pid}", "env", f"KUBECONFIG={cluster.kubeconfig}"]
    )
    paths = f"PYTHONPATH={ROOT}/tests:{Path(__file__).parent}"
    stop = f"import node, pathlib; node.Node(pathlib.Path({str(cluster.folder)!r})).stop()"
    stop = shlex.join(["flock", str(file.with_name("lock")), "env", paths, sys.executable, "-c", stop])
    tools = (f'{name}() {{ {enter} {TOOLS}/bin/{name} "$@"; }}\n' for name in ("kubectl", "helm"))
    file.write_text(f"{''.join(tools)}stop_cluster() {{ {stop}; }}\n")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    if os.geteuid() != 0:
        unavailable("a cluster needs root")
    if not Path("/sys/fs/cgroup/memory").is_dir():
        unavailable("the tests' cluster needs cgroup v1 or the hybrid layout")
    kept = os.environ.get("QFAAS_TEST_CLUSTER")
    folder = Path(kept).resolve() if kept else tmp_path_factory.mktemp("kubernetes")
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with running(folder / "qfaas-cluster", stay=bool(kept)) as cluster:
            write_shell_functions(folder / "env", cluster)
            yield cluster


@pytest.fixture(scope="session")
def images(cluster: Cluster) -> Iterator[Images]:
    with Registry(cluster.folder / "registry", REGISTRY) as registry:
        yield Images(registry)


@pytest.fixture(scope="session")
def base_values(cluster: Cluster, images: Images) -> dict[str, Any]:
    """What any installation needs here. The images are those of `make images`."""
    need("skopeo")
    pushed = publish(BIN_DIR, cluster.folder / "images", REGISTRY, "test", insecure=True)
    return {
        **pushed,
        "gateway": {"resources": SMALL, "env": {"QFAAS_INSECURE_REGISTRY": REGISTRY}},
        "nats": {"bundled": {"image": images.nats(), "resources": SMALL}},
    }


@pytest.fixture(scope="session")
def gateway(cluster: Cluster, base_values: dict[str, Any]) -> Release:
    """Two gateways and NATS, in a namespace that admits only pods of the strictest standard."""
    strict = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    cluster.apply(
        resource("Namespace", "openfaas", metadata=strict),
        resource("ConfigMap", "attestation", "openfaas", data={"policy.toml": "version = 1\n"}),
        *(resource("node.k8s.io/v1/RuntimeClass", name, handler="runc") for name in ("sandboxed", "guest")),
    )
    cluster.add_volume("queue")
    values = {
        "functions": {
            "clusterWide": True,
            "moreNamespaces": ["staging"],
            "runtimeClasses": {"gvisor": "sandboxed", "confidential": "guest"},
        },
        "confidential": {"policyConfigMap": "attestation"},
        "public": {"enabled": True, "type": "NodePort", "nodePort": PUBLIC_PORT},
        "tls": {"hosts": [ADDRESS]},
    }
    release = Release(cluster, "openfaas", merged(base_values, values))
    release.addresses["https"] = f"{ADDRESS}:{PUBLIC_PORT}"
    release.wait_queue()
    return release


@pytest.fixture
def deploy(gateway: Release) -> Iterator[Callable[..., None]]:
    """`deploy("echo", image=images.shell())` waits until it is ready. The test's end deletes it."""
    deployed = []

    def deploy(name: str, wait: bool = True, **spec: Any) -> None:
        namespace = spec.get("namespace", FUNCTIONS)
        deployed.append({"functionName": name, "namespace": namespace})
        answer = gateway.deploy(name, **spec)
        assert answer.ok, answer.text
        if wait:
            gateway.wait_ready(name, int(spec.get("labels", {}).get("com.openfaas.scale.min", 1)), namespace)

    yield deploy
    for request in deployed:
        gateway.api("DELETE", json=request)
