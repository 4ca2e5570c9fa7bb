"""Autoscaling with several gateways in front of `qfaas provider`, and in front of a stock provider."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pytest

from harness import DEADLINE, Up, eventually, write_files
from scaling_fixtures import count, held_calls, history, paced_calls, post, scaled, wait_count
from split_rig import LOGIN, Site, series
from stock_provider import Handler, StockProvider
from up_fixtures import FILES, in_stack

SECRETS = {"basic_auth": "true", "secret_mount_path": "secrets"}


def test_gateways_add_up_and_one_that_vanishes_stops_counting(site: Site) -> None:
    write_files(site.folder, FILES)
    labels = {"type": "capacity", "target": 2, "proportion": 1, "window": "0s", "idle": "2s"}
    provider = site.provider({"held": scaled(in_stack(exec_timeout="0"), **labels)})
    one, other = (site.gateway(provider.addresses["http"]) for _ in range(2))
    with held_calls(one, "held", 4, "one"):
        with held_calls(other, "held", 2, "other") as calls:
            wait_count(other, "held", 3, "load")
            assert series(other, "pod_memory_working_set_bytes")[("held.openfaas-fn", "openfaas-fn")] > 0
            earlier = len(history(provider, "held"))
        assert {call.result().status_code for call in calls} == {200}
        wait_count(other, "held", 2, "load")
        assert history(provider, "held")[earlier:] == [2]
        one.stop(signal.SIGKILL)
        wait_count(other, "held", 0, "idle")
    assert other.call("held").ok and count(other, "held")[0] <= 1


def test_calls_that_a_provider_relays_count(site: Site) -> None:
    provider = site.provider({"echo": scaled({"fprocess": "cat"}, target=1, max=2)}, "--relay")
    with paced_calls(provider, "echo", 20):
        wait_count(provider, "echo", 2, "maximum")


@pytest.fixture
def stock() -> Iterator[StockProvider]:
    with closing(StockProvider()) as provider:
        yield provider


def reason(gateway: Up, name: str) -> str:
    answer = gateway.session.get(f"{gateway.url}/system/function/{name}", auth=LOGIN, timeout=DEADLINE)
    return str(answer.json()["scaling"]["reason"])


def test_a_stock_provider_is_scaled_through_its_api(site: Site, stock: StockProvider) -> None:
    busy = stock.add("busy", **scaled({}, max=3, window="0s", idle="3s"))
    pinned = stock.add("pinned", **scaled({}, max=3, window="0s"))
    found = stock.add("found", replicas=3, **scaled({}, max=5, window="0s"))
    bare = stock.add("bare")
    gateway = site.gateway(stock.address, **SECRETS)
    scale = f"{gateway.url}/system/scale-function/pinned"
    assert gateway.call("pinned").ok
    assert gateway.session.post(scale, json={"replicas": 2}, auth=LOGIN, timeout=DEADLINE).ok
    with paced_calls(gateway, "busy", 20), paced_calls(gateway, "bare", 20):
        eventually(lambda: busy.replicas == 3, "three replicas")
    eventually(lambda: busy.replicas == 0, "no replica")
    assert [function.replicas for function in (pinned, found, bare)] == [2, 3, 1]
    assert [reason(gateway, name) for name in ("busy", "pinned", "found")] == ["idle", "manual", "external"]
    assert post(gateway, "busy/echo", b"awake").text == "awake"


def test_a_call_waits_out_a_stock_providers_scale_to_zero(
    site: Site, stock: StockProvider, monkeypatch: pytest.MonkeyPatch
) -> None:
    asked, may_answer, api = threading.Event(), threading.Event(), Handler.api

    def slow_api(handler: Handler, route: str, key: str, fields: dict[str, Any]) -> None:
        if fields.get("replicas") == 0:
            asked.set()
            may_answer.wait(DEADLINE)
        api(handler, route, key, fields)

    monkeypatch.setattr(Handler, "api", slow_api)
    function = stock.add("racer", **scaled({}, idle="1s"))
    gateway = site.gateway(stock.address, **SECRETS)
    assert asked.wait(DEADLINE)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(post, gateway, "racer/echo", b"intact")
        open_calls = "gateway_invocation_function_invocation_inflight"
        eventually(lambda: series(gateway, open_calls).get(("racer.openfaas-fn",)) == 1, "the call to wait")
        assert function.runs == 0
        may_answer.set()
    assert (call.result().text, function.runs) == ("intact", 1)


def test_a_provider_that_applies_no_count_is_not_flooded(
    site: Site, stock: StockProvider, monkeypatch: pytest.MonkeyPatch
) -> None:
    asked, api = [], Handler.api

    def like_faasd(handler: Handler, route: str, key: str, fields: dict[str, Any]) -> None:
        if route == "scale-function":
            asked.append(fields["replicas"])
        api(handler, route, key, {**fields, "replicas": 1})

    monkeypatch.setattr(Handler, "api", like_faasd)
    stock.add("single", **scaled({}, max=2, target=1))
    gateway, began = site.gateway(stock.address, **SECRETS), time.monotonic()
    with paced_calls(gateway, "single", 20):
        eventually(lambda: asked, "a request for more replicas")
        time.sleep(0.5)
    assert set(asked) == {2} and len(asked) <= 1 + (time.monotonic() - began) // 5


def test_a_gateway_can_leave_a_stock_providers_counts_alone(site: Site, stock: StockProvider) -> None:
    function = stock.add("shared", **scaled({}, idle="1ms"))
    site.gateway(stock.address, QFAAS_STOCK_AUTOSCALING="false", **SECRETS)
    eventually(lambda: len(stock.seen("/system/functions")) > 1, "a second reading of the lists")
    assert function.replicas == 1
