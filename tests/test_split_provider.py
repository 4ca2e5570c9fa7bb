"""`qfaas provider` as a stock gateway sees it."""

from __future__ import annotations

import signal

import pytest

from harness import DEADLINE, Up, mirror, need, write_files
from split_rig import LOGIN, Site, series
from up_fixtures import FILES, held_call, in_stack, wait_no_workers


@pytest.fixture(scope="module")
def relay(site_shared: Site) -> Up:
    need("curl")
    call = "sh -c 'curl -sS --unix-socket $QFAAS_SOCKET http://gateway/function/private'"
    functions = {
        "mirror": mirror(),
        "upper": {"fprocess": "tr a-z A-Z"},
        "caller": {"fprocess": call},
        "private": {"fprocess": "echo for callers", "annotations": {"com.qfaas.callers": "caller"}},
        "sealed": {"fprocess": "touch sealed.ran", "labels": {"com.qfaas.confidential": "true"}},
    }
    return site_shared.provider(functions, "--relay")


def test_it_serves_the_provider_api_behind_the_password(relay: Up) -> None:
    assert relay.api("GET", "/system/info").json()["provider"] == "qfaas"
    assert (
        relay.api("GET", "/system/function/upper?namespace=openfaas-fn&usage=false").json()["replicas"] == 1
    )
    for path in ("/system/functions", "/system/namespaces", "/system/secrets"):
        assert (relay.api("GET", path, auth=None).status_code, relay.api("GET", path).status_code) == (
            401,
            200,
        )
    assert relay.api("POST", "/system/alert", json={}).status_code == 404
    assert [relay.api(method, "/healthz", auth=None).status_code for method in ("GET", "HEAD")] == [200, 200]


def test_its_metrics_have_no_label_that_a_caller_made_up(relay: Up) -> None:
    relay.api("GET", "/system/function/ghost")
    relay.api("GHOST", "/system/secrets", auth=None)
    relay.api("GET", "/system/ghost")
    counts = series(relay, "provider_http_requests_total", "http")
    assert counts[("404", "GET", "/system/function")] == counts[("401", "other", "/system/secrets")] == 1
    assert "ghost" not in relay.api("GET", "/metrics", auth=None).text.lower()
    assert series(relay, "provider_http_request_duration_seconds_count", "http") == counts


def test_the_relay_passes_calls_on_over_quic(relay: Up) -> None:
    stamped = {"X-Call-Id": "from-the-gateway", "X-Forwarded-For": "192.0.2.7"}
    answer = relay.call("mirror.openfaas-fn/a%2Fb?q=1", "POST", data=iter([b"chunked"]), headers=stamped)
    assert answer.headers["X-Qfaas-Transport"].startswith("quic")
    seen = answer.json()
    assert seen["target"] == "/a%2Fb?q=1"
    assert {name.lower(): value for name, value in stamped.items()}.items() <= dict(seen["headers"]).items()
    assert relay.call("ghost").status_code == 404


def test_it_scales_from_zero_as_a_stock_gateway_asks(relay: Up) -> None:
    for replicas in (0, 1):
        scale = {"serviceName": "upper", "replicas": replicas}
        assert relay.api("POST", "/system/scale-function/upper?namespace=openfaas-fn", json=scale).ok
        assert relay.functions()["upper"].get("replicas", 0) == replicas
    assert relay.call("upper", "POST", data="up").text == "UP"


@pytest.mark.parametrize(("name", "code"), [("private", "caller-not-allowed"), ("sealed", "confidential")])
def test_the_relay_refuses_protected_functions(relay: Up, name: str, code: str) -> None:
    claim = {"X-Qfaas-Caller": "caller.openfaas-fn"}
    paths = [
        f"/function/{name}",
        f"/function/{name}.openfaas-fn/x",
        f"/chain/{name}",
        f"/chain/caller,{name}",
    ]
    for path in [*paths, f"/chain/upper,%{ord(name[0]):x}{name[1:]}%2Fx"]:
        answer = relay.api("POST", path, headers=claim)
        assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (403, code), path
    assert not (relay.folder / "sealed.ran").exists()


def test_a_function_that_proves_who_it_is_reaches_a_private_one(relay: Up) -> None:
    assert relay.call("caller").text == "for callers\n"


def test_without_the_flag_it_relays_nothing(site: Site) -> None:

    provider = site.provider({"cat": {"fprocess": "cat"}}, basic_auth="true", secret_mount_path="secrets")
    for path in ("/function/cat", "/chain/cat"):
        answer = provider.session.post(provider.url + path, timeout=DEADLINE)
        assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (501, "no-relay")
    assert provider.session.get(f"{provider.url}/system/functions", auth=LOGIN, timeout=DEADLINE).ok
    assert not (provider.data_dir / "basic-auth-password").exists()


def test_sigterm_lets_a_relayed_call_finish_and_ends_followed_logs(site: Site) -> None:
    write_files(site.folder, FILES)
    provider = site.provider({"server": in_stack()}, "--relay")
    with provider.api("GET", "/system/logs?name=server&follow=true", stream=True):
        with held_call(provider, "server") as call:
            provider.process.send_signal(signal.SIGTERM)
            provider.wait_output("Stopping")
        assert call.result().ok
        assert provider.wait_exit() == 0
    assert "cut off" not in provider.output
    wait_no_workers(provider)
