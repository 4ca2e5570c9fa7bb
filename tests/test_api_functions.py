"""The API's JSON, its statuses, its refusals, and who may use it."""

from __future__ import annotations

import json
import platform
import sqlite3
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pytest
import requests

from api_fixtures import logs, refusal, status, wait_condition
from harness import DEADLINE, Launcher, Up, eventually
from http3_peer import Http3Peer
from tcp_peers import Http2Peer
from up_fixtures import FAILING, FILES, in_api, private_session


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared({"echo": {"fprocess": "cat"}}, files=FILES)


def test_a_status_echoes_what_was_written(up: Up) -> None:
    spec = {
        "image": "none",
        "namespace": "echoes",
        "envProcess": "cat",
        "envVars": {"zip": "01234", "ver": "1.10", "Mixed_Case": 'é "x"\n', "empty": ""},
        "constraints": ["node.role == worker"],
        "labels": {"com.openfaas.scale.max": "500", "com.openfaas.scale.zero": "true"},
        "annotations": {"topic": "orders,refunds", "eks.amazonaws.com/role-arn": "arn"},
        "limits": {"memory": "0.5Gi", "cpu": "100m", "nvidia.com/gpu": "1"},
        "requests": {"memory": "5Mi"},
        "readOnlyRootFilesystem": True,
    }
    assert up.deploy("full", **spec).status_code == 202
    found = wait_condition(up, "full.echoes", "ready")
    assert up.api("GET", params={"namespace": "echoes"}).json() == [found]
    assert up.api("GET", "/system/function/full?namespace=echoes&usage=1").json() == found
    assert found.pop("createdAt").endswith("Z") and found["labels"].pop("faas_function") == "full"
    assert found.pop("scaling")["reason"] == "minimum" and found.pop("isolation") == "process"
    assert found == {**spec, "name": "full", "replicas": 1, "availableReplicas": 1, "condition": "ready"}
    assert refusal(up.api("GET", "/system/function/full")) == (404, "function-not-found")


def test_names_match_in_any_case_and_null_is_absent(up: Up) -> None:
    nulls = dict.fromkeys(["image", "namespace", "constraints", "secrets", "labels", "annotations", "limits"])
    body = {
        **nulls,
        "SERVICE": "loose",
        "envprocess": "printenv Kept",
        "EnvVars": {"Kept": "yes", "dropped": None},
        "Requests": {"CPU": "1", "memory": None},
        "readOnlyRootFilesystem": None,
        "network": {"unknown": [1]},
    }
    assert up.api("POST", data=b"\xef\xbb\xbf" + json.dumps(body).encode()).status_code == 202
    assert up.call("loose").text == "yes\n"
    found = status(up, "loose")
    assert (found["envVars"], found["requests"], found["annotations"]) == ({"Kept": "yes"}, {"cpu": "1"}, {})
    assert not {"constraints", "secrets", "limits", "readOnlyRootFilesystem", "problem"} & found.keys()
    assert up.api("DELETE", json={"FUNCTIONNAME": "loose", "namespace": None}).status_code == 202


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"service": None}, '"service"'),
        ({"service": "Not_A_Name"}, '"service"'),
        ({"service": "a.b"}, '"service"'),
        ({"service": 7}, '"service"'),
        ({"Service": "twin"}, '"service"'),
        ({"namespace": "../x"}, '"namespace"'),
        ({"image": ["a"]}, '"image"'),
        ({"envProcess": "echo 'open"}, '"envProcess"'),
        ({"envProcess": "echo \0"}, '"envProcess"'),
        ({"envProcess": None}, '"envProcess"'),
        ({"envVars": {"retries": 3}}, '"envVars.retries"'),
        ({"envVars": ["a=b"]}, '"envVars"'),
        ({"envVars": {"a=b": "c"}}, "a=b"),
        ({"envVars": {"max_inflight": "many"}}, "max_inflight"),
        ({"labels": {"com.openfaas.scale.min": 2}}, '"labels.com.openfaas.scale.min"'),
        ({"labels": {"com.openfaas.scale.min": "4000000000"}}, "com.openfaas.scale.min"),
        ({"labels": {"com.openfaas.scale.max": "lots"}}, "com.openfaas.scale.max"),
        ({"labels": {"com.openfaas.scale.factor": "101"}}, "com.openfaas.scale.factor"),
        ({"constraints": ["a", 1]}, '"constraints[1]"'),
        ({"secrets": "key"}, '"secrets"'),
        ({"secrets": ["absent"]}, "no secret absent"),
        ({"secrets": ["../qfaas.db"]}, '"secrets"'),
        ({"limits": {"memory": "128MB"}}, '"limits.memory"'),
        ({"requests": {"cpu": 1}}, '"requests.cpu"'),
        ({"readOnlyRootFilesystem": "true"}, '"readOnlyRootFilesystem"'),
    ],
)
def test_bad_input_is_named_and_changes_nothing(up: Up, fields: dict[str, Any], named: str) -> None:
    before = up.functions()
    for method, name in (("POST", "other"), ("PUT", "echo")):
        response = up.api(method, json={"service": name, "envProcess": "rev", **fields})
        assert refusal(response) == (400, "bad-request") and named in response.text
    assert up.functions() == before


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"null", b'{"name": "\xff"}', b"[" * 100_000], ids=range(6)
)
def test_what_is_no_json_object_is_refused_on_every_route(up: Up, body: bytes) -> None:
    for path in ("functions", "scale-function/echo", "secrets", "namespace/", "alert"):
        response = up.api("POST", f"/system/{path}", data=body)
        assert refusal(response) == (400, "bad-request") and "JSON" in response.text


