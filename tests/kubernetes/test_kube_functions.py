"""What the API makes of a function on a cluster, and what its pod can and cannot do."""

from __future__ import annotations

import json
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from cluster import FUNCTIONS, PATIENCE, Cluster, resource, until
from function_images import Images
from harness import DEADLINE
from release import Release

SPEC = {
    "envProcess": "sh",
    "envVars": {"exec_timeout": "2m", "price": "$(HOME) $$"},
    "secrets": ["token", "registry-login"],
    "constraints": ["kubernetes.io/os == linux"],
    "limits": {"memory": "0.25Gi"},
    "requests": {"cpu": "0.01"},
    "labels": {"com.qfaas.isolation": "gvisor", "note": "not/a label"},
    "annotations": {"com.openfaas.serviceaccount": "worker"},
    "readOnlyRootFilesystem": True,
}


@pytest.fixture(scope="module")
def pod(cluster: Cluster, gateway: Release, images: Images) -> Iterator[dict]:
    """That of `shell`, which runs the script that it is sent."""
    login = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": '{"auths": {}}'}}
    cluster.apply(
        resource("ServiceAccount", "worker", FUNCTIONS),
        resource("Secret", "registry-login", FUNCTIONS, **login),
    )
    gateway.api("POST", "/system/secrets", json={"name": "token", "value": "first"}).raise_for_status()
    try:
        answer = gateway.deploy("shell", image=images.shell(), **SPEC)
        assert answer.ok, answer.text
        gateway.wait_ready("shell")
        yield cluster.ready_pods(FUNCTIONS, "faas_function=shell")[0]
    finally:
        gateway.delete("shell")
        gateway.api("DELETE", "/system/secrets", json={"name": "token"})


def sh(gateway: Release, script: str) -> str:
    answer = gateway.call("shell", "POST", data=script)
    assert answer.ok, answer.text
    return answer.text.strip()


def test_a_pods_first_call_is_0rtt_from_each_gateway(gateway: Release, pod: dict) -> None:
    first_calls = [each.call("shell", "POST", data="true") for each in gateway.each()]
    assert [answer.headers["X-Qfaas-Transport"] for answer in first_calls] == ["quic-0rtt"] * 2


def test_the_objects_have_openfaas_shape(cluster: Cluster, gateway: Release, pod: dict) -> None:
    assert cluster.get("deployment", "shell")["spec"]["selector"] == {
        "matchLabels": {"faas_function": "shell"}
    }
    service = cluster.get("service", "shell")["spec"]
    assert (service["type"], [port["port"] for port in service["ports"]]) == ("ClusterIP", [8080])
    assert cluster.get("secret", "token")["metadata"]["labels"] == {
        "app.kubernetes.io/managed-by": "openfaas"
    }
    expected = {
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "serviceAccountName": "worker",
        "imagePullSecrets": [{"name": "registry-login"}],
        "runtimeClassName": "sandboxed",
        "terminationGracePeriodSeconds": 140,
    }
    assert {field: pod["spec"][field] for field in expected} == expected
    container = pod["spec"]["containers"][0]
    assert (container["name"], container["ports"][0]["name"]) == ("shell", "http")
    assert container["resources"]["limits"] == {"memory": "256Mi"}
    script = 'echo "$price"; ls $QFAAS_SECRETS_DIR; touch /tmp/a && ! touch /home/app/a 2>/dev/null'
    assert sh(gateway, script).splitlines() == ["$(HOME) $$", "token"]


def test_every_gateway_echoes_the_function_as_it_was_written(gateway: Release, pod: dict) -> None:
    for each in gateway.each():
        status = each.functions()["shell"]
        assert status["labels"].pop("faas_function") == "shell"
        assert {field: status[field] for field in SPEC} == SPEC
        assert (status["condition"], status["isolation"]) == ("ready", "gvisor")
    assert gateway.api("GET", "/system/info").json()["provider"]["orchestration"] == "kubernetes"


def test_the_function_cannot_get_its_revisions_keys(
    cluster: Cluster, gateway: Release, images: Images, pod: dict
) -> None:
    name = next(it["secret"]["secretName"] for it in pod["spec"]["volumes"] if it["name"] == "qfaas-keys")
    assert list(cluster.get("secret", name)["data"]) == ["keys.json"]
    search = r"find / -path /sys -prune -o -name keys.json -print -o -name token -print 2>/dev/null"
    assert [path for path in sorted(sh(gateway, f"{search}; true").split()) if "/.." not in path] == [
        "/var/openfaas/secrets/token",
        "/var/run/secrets/kubernetes.io/serviceaccount/token",
    ]
    assert "--pod-serve" not in sh(gateway, "ps")
    refusal = gateway.deploy("nosy", image=images.shell(), secrets=[name])
    assert (refusal.status_code, "handlers' keys" in refusal.text) == (400, True)
    assert gateway.api("PUT", "/system/secrets", json={"name": name, "value": "x"}).status_code == 404


