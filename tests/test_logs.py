"""The log's formats and levels, the access log, and qlog."""

from __future__ import annotations

import json
import socket
from typing import Any

import pytest

from api_fixtures import refusal
from async_fixtures import submit
from harness import Launcher, Up, eventually, mirror
from observe_fixtures import FORWARDER, FORWARDER_FILES
from split_rig import Site
from watchdog_rig import Starter, sh

Record = dict[str, Any]


def records(text: str) -> list[Record]:
    """Every finished line must be JSON."""
    found = [json.loads(line) for line in text.split("\n")[:-1]]
    assert all(record["timestamp"].endswith("Z") and "message" in record for record in found)
    return found


def wait_record(up: Up, **wanted: object) -> Record:
    return eventually(lambda: [it for it in records(up.output) if wanted.items() <= it.items()], str(wanted))[
        0
    ]


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    stack = {"web": FORWARDER, "mirror": mirror(), "fails": {"fprocess": sh("echo oh no >&2; exit 1")}}
    flags = ["--log-format", "json", "--access-log", "--log-level", "warn"]
    return launch_shared(stack, files=FORWARDER_FILES, args=flags, env={"max_retry_attempts": "1"})


def test_each_request_has_a_line_with_its_call_id_and_no_query(up: Up) -> None:
    call_id = up.call("web?token=hunter2", "POST", json=[["mirror", []]]).headers["x-call-id"]
    outer = wait_record(up, path="/function/web", call_id=call_id, status=200, client="127.0.0.1")
    inner = wait_record(up, path="/function/mirror", call_id=call_id, caller="web.openfaas-fn")
    assert inner["transport"].startswith("quic") and inner["duration_ms"] > 0 and "caller" not in outer
    up.call("nobody")
    wait_record(up, path="/function/nobody", status=404, error="function-not-found")
    assert "hunter2" not in up.output

    host, _, port = up.addresses["http"].rpartition(":")
    with socket.create_connection((host, int(port))) as client:
        client.sendall(b"GET /function/mirror/hold/left HTTP/1.1\r\nHost: x\r\n\r\n")
        eventually(lambda: list(up.folder.glob("left.*.arrived")), "the call to arrive")
    assert len(wait_record(up, path="/function/mirror/hold/left", status=499)["call_id"]) == 36


def test_warnings_name_their_call_and_functions_lines_their_function(up: Up) -> None:
    submit(up, "fails", headers={"X-Call-Id": 'a "quoted" id'})
    assert "is a dead letter" in wait_record(up, level="WARN", call_id='a "quoted" id')["message"]
    wait_record(up, function="fails.openfaas-fn", message="oh no")
    assert "is deployed as revision" not in up.output


def test_gateway_and_provider_each_have_their_own_format(site: Site) -> None:
    provider = site.provider({"echo": {"fprocess": "cat"}}, QFAAS_LOG_FORMAT="json")
    gateway = site.gateway(provider.addresses["http"], QFAAS_ACCESS_LOG="true")
    gateway.call("echo", headers={"X-Call-Id": 'x" status=500'})
    gateway.wait_output('request method="GET" path="/function/echo" status=200')
    assert r'call_id="x\" status=500"' in gateway.output
    assert provider.api("GET").ok
    assert "watches the functions" in str(records(provider.output)) and '"request"' not in provider.output


def test_a_handler_logs_json_on_request(watchdog: Starter) -> None:
    script = sh("echo oh no >&2; echo begun; exit 1")
    handler = watchdog(fprocess=script, QFAAS_LOG_FORMAT="json")
    port = int(handler.logged(r'"Listening on port: (\d+)')[1])
    handler.call("/a?b", port=port, headers={"X-Call-Id": "seven"}, stream=True).close()
    handler.logged('"request"')
    handler.logged("oh no")
    found = records(handler.stderr)
    assert any({"call_id": "seven", "path": "/a", "method": "GET"}.items() <= it.items() for it in found)
    assert any({"stream": "stderr", "message": "oh no"}.items() <= it.items() for it in found)


def qlog(up: Up) -> dict[str, list[Record]]:
    """The parsed files, by name."""
    names = [file["name"] for file in up.api("GET", "/system/qlog").json()["files"]]
    texts = {name: up.api("GET", f"/system/qlog/files/{name}").text for name in names}
    assert not any("hunter2" in text for text in texts.values())
    return {name: [json.loads(record) for record in text.split("\x1e")[1:]] for name, text in texts.items()}


def packet_types(up: Up, ending: str) -> set[str]:
    events = [event for name, found in qlog(up).items() if name.endswith(ending) for event in found[1:]]
    return {it["data"]["header"]["packet_type"] for it in events if it["name"] == "quic:packet_sent"}


def test_qlog_records_one_function_for_a_while_and_none_of_its_headers(up: Up) -> None:
    def call() -> None:
        secret = {"Authorization": "hunter2", "baggage": "a=hunter2"}
        assert up.call("web?hunter2", "POST", json=[["mirror", []]], headers=secret).text == "[200]"

    call()
    assert not (up.data_dir / "qlog").exists()
    assert up.api("PUT", "/system/qlog/functions/web").json()["function"] == "web.openfaas-fn"
    call()
    eventually(lambda: {"initial", "1RTT"} <= packet_types(up, "_to-worker.sqlog"), "a whole connection")
    eventually(lambda: packet_types(up, "_from-worker.sqlog"), "the function's own call")
    for name, (header, *events) in qlog(up).items():
        assert "_web.openfaas-fn_" in name and (up.data_dir / "qlog" / name).stat().st_mode & 0o077 == 0
        assert header["trace"]["vantage_point"]["type"] == ("client" if "to-worker" in name else "server")
        assert all(event["name"].startswith("quic:") for event in events)

    assert up.api("PUT", "/system/qlog/functions/web?seconds=1").ok
    eventually(lambda: up.api("GET", "/system/qlog").json()["recordings"] == [], "the recording to end")
    names = qlog(up).keys()
    call()
    call()
    assert qlog(up).keys() == names

    assert up.api("PUT", "/system/qlog/functions/mirror").ok
    assert up.api("DELETE", "/system/qlog/functions/mirror").status_code == 204
    assert up.api("GET", "/system/qlog").json()["recordings"] == []
    assert refusal(up.api("PUT", "/system/qlog/functions/nobody")) == (404, "function-not-found")
    assert refusal(up.api("GET", "/system/qlog/files/..%2Fca.pem")) == (404, "file-not-found")


def test_a_qlog_folder_that_cannot_be_made_is_named(launch: Launcher) -> None:
    up = launch({"echo": {"fprocess": "cat"}}, args=["--qlog-dir", "stack.yml/qlog"])
    response = up.api("PUT", "/system/qlog/functions/echo")
    assert refusal(response) == (409, "no-qlog-dir") and "stack.yml/qlog" in response.text
