"""Calls to a handler that has no credentials, in each mode that runs a process."""

from __future__ import annotations

import base64
import hashlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import DEADLINE, eventually, processes_under
from watchdog_rig import MIRROR, WAITS_FOR_GO, Starter, sh

FORKING = ["streaming", "serializing", "classic"]


def variables(response: requests.Response) -> dict[str, str]:
    return dict(line.split("=", 1) for line in response.text.splitlines() if "=" in line)


def error(response: requests.Response) -> tuple[int, str, str]:
    return response.status_code, response.headers["X-Qfaas-Error"], response.headers["X-OpenFaaS-Internal"]


@pytest.mark.parametrize("mode", FORKING)
def test_the_body_is_the_input_and_the_output_the_answer(watchdog: Starter, mode: str) -> None:
    body = os.urandom(300_000 if mode == "streaming" else 5_000_000)
    response = watchdog(mode=mode, fprocess="cat", content_type="image/x-test").call("/", "POST", data=body)
    assert (response.content == body, response.headers["Content-Type"]) == (True, "image/x-test")
    assert float(response.headers["X-Duration-Seconds"]) > 0
    assert response.headers.get("Content-Length") == (None if mode == "streaming" else str(len(body)))


@pytest.mark.parametrize("mode", FORKING)
def test_cgi_variables_carry_the_context_and_no_claim(watchdog: Starter, mode: str) -> None:
    headers = {
        "Proxy": "http://example.test",
        "X-Qfaas-Caller": "example.test",
        "X-Qfaas-Deadline": "50000",
        "X-Call-Id": "c1",
        "traceparent": "00-1-2-01",
    }
    response = watchdog(mode=mode, fprocess="env", exec_timeout="90").call("/a%20b?q=1", headers=headers)
    expected = {
        "Http_Path": "/a b",
        "Http_Query": "q=1",
        "Http_X_Qfaas_Deadline": "50000",
        "Http_X_Call_Id": "c1",
        "Http_Traceparent": "00-1-2-01",
        "QFAAS_SECRETS_DIR": "/var/openfaas/secrets",
    }
    assert expected.items() <= variables(response).items()
    assert "example.test" not in response.text and "QFAAS_SOCKET" not in response.text
    assert ("Http_Host" in variables(response)) == (mode == "classic")


@pytest.mark.parametrize("quoted", ["false", "true"])
def test_serializing_discards_the_output_of_a_failure(watchdog: Starter, quoted: str) -> None:
    script = sh("echo partial; echo private >&2; exit 3")
    handler = watchdog(mode="serializing", fprocess=script, QFAAS_LOG_IN_ERRORS=quoted)
    response = handler.call()
    assert error(response) == (500, "function-failed", "of-watchdog")
    assert "status 3" in response.text and "partial" not in response.text
    assert ("private" in response.text) == (quoted == "true")
    handler.logged("stderr: private$")


@pytest.mark.parametrize("mode", ["serializing", "classic"])
def test_buffers_are_bounded_both_ways(watchdog: Starter, mode: str) -> None:
    script = sh("[ $Http_Path = /flood ] && exec yes; cat")
    handler = watchdog(mode=mode, fprocess=script, QFAAS_MAX_BUFFER_BYTES="1000")
    assert handler.call("/", "POST", data=b"a" * 1000).content == b"a" * 1000
    for body in (b"a" * 1001, iter([b"a" * 1000, b"a"]), b"a" * 20_000_000):
        response = handler.call("/", "POST", data=body)
        assert error(response) == (413, "body-too-large", "of-watchdog")
        assert "QFAAS_MAX_BUFFER_BYTES (1000 bytes)" in response.text
    assert error(handler.call("/flood"))[:2] == (500, "output-too-large")
    eventually(lambda: "yes" not in processes_under(handler.folder).values(), "the flood to end")


