"""`qfaas gateway` in front of a stock provider."""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import httpx
import pytest
import requests

from harness import DEADLINE, QFAAS, Up, eventually
from split_rig import LOGIN, Site, Wiretap, connect, read_until, series
from stock_provider import AUTHORIZATION, StockProvider
from up_fixtures import private_session

SECRETS = {"basic_auth": "true", "secret_mount_path": "secrets"}


@pytest.fixture(scope="module")
def shared_provider() -> Iterator[StockProvider]:
    with closing(StockProvider(("openfaas-fn", "shop"))) as provider:
        provider.add("echo")
        yield provider


@pytest.fixture(scope="module")
def gateway(site_shared: Site, shared_provider: StockProvider) -> Up:
    return site_shared.gateway(shared_provider.address, **SECRETS)


@pytest.fixture
def provider(shared_provider: StockProvider) -> Iterator[StockProvider]:
    for event in (shared_provider.held, shared_provider.release, shared_provider.abandoned):
        event.clear()
    yield shared_provider
    shared_provider.release.set()


def api(gateway: Up, method: str, path: str, **options: Any) -> requests.Response:
    return gateway.session.request(
        method, gateway.url + path, **{"auth": LOGIN, "timeout": DEADLINE, **options}
    )


def post(gateway: Up, target: str, data: bytes = b"") -> requests.Response:
    with private_session() as session:
        return session.post(f"{gateway.url}/function/{target}", data=data, timeout=DEADLINE)


def test_the_log_and_the_headers_say_that_the_hop_is_not_encrypted(
    gateway: Up, provider: StockProvider
) -> None:
    assert f"the provider at {provider.address} is not encrypted" in gateway.output
    assert gateway.call("echo").headers["X-Qfaas-Transport"] == "tcp"
    assert api(gateway, "GET", "/system/functions").headers["X-Qfaas-Transport"] == "tcp"
    assert gateway.addresses["worker"] is None


@pytest.mark.parametrize("secure", [False, True])
def test_a_call_passes_unchanged(gateway: Up, secure: bool) -> None:
    body, rest = os.urandom(5 << 20), "/a%2Fb%3Fc%25/x//y?q=1%2B1&q=&flag"
    headers = {"Authorization": "Bearer mine", "Host": "shop.example.test", "X-Qfaas-Caller": "forged"}
    with httpx.Client(http2=secure, verify=False, trust_env=False, timeout=DEADLINE) as client:
        url = gateway.tls_url if secure else gateway.url
        answer = client.put(f"{url}/function/echo{rest}", content=body, headers=headers)
    seen = answer.json()
    assert answer.http_version == ("HTTP/2" if secure else "HTTP/1.1")
    assert (seen["target"], seen["sha256"]) == (
        f"/function/echo.openfaas-fn{rest}",
        hashlib.sha256(body).hexdigest(),
    )
    assert seen["headers"]["authorization"] == "Bearer mine"
    assert seen["headers"]["content-length"] == str(len(body))
    assert seen["headers"]["x-forwarded-host"] == "shop.example.test"
    assert seen["headers"]["x-call-id"] == answer.headers["X-Call-Id"]
    assert "x-qfaas-caller" not in seen["headers"]


def test_an_answer_passes_unchanged_and_a_call_gets_no_credentials(gateway: Up) -> None:
    answer = gateway.call("echo/redirect")
    assert (answer.status_code, answer.headers["Location"]) == (302, "/next")
    assert answer.raw.headers.getlist("Set-Cookie") == ["a=1", "b=2"]
    assert "authorization" not in gateway.call("echo").json()["headers"]


def test_both_bodies_stream(gateway: Up) -> None:
    head = b"POST /function/echo/duplex HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
    with connect(gateway, head) as connection:
        for word in (b"ping", b"pong"):
            connection.sendall(b"4\r\n%b\r\n" % word)
            read_until(connection, word)


