"""A second installation, unlike the first: beside OpenFaaS, held to two namespaces, with its owner's NATS,
authority and certificate. The tests follow its life, in order."""

from __future__ import annotations

import base64
import contextlib
import hmac
import json
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import pytest
import requests

import openfaas_shapes
from cluster import PATIENCE, Cluster, resource, until
from components import make_certificate
from function_images import Images
from harness import DEADLINE, QFAAS, write_files
from load import Load
from node import ADDRESS
from release import CHART, SMALL, Client, Release, merged

OLD, OLD_FUNCTIONS, MORE_FUNCTIONS = "old", "old-fn", "more-fn"
LOGIN = {"basic-auth-user": "operator", "basic-auth-password": "from-before"}
CERTIFICATE_SECONDS = 90
PUBLIC = f"https://{ADDRESS}:30444"
CHAINED = "wget -qO- --post-data 'echo inner' $QFAAS_GATEWAY_URL/function/lasting"


def secret(name: str, data: dict[str, bytes]) -> dict[str, Any]:
    return resource(
        "Secret", name, OLD, data={key: base64.b64encode(it).decode() for key, it in data.items()}
    )


def tls_secret(name: str, files: tuple[Path, Path]) -> dict[str, Any]:
    return secret(name, {f"tls{file.suffix}": file.read_bytes() for file in files})


def wait_answer(client: Client, url: str, **options: Any) -> str:
    """A Service that has only just got its pods may still refuse."""

    def attempt() -> str | None:
        try:
            answer = client.session.post(url, "echo", timeout=DEADLINE, **options)
        except OSError:
            return None
        return answer.text if answer.ok else None

    return until(attempt, f"an answer from {url}")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, Path]:
    return make_certificate(tmp_path_factory.mktemp("own") / "own", ADDRESS)