def test_a_body_has_a_limit_and_may_come_in_chunks(up: Up) -> None:
    response = up.api("POST", data=b" " * (9 << 20))
    assert refusal(response) == (413, "body-too-large") and str(8 << 20) in response.text
    assert up.api("POST", data=iter([b'{"service": "chunked", ', b'"envProcess": "cat"}'])).status_code == 202
    assert up.delete("chunked").status_code == 202


def test_the_namespace_may_be_in_the_query_or_the_body_but_not_differ(up: Up) -> None:
    assert up.api("POST", params={"namespace": "a"}, json={"service": "echo", "envProcess": "cat"}).ok
    response = up.api("DELETE", params={"namespace": "a"}, json={"functionName": "echo", "namespace": "b"})
    assert response.status_code == 400 and '"namespace"' in response.text
    assert up.api("DELETE", params={"namespace": "a"}, json={"functionName": "echo"}).status_code == 202
    assert up.api("GET", params={"namespace": "a"}).json() == [] and "echo" in up.functions()


def test_of_deployments_at_once_one_takes_the_name(up: Up) -> None:
    def deploy(number: int) -> int:
        with private_session() as session:
            body = {"service": "raced", "envProcess": f"echo {number}"}
            return session.post(
                f"{up.url}/system/functions", json=body, auth=up.auth, timeout=DEADLINE
            ).status_code

    with ThreadPoolExecutor(8) as pool:
        codes = list(pool.map(deploy, range(8)))
    assert sorted(codes) == [202] + [409] * 7
    assert up.call("raced").text == f"{codes.index(202)}\n"


def test_there_is_no_cap_on_functions(up: Up) -> None:
    names = [f"f{number:02}" for number in range(40)]
    assert all(up.deploy(name, namespace="crowd", envProcess=f"echo {name}").ok for name in names)
    assert [up.call(f"{name}.crowd").text.strip() for name in names] == names
    assert [found["name"] for found in up.api("GET", params={"namespace": "crowd"}).json()] == names
    assert all(up.delete(f"{name}.crowd").ok for name in names)