def test_only_the_handler_can_be_reached(gateway: Release, pod: dict) -> None:
    address = pod["status"]["podIP"]
    for port in (8080, 8081, 8446):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((address, port), DEADLINE)
    status = f"http://{address}:8445"
    assert (
        gateway.session.post(status, "echo ran", timeout=DEADLINE).headers["X-Qfaas-Error"] == "no-such-route"
    )
    assert "http_requests_in_flight" in gateway.session.get(f"{status}/metrics", timeout=DEADLINE).text
    with pytest.raises(requests.ConnectionError):
        gateway.session.post(f"http://{address}:8444", "echo ran", timeout=DEADLINE)


def test_a_call_by_the_gateway_url_names_its_caller(gateway: Release, pod: dict) -> None:
    script = "wget -qO- --post-data 'echo $Http_X_Qfaas_Caller' $QFAAS_GATEWAY_URL/function/shell"
    assert sh(gateway, script) == f"shell.{FUNCTIONS}"


def test_the_errors_of_the_watchdog_keep_their_codes(gateway: Release, pod: dict) -> None:
    answer = gateway.call("shell", "POST", data="exit 3")
    assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (500, "function-failed")
    assert "X-Qfaas-Inner" not in answer.headers


def test_a_stock_python_function_chains_by_two_lines(
    gateway: Release, images: Images, pod: dict, deploy: Callable[..., None]
) -> None:
    handler = """
        import qfaas

        def handle(event, context):
            return {"body": qfaas.post("shell", data="echo $Http_X_Qfaas_Caller").text}
    """
    deploy("snake", image=images.python(handler))
    assert gateway.call("snake").text == f"snake.{FUNCTIONS}\n"


def test_a_changed_secret_reaches_the_pod(gateway: Release, pod: dict) -> None:
    assert [it["name"] for it in gateway.api("GET", "/system/secrets").json()] == ["token"]
    assert gateway.api("POST", "/system/secrets", json={"name": "token"}).status_code == 409
    gateway.api("PUT", "/system/secrets", json={"name": "token", "value": "second"}).raise_for_status()
    until(lambda: sh(gateway, "cat /var/openfaas/secrets/token") == "second", "the new value")


def test_logs_have_a_past_and_can_be_followed(gateway: Release, pod: dict) -> None:
    def logs(**query: object) -> Iterator[dict]:
        answer = gateway.api("GET", "/system/logs", params={"name": "shell", **query}, stream=True)
        answer.raise_for_status()
        with answer:
            yield from map(json.loads, answer.iter_lines(chunk_size=None))

    gateway.call("shell/before", "POST")
    until(lambda: any("/before" in line["text"] for line in logs()), "the line")
    followed = logs(follow="true", tail=1)
    assert next(followed)["instance"] == pod["metadata"]["name"]
    gateway.call("shell/after", "POST")
    for line in followed:
        assert "/before" not in line["text"]
        if "/after" in line["text"]:
            break
    else:
        pytest.fail("the log ended")
    assert list(logs(since="2999-01-01T00:00:00Z")) == list(logs(instance="another")) == []


def test_qlog_has_a_folder(gateway: Release, pod: dict) -> None:
    one = gateway.each()[0]
    one.api("PUT", "/system/qlog/functions/shell").raise_for_status()
    one.call("shell", "POST", data="true").raise_for_status()
    until(lambda: "to-worker.sqlog" in one.api("GET", "/system/qlog").text, "a trace")
    one.api("DELETE", "/system/qlog/functions/shell").raise_for_status()


def crash(cluster: Cluster, gateway: Release, container: str) -> None:
    """Returns once the kubelet has restarted that container of `shell`."""

    def is_back() -> bool:
        pods = cluster.ready_pods(FUNCTIONS, "faas_function=shell")
        statuses = (status for pod in pods for status in pod["status"]["containerStatuses"])
        return any(it["name"] == container and it["restartCount"] == 1 and it["ready"] for it in statuses)

    (pod,) = cluster.items("pods", selector="faas_function=shell")
    cluster.kill_container(FUNCTIONS, pod["metadata"]["name"], container)
    until(is_back, f"{container} to restart")
    gateway.wait_ready("shell")


def test_a_function_that_was_killed_serves_again(cluster: Cluster, gateway: Release, pod: dict) -> None:
    crash(cluster, gateway, "shell")
    assert [each.call("shell", "POST", data="echo back").text for each in gateway.each()] == ["back\n"] * 2


def test_a_restarted_handler_makes_a_handshake(cluster: Cluster, gateway: Release, pod: dict) -> None:
    crash(cluster, gateway, "qfaas-handler")
    for each in gateway.each():
        assert each.call("shell", "POST", data="true").headers["X-Qfaas-Transport"] == "quic-handshake"


def test_a_call_outlives_its_functions_deletion(cluster: Cluster, gateway: Release, pod: dict) -> None:
    script = "touch /tmp/begun; until [ -e /tmp/go ]; do sleep 0.2; done; echo finished"
    in_pod = ["exec", "--namespace", FUNCTIONS, pod["metadata"]["name"], "--container=shell", "--"]
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(gateway.each()[0].call, "shell", "POST", data=script, timeout=PATIENCE)
        until(lambda: "begun" in sh(gateway, "ls /tmp"), "the call to begin")
        gateway.delete("shell").raise_for_status()
        until(lambda: "--pod-await" in cluster.kubectl(*in_pod, "ps"), "the pod to be stopping")
        assert gateway.call("shell").status_code == 404
        cluster.kubectl(*in_pod, "touch", "/tmp/go")
        assert slow.result().text == "finished\n"
    assert cluster.get("deployment", "shell") is cluster.get("service", "shell") is None
    until(lambda: not cluster.items("secrets", selector="faas_function=shell"), "its keys to go")


