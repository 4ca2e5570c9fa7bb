"""The metrics port, read with Prometheus's own parser."""

from __future__ import annotations

import socket

from harness import DEADLINE, Launcher, Up, eventually, mirror
from observe_fixtures import samples, scrape

NAME = "mirror.openfaas-fn"


def series(up: Up, metric: str, by: str = "function_name") -> dict[str, float]:
    return {sample.labels[by]: sample.value for sample in samples(up) if sample.name == metric}


def test_calls_are_counted_under_openfaas_names(launch: Launcher) -> None:
    up = launch({"mirror": {**mirror(), "labels": {"com.openfaas.scale.min": "2"}}})
    for target in "mirror", NAME, "mirror/redirect", "nobody":
        up.call(target)
    eventually(
        lambda: series(up, "gateway_function_invocation_total", "code") == {"200": 2, "302": 1}, "counts"
    )
    assert series(up, "gateway_function_invocation_started") == {NAME: 3}
    assert series(up, "gateway_functions_seconds_count", "code") == {"200": 2, "302": 1}
    stock = {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, float("inf")}
    assert stock <= set(map(float, series(up, "gateway_functions_seconds_bucket", "le")))
    assert series(up, "gateway_service_count") == {NAME: 2}
    assert "nobody" not in scrape(up)

    assert up.session.get(f"http://{up.addresses['metrics']}/healthz", timeout=DEADLINE).text == "OK"
    assert up.session.get(f"{up.url}/metrics", timeout=DEADLINE).status_code == 404
    up.delete("mirror")
    eventually(lambda: NAME not in scrape(up), "the series to go with their function")


def test_a_call_is_open_until_its_answer_ends_or_its_caller_leaves(launch: Launcher) -> None:
    up = launch({"mirror": mirror()})
    host, _, port = up.addresses["http"].rpartition(":")
    open_calls = "gateway_invocation_function_invocation_inflight"
    with up.call("mirror/drip/a", stream=True), socket.create_connection((host, int(port))) as client:
        client.sendall(b"GET /function/mirror/hold/b HTTP/1.1\r\nHost: x\r\n\r\n")
        eventually(lambda: series(up, open_calls) == {NAME: 2}, "two open calls")
        assert series(up, "gateway_function_invocation_total") == {}
    eventually(lambda: series(up, open_calls) == {NAME: 0}, "both calls to end")
    assert series(up, "gateway_function_invocation_total", "code") == {"200": 1, "499": 1}
