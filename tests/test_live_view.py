"""`/system/live`: what ran in the last minutes, and recent calls hop by hop."""

from __future__ import annotations

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pytest
import requests

from api_fixtures import refusal, scale
from async_fixtures import submit, wait_status
from harness import DEADLINE, Launcher, Up, eventually, mirror
from observe_fixtures import FORWARDER, FORWARDER_FILES, kept_call, live, total
from scaling_fixtures import post
from split_rig import LOGIN, Site
from stock_provider import StockProvider
from up_fixtures import private_session, wait_available


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    stack = {"web": FORWARDER, "cart": FORWARDER, "mirror": mirror(), "busy": mirror()}
    stack |= {name: {"fprocess": "cat"} for name in ("one", "two", "sleepy", "brief")}
    stack["rationed"] = {
        "fprocess": "cat",
        "labels": {"com.qfaas.rate-limit": "1", "com.qfaas.rate-period": "1h"},
    }
    return launch_shared(stack, files=FORWARDER_FILES, env={"QFAAS_THREADS": "3"})


def short(name: str | None) -> str | None:
    return name and name.removesuffix(".openfaas-fn")


def edges(up: Up) -> dict[tuple[object, ...], tuple[int, int]]:
    found = live(up)["edges"]
    return {(short(it["from"]), short(it["to"]), it["kind"]): (it["calls"], it["errors"]) for it in found}


def traffic(up: Up, name: str) -> dict[str, Any]:
    return next((it for it in live(up)["functions"] if short(it["function"]) == name), {"calls": 0})


def test_a_chain_shows_as_edges_and_as_a_tree(up: Up) -> None:
    plan = [["cart", [["mirror", []], ["mirror/status/bad", []]]], ["mirror", []]]
    up.call("web", "POST", json=plan, headers={"X-Call-Id": "tree"})
    call = kept_call(up, "tree")
    hops = call["hops"]
    assert [(short(it["function"]), it["parent"], it["depth"], it["status"]) for it in hops] == [
        ("web", None, 0, 200),
        ("cart", 0, 1, 200),
        ("mirror", 1, 2, 200),
        ("mirror", 1, 2, 500),
        ("mirror", 0, 1, 200),
    ]
    assert (call["status"], call["failed"], call["from"], call["hopCount"]) == (200, True, None, 5)
    assert [it["startMs"] for it in hops] == sorted({it["startMs"] for it in hops})
    assert all(it["transport"].startswith("quic") and it["durationMs"] <= call["durationMs"] for it in hops)
    assert live(up, f"/calls/{call['id']}")["hops"] == hops
    assert call["id"] in [it["id"] for it in live(up, "/calls", function="cart", show="failed")]
    assert live(up, "/calls", function="nobody") == []
    wanted = {
        (None, "web", "call"): (1, 0),
        ("web", "cart", "call"): (1, 0),
        ("cart", "mirror", "call"): (2, 1),
    }
    assert wanted.items() <= edges(up).items()


def test_steps_and_queued_calls_are_edges_of_their_own(up: Up) -> None:
    up.session.post(f"{up.url}/chain/one,two", data="x", headers={"X-Call-Id": "pipe"}, timeout=DEADLINE)
    steps = [(short(it["function"]), it["kind"], it["parent"]) for it in kept_call(up, "pipe")["hops"]]
    assert steps == [("one", "call", None), ("two", "step", None)]
    wait_status(up, submit(up, "two", headers={"X-Call-Id": "later"}), state="succeeded")
    assert kept_call(up, "later")["kind"] == "async"
    assert {("one", "two", "step"): (1, 0), (None, "two", "async"): (1, 0)}.items() <= edges(up).items()


def invoke_from_dashboard(up: Up, target: str) -> str:
    """Returns the call's id."""
    url, login = f"http://{up.addresses['dashboard']}", dict(zip(("user", "password"), up.auth))
    with private_session() as page:
        token = page.post(f"{url}/session", json=login, timeout=DEADLINE).json()["token"]
        call = json.dumps({"method": "GET", "target": target, "headers": []}) + "\n"
        answer = page.post(f"{url}/invoke", call, headers={"x-qfaas-session": token}, timeout=DEADLINE)
    return dict(json.loads(answer.text.partition("\n")[0])["headers"])["x-call-id"]


