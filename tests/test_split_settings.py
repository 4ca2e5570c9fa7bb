"""OpenFaaS's variables, under each command that takes them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

import pytest
import requests

from harness import DEADLINE, Launcher, Up, eventually, mirror
from split_rig import LOGIN, Site, connect, read_until, refusal
from stock_provider import StockProvider


@pytest.fixture(scope="module")
def stock() -> Iterator[StockProvider]:
    with closing(StockProvider()) as provider:
        provider.add("echo")
        provider.needs_password = False
        yield provider


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("read_timeout", "5 minutes", "is not a duration"),
        ("write_timeout", "-1", "is not a duration"),
        ("upstream_timeout", "1d", "is not a duration"),
        ("basic_auth", "maybe", "--basic-auth"),
        ("scale_from_zero", "2", "--scale-from-zero"),
        ("function_namespace", "Shop", "lower-case"),
        ("max_idle_conns", "many", "invalid digit"),
        ("functions_provider_url", "{}", "http://HOST:PORT"),
        ("functions_provider_url", "http://{}99999/", "http://HOST:PORT"),
        ("logs_provider_url", "http://a:b@{}/", "credentials"),
    ],
)
def test_a_bad_value_names_its_variable(
    site: Site, stock: StockProvider, variable: str, value: str, remedy: str
) -> None:
    output = refusal(site.gateway(stock.address, wait=False, **{variable: value.format(stock.address)}))
    assert f"variable {variable}" in output and remedy in output


def test_what_is_missing_is_named(site: Site, stock: StockProvider) -> None:
    assert "--functions-provider-url" in refusal(site.start("gateway", [], {}, wait=False))
    assert "basic-auth-user is missing" in refusal(site.gateway(stock.address, wait=False, basic_auth="true"))
    secure = {"functions_provider_url": f"https://{stock.address}"}
    assert "--provider-ca" in refusal(site.gateway(stock.address, wait=False, **secure))


def test_a_charts_variables_are_taken_as_they_are(site: Site, stock: StockProvider) -> None:
    chart = {
        "direct_functions": "false",
        "async": "true",
        "faas_nats_port": "4222",
        "read_timeout": "",
        "pprof": "",
    }
    gateway = site.gateway(
        stock.address, "--probe-functions", "--write-timeout=0", write_timeout="1ns", **chart
    )
    assert gateway.call("echo").ok
    assert "no effect: async, direct_functions, probe_functions\n" in gateway.output
    assert "the API needs no password" in gateway.output
    assert gateway.session.post(f"{gateway.url}/async-function/echo").status_code == 202


@pytest.mark.parametrize(("value", "status"), [("true", 401), ("", 401), ("false", 200)])
def test_basic_auth(site: Site, value: str, status: int) -> None:
    up = site.start("up", [], {"basic_auth": value, "secret_mount_path": "secrets"})
    url = f"{up.url}/system/functions"
    assert up.session.get(url, headers={"Authorization": "Bearer "}, timeout=DEADLINE).status_code == status
    assert up.session.get(url, auth=LOGIN, timeout=DEADLINE).ok


@pytest.fixture(scope="module")
def limited(launch_shared: Launcher) -> Up:
    variables = {
        "read_timeout": "500ms",
        "write_timeout": "1h",
        "upstream_timeout": "3",
        "scale_from_zero": "false",
    }
    return launch_shared({"mirror": mirror(exec_timeout="90s"), "cat": {"fprocess": "cat"}}, env=variables)


def test_a_limit_below_exec_timeout_is_reported_and_cancels_the_call(limited: Up) -> None:
    assert "mirror.openfaas-fn has an exec_timeout of 90s" in limited.output
    answer = limited.call("mirror/hold/late")
    assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (504, "gateway-timeout")
    assert "upstream_timeout of 3s" in answer.text
    eventually((limited.folder / "late.left").exists, "the function to see its caller leave")


def test_an_answer_that_passes_the_limit_ends_in_an_error(limited: Up) -> None:
    with limited.call("mirror/drip/long", stream=True) as answer:
        lines = answer.iter_lines(1)
        assert next(lines) == b"first"
        with pytest.raises(requests.RequestException):
            list(lines)


def test_a_body_that_stalls_gets_408(limited: Up) -> None:
    request = b"POST /function/mirror HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf"
    with connect(limited, request) as connection:
        assert read_until(connection, b"read_timeout of 500ms").startswith(b"HTTP/1.1 408")


def test_without_scale_from_zero_a_call_starts_nothing(limited: Up) -> None:
    assert limited.api("POST", "/system/scale-function/cat", json={"replicas": 0}).ok
    answer = limited.call("cat")
    assert answer.status_code == 503 and "scale_from_zero" in answer.text
    assert "replicas" not in limited.functions()["cat"]