def test_classic_answers_and_logs_as_the_classic_watchdog(watchdog: Starter) -> None:
    handler = watchdog(mode="classic", fprocess=sh("echo out; echo err >&2; exit ${Http_Query:-0}"))
    response = handler.call("/", "POST", headers={"Content-Type": "text/x-mine"})
    assert (response.text, response.headers["Content-Type"]) == ("out\nerr\n", "text/x-mine")
    handler.logged(r"^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d Forking fprocess")
    handler.logged(r"^\d{4}/\d\d/\d\d \d\d:\d\d:\d\d Wrote 8 Bytes")
    failure = handler.call("/?3")
    assert (failure.status_code, failure.text) == (500, "exit status 3\nout\nerr\n")
    assert [handler.call("/", method).status_code for method in ("OPTIONS", "HEAD")] == [405, 405]


def test_classic_tells_the_length_unless_cgi_headers_is_off(watchdog: Starter) -> None:
    handler = watchdog(mode="classic", fprocess="env")
    for body, length in ((None, "0"), (b"abc", "3"), (iter([b"abc"]), "-1")):
        seen = variables(handler.call("/", "POST", data=body))
        assert (seen["Http_ContentLength"], seen["Http_Content_Length"]) == (length, length)
    assert "Http_" not in watchdog(mode="classic", fprocess="env", cgi_headers="false").call().text


def test_the_classic_watchdogs_own_settings_select_it(watchdog: Starter) -> None:
    marshalling = watchdog(fprocess="cat", marshal_request="true")
    seen = marshalling.call("/", "POST", data=b"\0\xff", headers={"x-my-hdr": 'a "b"'}).json()
    assert (seen["header"]["X-My-Hdr"], base64.b64decode(seen["body"]["raw"])) == (['a "b"'], b"\0\xff")

    debug = {"write_debug": "true", "debug_headers": "true"}
    apart = watchdog(fprocess=sh("echo out; echo err >&2"), combine_output="false", **debug)
    assert apart.call(headers={"X-Tag": "t"}).text == "out\n"
    apart.logged("stderr: err$")
    eventually(lambda: {"out", "[in] X-Tag=[t]"} <= set(apart.stdout.splitlines()), "the debug lines")


def test_http_passes_through_with_its_length(watchdog: Starter) -> None:
    handler = watchdog(**MIRROR)
    seen = handler.call("/a%2Fb//c?q=&f", "POST", data=b"seven b", headers={"Host": "shop.test"}).json()
    headers = dict(seen["headers"])
    assert (seen["target"], headers["host"], headers["content-length"]) == (
        "/a%2Fb//c?q=&f",
        "shop.test",
        "7",
    )
    assert (
        dict(handler.call("/", "POST", data=iter([b"a"])).json()["headers"])["transfer-encoding"] == "chunked"
    )
    assert handler.call("/hasty", "POST", data=b"a" * 20_000_000).status_code == 413


@pytest.mark.parametrize("name", ["http_buffer_req_body", "buffer_http"])
def test_a_buffered_body_has_a_length(watchdog: Starter, name: str) -> None:
    handler = watchdog(**MIRROR, **{name: "true"}, QFAAS_MAX_BUFFER_BYTES="10", ready_path="/ready")
    seen = handler.call("/", "POST", data=iter([b"12345", b"67890"])).json()
    assert seen["sha256"] == hashlib.sha256(b"1234567890").hexdigest()
    assert ["content-length", "10"] in seen["headers"] and "transfer-encoding" not in dict(seen["headers"])
    assert not {"content-length", "transfer-encoding"} & dict(handler.call().json()["headers"]).keys()
    refused = handler.call("/", "POST", data=iter([b"12345", b"678901"]))
    assert (refused.status_code, "QFAAS_MAX_BUFFER_BYTES (10 bytes)" in refused.text) == (413, True)
    assert handler.call("/", "POST", data=b"a body that has its length needs no buffer").ok
    assert handler.call("/_/ready").json()["target"] == "/ready"