def test_a_websocket_passes(gateway: Up) -> None:
    upgrade = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
    with connect(gateway, b"GET /function/echo HTTP/1.1\r\nHost: x\r\n%b\r\n" % upgrade) as connection:
        assert read_until(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 101")
        connection.sendall(b"ping")
        assert read_until(connection, b"G") == b"PING"


def test_http3_reaches_the_provider(gateway: Up) -> None:
    command = [str(QFAAS), "invoke", "echo/echo", "--gateway", gateway.tls_url, "--insecure", "-d", "by quic"]
    assert subprocess.check_output(command, timeout=DEADLINE) == b"by quic"


@pytest.mark.parametrize(
    "target", ["/function/echo/hold", "/function/echo/drip", "/system/logs?name=echo&follow=1"]
)
def test_a_caller_who_leaves_cancels_the_request(gateway: Up, provider: StockProvider, target: str) -> None:
    with connect(
        gateway, f"GET {target} HTTP/1.1\r\nHost: x\r\nAuthorization: {AUTHORIZATION}\r\n\r\n".encode()
    ):
        assert provider.held.wait(DEADLINE)
        assert not provider.abandoned.is_set()
    assert provider.abandoned.wait(DEADLINE)


def test_a_path_cannot_lead_out_of_its_function(gateway: Up, provider: StockProvider) -> None:
    for path, status in [("../../system/namespaces", 400), ("a/%2E%2e/..%2Fother", 400), ("a/../b", 200)]:
        with connect(
            gateway, f"GET /function/echo/{path} HTTP/1.1\r\nHost: x\r\n\r\n".encode()
        ) as connection:
            assert read_until(connection, b"\r\n").startswith(b"HTTP/1.1 %d" % status)
    assert [target for target in provider.seen("/function/") if ".." in target] == [
        "/function/echo.openfaas-fn/a/../b"
    ]


def test_the_api_is_guarded_and_relayed(gateway: Up, provider: StockProvider) -> None:
    assert api(gateway, "GET", "/system/secrets", auth=None).status_code == 401
    assert provider.seen("/system/secrets") == []
    answer = api(gateway, "POST", "/system/secrets?a=%2F", json={"name": "key"})
    assert (answer.status_code, answer.text, answer.headers["X-Provider"]) == (409, "key exists", "stock")
    assert provider.seen("/system/secrets") == ["/system/secrets?a=%2F"]
    assert api(gateway, "GET", "/system/info").json()["provider"]["provider"] == "stock"
    assert api(gateway, "GET", "/system/function/echo").json()["novelty"] == [1]
    assert api(gateway, "GET", "/healthz", auth=None).status_code == 200


def test_a_change_through_the_gateway_holds_for_the_next_call(gateway: Up, provider: StockProvider) -> None:
    assert api(gateway, "POST", "/system/functions", json={"service": "new", "namespace": "shop"}).ok
    assert series(gateway, "gateway_service_count")[("new.shop",)] == 1
    assert gateway.call("new.shop").ok
    assert api(gateway, "DELETE", "/system/functions", json={"functionName": "new", "namespace": "shop"}).ok
    assert gateway.call("new.shop").status_code == 404
    assert len(provider.seen("/function/new")) == 1


def test_warm_calls_ask_the_provider_nothing(gateway: Up, provider: StockProvider) -> None:
    provider.add("warm")
    assert all(gateway.call("warm").ok for _ in range(30))
    assert len(provider.seen("/system/function/warm")) <= 1
    eventually(
        lambda: series(gateway, "gateway_function_invocation_total").get(("200", "warm.openfaas-fn")) == 30,
        "30",
    )


def test_invocations_are_counted_in_the_providers_list(gateway: Up, provider: StockProvider) -> None:
    provider.add("counted")
    assert gateway.call("counted").ok

    def count() -> object:
        statuses = api(gateway, "GET", "/system/functions").json()
        return next(status.get("invocationCount") for status in statuses if status["name"] == "counted")

    assert eventually(count, "the count") == 1


def test_an_alert_scales_through_the_provider(gateway: Up, provider: StockProvider) -> None:
    function = provider.add("hot", labels={"com.openfaas.scale.max": "4", "com.openfaas.scale.factor": "50"})
    alert = {"alerts": [{"status": "firing", "labels": {"function_name": "hot.openfaas-fn"}}]}
    assert api(gateway, "POST", "/system/alert", json=alert).ok
    assert function.replicas == series(gateway, "gateway_service_count")[("hot.openfaas-fn",)] == 3


def test_made_up_names_get_404_and_no_series(gateway: Up, provider: StockProvider) -> None:
    for name in ["ghost", "ghost.shop", "echo.ghost", "Ghost_1", "ghost%3Fx", "ghost.a.b"]:
        answer = gateway.call(name)
        assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (404, "function-not-found"), name
    assert not [target for target in provider.seen("/function/") if "host" in target]
    assert (
        "host"
        not in gateway.session.get(f"http://{gateway.addresses['metrics']}/metrics", timeout=DEADLINE).text
    )


def test_a_burst_at_zero_shares_one_scale_up(gateway: Up, provider: StockProvider) -> None:
    function = provider.add("cold", replicas=0, starting=True, labels={"com.openfaas.scale.min": "3"})
    with ThreadPoolExecutor(40) as pool:
        calls = [pool.submit(post, gateway, "cold/echo", b"%d" % number) for number in range(40)]
        open_calls = "gateway_invocation_function_invocation_inflight"
        eventually(lambda: series(gateway, open_calls).get(("cold.openfaas-fn",)) == 40, "all calls to wait")
        eventually(lambda: function.replicas, "the scale-up")
        assert provider.seen("/function/cold") == []
        function.starting = False
        assert [call.result().text for call in calls] == [str(number) for number in range(40)]
    assert provider.seen("/system/scale-function/cold") == [
        "/system/scale-function/cold?namespace=openfaas-fn"
    ]
    assert (function.replicas, function.runs) == (3, 40)
    assert "wait;dur=" in calls[0].result().headers["Server-Timing"]


def test_changes_behind_the_gateways_back_cost_no_call(gateway: Up, provider: StockProvider) -> None:
    function = provider.add("idled")
    assert gateway.call("idled").ok
    function.replicas = 0
    assert post(gateway, "idled/echo", b"intact").text == "intact"
    assert (function.replicas, function.runs) == (1, 2)
    del provider.functions["idled.openfaas-fn"]
    assert gateway.call("idled").status_code == 404


def test_a_functions_own_503_is_not_sent_again(gateway: Up, provider: StockProvider) -> None:
    function = provider.add("moody")
    assert (post(gateway, "moody/busy").text, function.runs) == ("mine", 1)


def test_the_service_count_follows_the_provider(gateway: Up, provider: StockProvider) -> None:
    provider.add("brief")
    assert gateway.call("brief").ok
    del provider.functions["brief.openfaas-fn"]
    provider.add("grown.shop", replicas=7)

    def is_fresh() -> bool:
        counts = series(gateway, "gateway_service_count")
        return counts.get(("grown.shop",)) == 7 and ("brief.openfaas-fn",) not in counts

    eventually(is_fresh, "the counts to follow")


def test_pipelines_work_and_protected_functions_get_no_call(gateway: Up, provider: StockProvider) -> None:
    first = provider.add("first")
    provider.add("second")
    private = provider.add("private", annotations={"com.qfaas.callers": "first"})
    sealed = provider.add("sealed", labels={"com.qfaas.confidential": "true"})
    assert (
        api(gateway, "POST", "/chain/first%2Fecho,second%2Fecho", data=b"through", auth=None).text
        == "through"
    )
    for name, code in [("private", "caller-not-allowed"), ("sealed", "confidential")]:
        for path in (f"/function/{name}", f"/chain/second,{name}"):
            answer = api(gateway, "POST", path, auth=None)
            assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (403, code)
    assert (first.runs, private.runs, sealed.runs) == (1, 0, 0)


def test_openfaas_variables_take_effect(site: Site) -> None:
    with closing(StockProvider(("shop",))) as provider, closing(StockProvider()) as logs:
        provider.add("echo")
        provider.add("cold", replicas=0)
        variables = {"function_namespace": "shop", "scale_from_zero": "false", "max_idle_conns": "1024"}
        gateway = site.gateway(
            provider.address, logs_provider_url=f"http://{logs.address}", **variables, **SECRETS
        )
        assert gateway.call("echo").json()["target"] == "/function/echo.shop/"
        assert gateway.call("cold").status_code == 503
        assert provider.seen("/system/scale-function") == []
        with api(gateway, "GET", "/system/logs?name=echo&follow=1", stream=True) as answer:
            assert answer.headers["Content-Type"] == "application/x-ndjson"
            assert next(answer.iter_lines(1)) == b'{"text": "%d"}' % logs.server_port
        logs.has_logs = False
        assert api(gateway, "GET", "/system/logs?name=echo").status_code == 501
        assert "have no effect: max_idle_conns" in gateway.output


def test_the_gateway_outlasts_its_provider(site: Site, provider: StockProvider) -> None:
    with closing(Wiretap()) as path:
        gateway = site.gateway(path.address, **SECRETS)
        assert api(gateway, "GET", "/system/info").json()["version"]["release"]
        for target in ("/healthz", "/system/functions", "/function/echo"):
            answer = api(gateway, "GET", target)
            assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (502, "provider-unreachable")
        path.target = provider.address
        assert gateway.call("echo").ok


def test_sigterm_lets_an_open_call_finish(site: Site, provider: StockProvider) -> None:
    gateway = site.gateway(provider.address, **SECRETS)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(post, gateway, "echo/hold")
        assert provider.held.wait(DEADLINE)
        gateway.process.send_signal(signal.SIGTERM)
        gateway.wait_output("Stopping")
        provider.release.set()
        assert call.result().ok
    assert gateway.wait_exit() == 0