@pytest.fixture(scope="module")
def openfaas(images: Images, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A chart that stands in for OpenFaaS's."""
    login = resource("Secret", "basic-auth", OLD, stringData=LOGIN)
    objects = [login, *openfaas_shapes.gateway(images.self_reliant(), OLD)]
    files = {f"templates/{it['kind']}.yaml": json.dumps(it) for it in objects}
    chart = tmp_path_factory.mktemp("openfaas")
    write_files(chart, {"Chart.yaml": "{apiVersion: v2, name: openfaas, version: 1.0.0}", **files})
    return chart


@pytest.fixture(scope="module")
def beside(
    cluster: Cluster,
    images: Images,
    gateway: Release,
    base_values: dict[str, Any],
    certificate: tuple[Path, Path],
    openfaas: Path,
) -> Iterator[Release]:
    cluster.kubectl("delete", "namespace", OLD, OLD_FUNCTIONS, MORE_FUNCTIONS, "--ignore-not-found")
    cluster.apply(
        *(resource("Namespace", name) for name in (OLD, OLD_FUNCTIONS)),
        *openfaas_shapes.function("veteran", images.self_reliant(), OLD_FUNCTIONS),
        tls_secret("own", certificate),
        tls_secret("own-authority", make_certificate(certificate[0].with_name("authority"))),
        secret("queue", gateway.secret("qfaas-nats")),
    )
    cluster.helm("install", "openfaas", str(openfaas), "--namespace", OLD)

    url, keys = f"tls://qfaas-nats.{gateway.namespace}.svc", {"token": "token", "ca": "ca.crt"}
    values = {
        "gateway": {"replicas": 1, "certificateLifetime": f"{CERTIFICATE_SECONDS}s"},
        "functions": {"namespace": OLD_FUNCTIONS, "moreNamespaces": [MORE_FUNCTIONS]},
        "nats": {"url": url, "secret": "queue", "keys": keys, "prefix": OLD},
        "authority": {"secret": "own-authority"},
        "tls": {"secret": "own", "port": 443},
        "public": {"enabled": True, "type": "NodePort", "nodePort": int(PUBLIC.rpartition(":")[2])},
    }
    try:
        release = Release(cluster, OLD, merged(base_values, values))
        release.wait_ready("veteran", namespace=OLD_FUNCTIONS)
        yield release
    finally:
        cluster.kubectl("delete", "namespace", OLD, OLD_FUNCTIONS, MORE_FUNCTIONS, "--wait=false")


@pytest.fixture(scope="module")
def lasting(cluster: Cluster, beside: Release, images: Images) -> dict:
    """The pod of a function that runs the script that it is sent, and can read the secret `word`."""
    beside.api("POST", "/system/secrets", json={"name": "word", "value": "sesame"}).raise_for_status()
    spec = {"image": images.shell(fprocess="sh"), "secrets": ["word"], "limits": {"memory": "128m"}}
    beside.deploy("lasting", **spec).raise_for_status()
    beside.wait_ready("lasting", namespace=OLD_FUNCTIONS)
    return cluster.ready_pods(OLD_FUNCTIONS, "faas_function=lasting")[0]


def test_it_takes_the_password_and_the_functions_that_are_there(cluster: Cluster, beside: Release) -> None:
    assert beside.auth == tuple(LOGIN.values())
    assert list(beside.functions()) == ["veteran"]
    assert beside.api("GET", auth=("admin", "guess")).status_code == 401
    assert beside.call("veteran", "POST", data="echo").text == "echo"
    assert "OpenFaaS is here too" in beside.notes
    assert wait_answer(beside, f"http://{cluster.service_address('gateway', OLD)}:8080") == "OpenFaaS"


def test_its_rights_are_enough_to_run_functions(beside: Release, lasting: dict) -> None:
    answer = beside.call("lasting", "POST", data="cat /var/openfaas/secrets/word")
    assert (answer.text, answer.headers["X-Qfaas-Transport"]) == ("sesame", "quic-0rtt")
    assert beside.api("GET", "/system/logs", params={"name": "lasting"}).ok
    assert set(beside.api("GET", "/system/namespaces").json()) == {OLD_FUNCTIONS, MORE_FUNCTIONS}
    nowhere = {"namespace": MORE_FUNCTIONS, "constraints": ["node=none"]}
    assert beside.deploy("brief", image="127.0.0.1:1/none:1", **nowhere).ok
    assert beside.update("brief", image="127.0.0.1:1/none:2", **nowhere).ok
    assert beside.api("DELETE", json={"functionName": "brief", "namespace": MORE_FUNCTIONS}).ok
    assert "forbidden" not in beside.logs().lower()


def test_a_memory_limit_written_for_docker_means_mebibytes(beside: Release, lasting: dict) -> None:
    assert lasting["spec"]["containers"][0]["resources"]["limits"] == {"memory": "128Mi"}
    assert beside.functions()["lasting"]["limits"] == {"memory": "128m"}


def test_a_release_next_to_it_needs_other_function_namespaces_and_leads_itself(
    cluster: Cluster, beside: Release
) -> None:
    there = ["--namespace", OLD]
    install = ["helm", "install", "blue", CHART, *there, "--values=-"]
    refused = cluster.attempt(*install, stdin=json.dumps(beside.values))
    assert refused.returncode != 0
    assert f"release qfaas in {OLD} already serves the functions in {OLD_FUNCTIONS}" in refused.stderr

    apart = {
        "functions": {"namespace": "blue-fn", "moreNamespaces": []},
        "nats": {"prefix": "blue"},
        "public": {"enabled": False},
    }
    cluster.run(*install, stdin=json.dumps(merged(beside.values, apart)))
    try:
        logs = ["kubectl", "logs", "deployment/blue-qfaas-gateway", *there]
        until(lambda: "this gateway scales" in cluster.attempt(*logs).stdout, "the younger gateway to lead")
    finally:
        cluster.helm("uninstall", "blue", *there)
        cluster.kubectl("delete", "namespace", "blue-fn", "--wait=false")


@pytest.mark.parametrize(
    ("namespace", "action"),
    [
        (OLD, "list secrets"),
        (OLD, "get secret/own"),
        (OLD, "update secret/own-authority"),
        (OLD, "create secrets"),
        (OLD, "create deployments"),
        (OLD_FUNCTIONS, "create pods --subresource=exec"),
        (OLD_FUNCTIONS, "create rolebindings"),
        ("kube-system", "get secrets"),
        ("openfaas-fn", "list deployments"),
    ],
)
def test_and_go_no_further(cluster: Cluster, beside: Release, namespace: str, action: str) -> None:
    account = f"--as=system:serviceaccount:{OLD}:qfaas-gateway"
    asked = cluster.attempt("kubectl", "auth", "can-i", *action.split(), account, "--namespace", namespace)
    assert asked.stdout == "no\n"


def test_it_serves_its_owners_certificate(
    cluster: Cluster, beside: Release, certificate: tuple[Path, Path]
) -> None:
    assert wait_answer(beside, f"{PUBLIC}/function/veteran", verify=certificate[0]) == "echo"
    assert (
        cluster.run(QFAAS, "invoke", "veteran", "-g", PUBLIC, "--ca", certificate[0], "-d", "echo") == "echo"
    )
    headers = beside.session.get(f"{PUBLIC}/healthz", verify=certificate[0], timeout=DEADLINE).headers
    assert headers["Alt-Svc"].startswith('h3=":443"')


def test_it_takes_up_a_renewed_certificate(
    cluster: Cluster, beside: Release, certificate: tuple[Path, Path]
) -> None:
    cluster.apply(tls_secret("own", make_certificate(certificate[0].with_suffix(""), ADDRESS)))
    assert (
        wait_answer(Client(ADDRESS, beside.data_dir), f"{PUBLIC}/function/veteran", verify=certificate[0])
        == "echo"
    )


def test_it_queues_on_its_owners_nats(cluster: Cluster, beside: Release) -> None:
    assert cluster.items("statefulsets", OLD) == []
    until(lambda: beside.api("GET", "/system/async/queues").ok, "the queue")
    queued = beside.session.post(f"{beside.url}/async-function/veteran", timeout=DEADLINE)
    status = f"/system/async/calls/{queued.headers['X-Qfaas-Async-Id']}"
    until(lambda: beside.api("GET", status).json()["state"] == "succeeded", "the call to be run")


def test_it_takes_the_gateway_service_gives_it_back_and_outlives_openfaas(
    cluster: Cluster, beside: Release, openfaas: Path, tmp_path: Path
) -> None:
    """By the steps of docs/migrating.md."""
    url = f"http://{cluster.service_address('gateway', OLD)}:8080/function/veteran"
    taking, there = ["--take-ownership", "--force-conflicts"], ["--namespace", OLD]
    beside.values = merged(beside.values, {"openfaas": {"gatewayService": True}})

    def call(session: requests.Session) -> requests.Response:
        # A connection that is kept stays with the pod that it first reached.
        return session.post(url, "echo", headers={"Connection": "close"}, timeout=PATIENCE)

    def wait_all_say(text: str) -> None:
        until(lambda: {answer.text for answer in load.wait_for(5)} == {text}, f"the answer {text}")

    wait_answer(beside, url)
    with Load(call) as load:
        wait_all_say("OpenFaaS")
        beside.upgrade({}, *taking)
        wait_all_say("echo")
        cluster.helm("upgrade", "openfaas", str(openfaas), *there, *taking)
        wait_all_say("OpenFaaS")
        beside.upgrade({}, *taking)
        wait_all_say("echo")

        kept = ["secret/basic-auth", f"namespace/{OLD_FUNCTIONS}", "helm.sh/resource-policy=keep"]
        cluster.kubectl("annotate", "--overwrite", *there, *kept)
        write_files(tmp_path, {"Chart.yaml": "{apiVersion: v2, name: empty, version: 1.0.0}"})
        cluster.helm("upgrade", "openfaas", str(tmp_path), *there)
        cluster.helm("uninstall", "openfaas", *there)
        until(lambda: not cluster.items("pods", OLD, "app=gateway"), "the old gateway to go")
        wait_all_say("echo")


def test_envoy_can_take_the_public_side(
    cluster: Cluster, beside: Release, images: Images, certificate: tuple[Path, Path], lasting: dict
) -> None:
    word = "a long secret word"
    signature = {"header": "x-signature", "secret_env": "HOOK"}
    hosts = {ADDRESS: {"gateway": True}, "hook.test": {"function": "lasting", "signature": signature}}
    envoy = {"enabled": True, "image": images.envoy(), "replicas": 1, "threads": 1, "shutdownSeconds": 1}
    envoy |= {"resources": SMALL, "hosts": hosts, "env": {"HOOK": word}}
    # This cluster's DNS has no cache.
    beside.values = merged(beside.values, {"envoy": {**envoy, "discoverySeconds": 10}})
    beside.upgrade({})
    cluster.wait_rollout("qfaas-envoy", OLD)

    trust = {"verify": certificate[0]}
    assert wait_answer(beside, f"{PUBLIC}/function/veteran", **trust) == "echo"
    assert (
        cluster.run(QFAAS, "invoke", "veteran", "-g", PUBLIC, "--ca", certificate[0], "-d", "echo") == "echo"
    )
    assert beside.session.get(f"{PUBLIC}/system/functions", auth=beside.auth, **trust).status_code == 404
    assert beside.session.post(PUBLIC, "echo", headers={"Host": "hook.test"}, **trust).status_code == 401
    signed = {"Host": "hook.test", "X-Signature": hmac.digest(word.encode(), b"echo signed", "sha256").hex()}
    assert beside.session.post(PUBLIC, "echo signed", headers=signed, **trust).text == "signed\n"


def test_a_gateway_is_replaced_behind_envoy_under_load(
    beside: Release, certificate: tuple[Path, Path]
) -> None:
    url, (old,) = f"{PUBLIC}/function/veteran", beside.each()
    with Load(lambda session: session.post(url, "echo", verify=certificate[0], timeout=PATIENCE)) as load:
        load.wait_for(10)
        beside.upgrade({"gateway": {"podAnnotations": {"replaces": old.pod}}})
        load.wait_for(10)
    assert old.pod not in {each.pod for each in beside.each()}


def test_calls_go_on_past_the_end_of_a_certificate(cluster: Cluster, beside: Release, lasting: dict) -> None:
    """The pod's first certificate was issued before the pod was made."""
    expiry = (
        datetime.fromisoformat(lasting["metadata"]["creationTimestamp"]).timestamp() + CERTIFICATE_SECONDS
    )
    url = f"{beside.url}/function/lasting"
    with Load(lambda session: session.post(url, CHAINED, timeout=PATIENCE), 1) as load:
        until(lambda: time.time() > expiry + 1, "the first certificate to expire")
        assert {answer.text for answer in load.wait_for(10)} == {"inner\n"}
    (pod,) = cluster.ready_pods(OLD_FUNCTIONS, "faas_function=lasting")
    assert pod["status"]["containerStatuses"] == lasting["status"]["containerStatuses"]


def test_uninstalling_leaves_the_functions_and_the_password(cluster: Cluster, beside: Release) -> None:
    cluster.helm("uninstall", "qfaas", "--namespace", OLD)
    assert cluster.get("deployment", "qfaas-gateway", OLD) is None
    assert cluster.get("deployment", "veteran", OLD_FUNCTIONS)
    assert beside.secret("basic-auth") == {key: value.encode() for key, value in LOGIN.items()}


def test_a_new_installation_takes_up_the_running_functions(
    cluster: Cluster, beside: Release, lasting: dict
) -> None:
    until(lambda: not cluster.items("pods", OLD, beside.selector), "the gateways to go")
    again = Release(cluster, OLD, merged(beside.values, {"envoy": {"enabled": False}}))

    def chained() -> bool:
        with contextlib.suppress(requests.ConnectionError):
            return again.call("lasting", "POST", data=CHAINED).text == "inner\n"
        return False

    until(chained, "a call from the pod that was there before")
    (pod,) = cluster.ready_pods(OLD_FUNCTIONS, "faas_function=lasting")
    assert pod["status"]["containerStatuses"] == lasting["status"]["containerStatuses"]


def test_three_bundled_nats_servers_find_one_another(cluster: Cluster, base_values: dict[str, Any]) -> None:
    values = merged(base_values, {"nats": {"bundled": {"replicas": 3, "persistence": {"enabled": False}}}})
    flags = ["--namespace=three", "--show-only=templates/nats.yaml", "--values=-"]
    cluster.kubectl("delete", "namespace", "three", "--ignore-not-found")
    cluster.apply(resource("Namespace", "three"))
    try:
        cluster.kubectl(
            "create",
            "--filename=-",
            stdin=cluster.helm("template", "qfaas", CHART, *flags, stdin=json.dumps(values)),
        )
        cluster.wait_rollout("qfaas-nats", "three", "statefulset")
        monitor = "/api/v1/namespaces/three/pods/qfaas-nats-0:8222/proxy/routez"

        def peers() -> set[str]:
            return {
                route["remote_id"] for route in json.loads(cluster.kubectl("get", "--raw", monitor))["routes"]
            }

        until(lambda: len(peers()) == 2, "a route to each of the others")
    finally:
        cluster.kubectl("delete", "namespace", "three", "--wait=false")