def test_max_inflight_refuses_at_once(watchdog: Starter) -> None:
    handler = watchdog(fprocess=sh(WAITS_FOR_GO), max_inflight="1")
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(handler.call)
        handler.wait_file("begun")
        assert error(handler.call()) == (429, "max-inflight", "faas-middleware")
        assert [handler.call(probe).status_code for probe in ("/_/ready", "/_/health")] == [429, 200]
        assert "http_requests_in_flight 1\n" in handler.metrics()
        (handler.folder / "go").touch()
        assert first.result().text == "done\n"
    assert handler.call().text == "done\n"


@pytest.mark.parametrize(("mode", "status"), [("streaming", 504), ("serializing", 504), ("classic", 408)])
def test_the_shortest_limit_ends_a_call_and_is_named(watchdog: Starter, mode: str, status: int) -> None:
    handler = watchdog(mode=mode, fprocess="sleep 600", exec_timeout="300ms")
    for headers, outcome, named in [
        ({"X-Timeout": "1h"}, (status, "exec-timeout"), "exec_timeout (300ms)"),
        ({"X-Timeout": "50ms"}, (504, "deadline-exceeded"), "X-Timeout (50ms)"),
        ({"X-Qfaas-Deadline": "40"}, (504, "deadline-exceeded"), "40ms that its caller had left"),
    ]:
        response = handler.call(headers=headers)
        assert (error(response), named in response.text) == ((*outcome, "of-watchdog"), True)


def test_a_call_with_no_time_left_does_not_run(watchdog: Starter) -> None:
    handler = watchdog(fprocess=sh("echo run >> runs; cat runs"))
    assert error(handler.call(headers={"X-Qfaas-Deadline": "0"}))[:2] == (504, "deadline-exceeded")
    assert handler.call().text == "run\n"


def test_one_timeout_is_enough(watchdog: Starter) -> None:
    script = sh("sleep 0.3; cat; echo $Http_X_Qfaas_Deadline")
    outlasting = watchdog(fprocess=script, exec_timeout="90", read_timeout="10ms", write_timeout="10ms")
    assert outlasting.call().text == "90000\n"
    outlasting.logged(r"write_timeout: 10ms has no effect: calls are limited by exec_timeout \(90s\)")
    assert watchdog(fprocess=script, write_timeout="10m").call().text == "600000\n"
    assert watchdog(fprocess=script, exec_timeout="0").call().text == "\n"


def test_a_cut_answer_never_ends_cleanly_in_http_1_0(watchdog: Starter) -> None:
    handler = watchdog(fprocess=sh("echo begun; exit 3"))
    with socket.create_connection(("127.0.0.1", handler.port()), DEADLINE) as client:
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        with pytest.raises(ConnectionResetError), client.makefile("rb") as answer:
            answer.read()


def test_metrics_count_calls_and_no_probes(watchdog: Starter) -> None:
    handler = watchdog(mode="serializing", fprocess=sh("exit ${Http_Query:-0}")).wait_healthy()
    assert "http_requests_in_flight 0\n" in handler.metrics()
    for target, method in [("/", "GET"), ("/", "GET"), ("/?1", "POST"), ("/", "MADEUP"), ("/_/ready", "GET")]:
        handler.call(target, method)
    lines = handler.metrics().splitlines()
    assert {line for line in lines if line.startswith("http_requests_total")} == {
        'http_requests_total{code="200",method="get"} 2',
        'http_requests_total{code="500",method="post"} 1',
        'http_requests_total{code="200",method="unknown"} 1',
    }
    assert 'http_request_duration_seconds_bucket{code="200",method="get",le="+Inf"} 2' in lines
    assert handler.call("/", port=handler.port("Metrics listening")).status_code == 404


def test_a_command_written_for_openfaas_keeps_its_meaning(watchdog: Starter) -> None:
    assert watchdog(fprocess=r"tr -d \n").call(method="POST", data="one\nline\n").text == "oneline"
    assert watchdog(fprocess="echo it's #1").call().text == "it's #1\n"