def test_a_flood_is_counted_exactly_and_crowds_out_no_failed_or_slow_call(up: Up) -> None:
    operators: list[str] = []

    def flood(number: int) -> None:
        if number == 50:
            headers = {"X-Call-Id": "failed", "X-Length": "0"}
            assert post(up, "busy/status/500", headers=headers).status_code == 500
        if number == 60:
            return operators.append(invoke_from_dashboard(up, "/function/busy"))
        assert post(up, "busy", headers={"X-Call-Id": f"dashboard-{number:016x}"}).ok

    begun = time.monotonic()
    with up.call("busy/drip/slow", stream=True, headers={"X-Call-Id": "slow"}):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(flood, range(100)))
        held_ms = (time.monotonic() - begun) * 1000
    kept_call(up, "slow")
    assert all(up.call("busy").ok for _ in range(28))
    eventually(lambda: traffic(up, "busy")["calls"] == 130, "every call to be counted")

    assert [it["callId"] for it in live(up, "/calls", function="busy", show="failed")] == ["failed"]
    (slowest,) = live(up, "/calls", function="busy", show="slow", limit=1)
    assert slowest["callId"] == "slow" and slowest["durationMs"] > held_ms / 4
    assert len(live(up, "/calls", function="busy")) <= 17
    assert kept_call(up, operators[0])["status"] == 200
    busy, overview = traffic(up, "busy"), live(up, window=60)
    assert (busy["errors"], sum(busy["series"]["calls"]), len(busy["series"]["p99Ms"])) == (1, 130, 30)
    assert 0 < busy["latencyMs"]["p50"] <= busy["latencyMs"]["p99"] <= slowest["durationMs"] * 1.07
    assert sum(busy["transports"].values()) == 130
    assert total(up, "qfaas_hops_total", function_name="busy.openfaas-fn") == 130
    calls, seconds = overview["total"]["calls"], overview["windowSeconds"]
    assert overview["total"]["rate"] == pytest.approx(calls / seconds, abs=0.001)
    assert (
        len(overview["total"]["series"]["calls"]) == 6 and "series" not in live(up, series="false")["total"]
    )


def test_a_cold_start_shows_as_a_wait_and_in_the_metrics(up: Up) -> None:
    assert scale(up, "sleepy", 0).ok
    wait_available(up, "sleepy", 0)
    assert up.call("sleepy", headers={"X-Call-Id": "cold"}).ok
    assert up.call("sleepy", headers={"X-Call-Id": "warm"}).ok
    (cold,), (warm,) = kept_call(up, "cold")["hops"], kept_call(up, "warm")["hops"]
    assert cold["coldStart"] and 0 < cold["waitMs"] < cold["durationMs"]
    assert (warm["coldStart"], warm["waitMs"]) == (False, 0)
    for metric in "qfaas_cold_starts_total", "qfaas_cold_start_wait_seconds_count":
        assert total(up, metric, function_name="sleepy.openfaas-fn") == 1


def test_a_refusal_shows_with_its_code_and_no_transport(up: Up) -> None:
    up.call("rationed")
    assert up.call("rationed", headers={"X-Call-Id": "refused"}).status_code == 429
    (hop,) = kept_call(up, "refused")["hops"]
    assert (hop["status"], hop["error"], hop["transport"]) == (429, "rate-limited", None)


def test_a_long_call_id_is_cut_and_a_deleted_function_leaves(up: Up) -> None:
    call_id = '<b>"' + "x" * 500
    up.call("brief", headers={"X-Call-Id": call_id})
    assert kept_call(up, call_id)["callId"] == call_id[:64]
    up.delete("brief")
    eventually(lambda: traffic(up, "brief")["calls"] == 0, "the function to leave the view")
    assert live(up, "/calls", callId=call_id) == []


def test_it_needs_the_password_and_explains_a_wrong_query(up: Up) -> None:
    for path in "live", "live/calls", "live/calls/1", "qlog":
        assert up.api("GET", f"/system/{path}", auth=None).status_code == 401
    for query in "?window=5", "?window=x", "/calls?limit=0", "/calls?show=best":
        assert refusal(up.api("GET", f"/system/live{query}")) == (400, "bad-request")
    assert refusal(up.api("GET", "/system/live/calls/nothing")) == (404, "call-not-found")


def test_a_thousand_functions_of_a_stock_provider_fit_in_a_small_answer(site: Site) -> None:
    with closing(StockProvider()) as provider:
        names = [f"function-{number}" for number in range(1000)]
        for name in names:
            provider.add(name)
        gateway = site.gateway(provider.address, secret_mount_path="secrets")

        def view() -> requests.Response:
            return gateway.session.get(f"{gateway.url}/system/live", auth=LOGIN, timeout=DEADLINE)

        assert len(view().content) < 2000
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(lambda name: post(gateway, name).ok, names))
        eventually(lambda: view().json()["transports"]["tcp"] == 1000, "every call to be counted")
        response = view()
        assert len(response.json()["functions"]) == len(response.json()["edges"]) == 1000
        assert len(response.content) < 700_000