def test_what_cannot_be_stored_is_not_accepted(up: Up) -> None:
    with closing(sqlite3.connect(up.data_dir / "qfaas.db")) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON functions BEGIN SELECT RAISE(FAIL, 'no room'); END"
        )
        responses = [up.deploy("unstored", envProcess="cat"), up.update("echo", envProcess="rev")]
        database.execute("DROP TRIGGER full")
    for response in responses:
        assert refusal(response) == (500, "provider-failed") and "no room" in response.text
    assert "unstored" not in up.functions() and up.call("echo", "POST", data="ab").text == "ab"


def test_calls_are_counted_for_each_function(up: Up) -> None:
    for namespace in ("openfaas-fn", "quiet"):
        assert up.deploy("counted", namespace=namespace, envProcess="cat").ok
    for name in ("counted", "counted.openfaas-fn", "counted/path"):
        assert up.call(name).ok
    eventually(lambda: up.functions()["counted"].get("invocationCount") == 3, "three calls to be counted")
    assert status(up, "counted")["invocationCount"] == 3
    assert "invocationCount" not in status(up, "counted.quiet")


@pytest.mark.parametrize(
    ("name", "spec", "causes"),
    [
        ("no-image", {"image": "example.test/absent:1"}, ["example.test/absent:1"]),
        ("exits", {"envProcess": FAILING, "envVars": {"mode": "http"}}, ["status 3", "no such table"]),
    ],
)
def test_deployed_and_never_ready_says_why(
    up: Up, name: str, spec: dict[str, Any], causes: list[str]
) -> None:
    assert up.deploy(name, **spec).status_code == 202
    found, response = wait_condition(up, name, "failing"), up.call(name)
    assert found["replicas"] == 1 and "availableReplicas" not in found
    assert refusal(response) == (503, "cannot-start")
    for cause in causes:
        assert cause in found["problem"] and cause in response.text
        assert any(cause in line["text"] for line in logs(up, name))
    assert up.call("echo", "POST", data="unharmed").text == "unharmed"
    assert up.delete(name).status_code == 202


def test_the_condition_follows_an_update(up: Up) -> None:
    assert up.deploy("server", **in_api(VERSION="1", GATE="first")).ok
    assert status(up, "server")["condition"] == "starting"
    (up.folder / "first").touch()
    wait_condition(up, "server", "ready")
    assert up.update("server", envProcess=FAILING, envVars={"mode": "http"}).ok
    failed = wait_condition(up, "server", "update-failed")
    assert failed["availableReplicas"] == 1 and "status 3" in failed["problem"]
    assert up.update("server", **in_api(VERSION="2", GATE="second")).ok
    assert (status(up, "server")["condition"], up.call("server").json()["version"]) == ("updating", "1")
    (up.folder / "second").touch()
    wait_condition(up, "server", "ready")
    assert up.call("server").json()["version"] == "2"


def test_info_telemetry_health_and_the_front_page(up: Up) -> None:
    info = up.api("GET", "/system/info").json()
    assert (info["provider"]["provider"], info["provider"]["orchestration"]) == ("qfaas", "local")
    assert info["version"] == info["provider"]["version"] and all(
        info["version"][k] for k in ("sha", "release")
    )
    assert info["arch"] == platform.machine().replace("arm64", "aarch64")
    namespaces = up.api("GET", "/system/namespaces").json()
    functions = [found for name in namespaces for found in up.api("GET", params={"namespace": name}).json()]
    totals = up.api("GET", "/system/telemetry").json()
    assert (totals["namespaces"], totals["functions"]) == (len(namespaces), len(functions))
    assert [up.api(method, "/healthz", auth=None).status_code for method in ("GET", "HEAD")] == [200, 200]
    front = up.api("GET", "/", auth=None)
    hops = [(hop.status_code, hop.headers["Location"]) for hop in front.history]
    assert front.ok and hops == [(307, "/ui/"), (307, f"http://{up.addresses['dashboard']}/")]