def test_a_server_with_no_watchdog_serves_in_a_new_namespace(
    cluster: Cluster, gateway: Release, images: Images, deploy: Callable[..., None]
) -> None:
    first, second = gateway.each()
    until(lambda: not cluster.get("namespace", "team"), "an earlier run's namespace to go")
    created = first.api("POST", "/system/namespace/", json={"name": "team", "labels": {"owner": "a"}})
    assert created.ok, created.text
    assert second.api("GET", "/system/namespace/team").json()["labels"]["owner"] == "a"
    deploy("site", namespace="team", image=images.web_server())
    answer = second.call("site.team/passwd")
    assert (answer.headers["X-Qfaas-Transport"], answer.text[:5]) == ("quic-0rtt", "root:")
    assert first.call("site").status_code == 404
    assert cluster.get("networkpolicy", "qfaas-functions", "team")

    assert first.api("DELETE", "/system/namespace/team").status_code == 409
    first.api("DELETE", json={"functionName": "site", "namespace": "team"}).raise_for_status()
    first.api("DELETE", "/system/namespace/team").raise_for_status()
    assert "team" not in first.api("GET", "/system/namespaces").json()


def test_a_kept_watchdog_serves_once_its_own_probe_passes(
    cluster: Cluster, gateway: Release, images: Images, deploy: Callable[..., None]
) -> None:
    spec = {
        "labels": {"com.qfaas.watchdog": "keep", "com.qfaas.start-timeout": "1s"},
        "annotations": {"com.openfaas.ready.http.path": "/open"},
    }
    deploy("kept", wait=False, image=images.shell(), **spec)
    until(lambda: "readiness probe" in gateway.functions()["kept"].get("problem", ""), "the probe to fail")
    cluster.kubectl("exec", "--namespace", FUNCTIONS, "deployment/kept", "--", "touch", "/tmp/open")
    gateway.wait_ready("kept")
    answer = gateway.call("kept/passwd")
    assert (answer.headers["X-Qfaas-Transport"], answer.text[:5]) == ("quic-0rtt", "root:")


@pytest.mark.parametrize(
    ("spec", "status", "words"),
    [
        ({"namespace": "kube-system"}, 404, "no namespace"),
        ({"namespace": "openfaas"}, 404, "no namespace"),
        ({"secrets": ["absent"]}, 400, "no secret absent"),
        ({"labels": {"com.qfaas.isolation": "kata"}}, 400, "QFAAS_RUNTIME_CLASSES=kata="),
        ({"limits": {"cpu": "1"}, "requests": {"cpu": "2"}}, 400, "less than or equal to cpu limit"),
        ({"image": ""}, 400, "image"),
    ],
)
def test_a_mistake_is_refused_and_deploys_nothing(
    gateway: Release, spec: dict, status: int, words: str
) -> None:
    answer = gateway.deploy("mistaken", **{"image": "127.0.0.1:1/none:1", **spec})
    assert (answer.status_code, words in answer.text) == (status, True), answer.text
    assert "mistaken" not in gateway.functions()


def test_why_a_pod_is_not_ready_shows_in_the_status_and_the_callers_error(
    gateway: Release, images: Images, deploy: Callable[..., None]
) -> None:
    image = images.shell()
    crash = {"envProcess": "sh -c 'echo no database >&2; exit 3'", "envVars": {"mode": "http"}}
    cases = {
        "unpulled": ({"image": image.partition("/")[0] + "/absent:1"}, "can't be pulled"),
        "crashing": ({"image": image, **crash}, "no database"),
        "huge": ({"image": image, "requests": {"memory": "100Ti"}}, "Insufficient memory"),
        "nobodys": (
            {"image": image, "annotations": {"com.openfaas.serviceaccount": "absent"}},
            "serviceaccount",
        ),
    }
    for name, (spec, _) in cases.items():
        deploy(name, wait=False, **spec)
    for name, (_, words) in cases.items():
        until(
            lambda n=name, w=words: w in gateway.functions()[n].get("problem", ""), f"the problem of {name}"
        )
        answer = gateway.call(name, timeout=PATIENCE)
        assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (503, "cannot-start")
        assert words in answer.text


def test_a_failed_update_leaves_the_old_revision_serving(
    gateway: Release, images: Images, deploy: Callable[..., None]
) -> None:
    deploy("steady", image=images.shell())
    gateway.update("steady", image=images.shell().partition("/")[0] + "/absent:1").raise_for_status()
    until(lambda: gateway.functions()["steady"]["condition"] == "update-failed", "the update to fail")
    assert gateway.call("steady", "POST", data="still").text == "still"