def test_unknown_routes_and_methods(up: Up) -> None:
    for path in (
        "/metrics",
        "/system/absent",
        "/system/namespace",
        "/system/function/",
        "//system/functions",
    ):
        assert refusal(up.api("GET", path)) == (404, "no-such-route")
    for method, path, allowed in (
        ("PATCH", "functions", "PUT"),
        ("GET", "alert", "POST"),
        ("PUT", "logs", "GET"),
    ):
        response = up.api(method, f"/system/{path}")
        assert response.status_code == 405 and allowed in response.headers["Allow"]


ROUTES = ["functions", "function/echo", "scale-function/echo", "secrets", "namespaces", "namespace/"]
ROUTES += ["namespace/a", "logs?name=echo", "info", "alert", "telemetry"]


def test_every_route_needs_the_password(up: Up) -> None:
    for route in ROUTES:
        for method in ("GET", "POST", "PUT", "DELETE"):
            for header in ("", "Bearer", "Basic !", "Basic YWRtaW46"):
                response = up.api(method, f"/system/{route}", auth=None, headers={"Authorization": header})
                assert refusal(response) == (401, "unauthorized")
                assert response.headers["WWW-Authenticate"] == 'Basic realm="Restricted"'


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "none"},
        {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0", "Accept-Language": "en"},
    ],
)
def test_a_browser_is_refused_and_never_asked_for_the_password(up: Up, headers: dict[str, str]) -> None:
    for route in ROUTES:
        for auth in (up.auth, None):
            response = up.api("GET", f"/system/{route}", auth=auth, headers=headers)
            assert refusal(response) == (403, "forbidden") and "WWW-Authenticate" not in response.headers
    assert up.api("DELETE", json={"functionName": "echo"}, headers=headers).status_code == 403
    assert up.call("echo", headers=headers).ok and up.api("GET", "/healthz", headers=headers).ok


def test_tools_that_resemble_browsers_are_served(up: Up) -> None:
    node = {"User-Agent": "node", "Accept-Language": "*", "Sec-Fetch-Mode": "cors"}
    powershell = {"User-Agent": "Mozilla/5.0 (Windows NT 10.0; en-US) PowerShell/7.5.0"}
    behind_an_ingress = {"Host": "faas.example.test", "Referer": "http://faas.example.test/system/functions"}
    for headers in (node, powershell, behind_an_ingress):
        assert up.api("GET", headers=headers).status_code == 200


@pytest.mark.parametrize("protocol", [Http2Peer, Http3Peer])
def test_the_api_is_the_same_over_http2_and_http3(up: Up, protocol: type[Http2Peer | Http3Peer]) -> None:
    login = [("authorization", f"Basic {b64encode(':'.join(up.auth).encode()).decode()}")]
    with closing(protocol(up.addresses["https"], up.ca_file)) as peer:
        body = json.dumps({"service": "modern", "envProcess": "cat"}).encode()
        assert peer.request("POST", "/system/functions", body=body).status == 401
        assert peer.request("POST", "/system/functions", headers=login, body=body).status == 202
        wait_condition(up, "modern", "ready")
        assert json.loads(peer.request("GET", "/system/function/modern", headers=login).body)["replicas"] == 1
        assert b"is ready" in peer.request("GET", "/system/logs?name=modern", headers=login).body
    assert up.delete("modern").ok


def test_without_a_password_pages_and_strange_host_names_are_still_refused(launch: Launcher) -> None:
    up = launch(env={"basic_auth": "false", "QFAAS_API_HOSTS": "faas.example.test"})

    def answer(**headers: str) -> requests.Response:
        return up.session.get(f"{up.url}/system/functions", headers=headers, timeout=DEADLINE)

    # faas-cli sends an empty token when it has no login.
    assert answer(Authorization="Bearer").json() == []
    assert all(
        answer(Host=host).ok for host in ("gateway.openfaas:8080", "localhost", "faas.example.test:80")
    )
    assert refusal(answer(Origin="http://site.example.test")) == (403, "forbidden")
    rebound = answer(Host="site.example.test:8080")
    assert refusal(rebound) == (403, "forbidden") and "QFAAS_API_HOSTS" in rebound.text
