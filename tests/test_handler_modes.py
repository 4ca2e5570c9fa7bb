"""The request handler's two modes, as a caller of the gateway sees them."""

from __future__ import annotations

import http.client
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests

from harness import DEADLINE, Launcher, Up, eventually, python_command

SERVER = """
    import json, os, time
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            if self.path == "/exit":
                os._exit(3)
            if self.path == "/nap":
                time.sleep(600)
            seen = {"target": self.path, "headers": self.headers.items(), "port": os.environ.get("PORT")}
            body = json.dumps(seen).encode()
            self.send_response(302)
            self.send_header("Set-Cookie", "a=1")
            self.send_header("Set-Cookie", "b=2")
            for name in ["X-Qfaas-Error", "X-Qfaas-Transport", "X-Duration-Seconds"]:
                self.send_header(name, "forged")
            self.send_header("Content-Length", len(body) + (self.path == "/stall"))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    time.sleep(0.3)
    port = int(os.environ.get("PORT") or os.environ["OWN_PORT"])
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""


def shell(script: str, **environment: str) -> dict[str, object]:
    return {"fprocess": f"sh -c '{script}'", "environment": environment}


def server(**environment: str) -> dict[str, object]:
    return {"fprocess": python_command("server.py"), "environment": {"mode": "http", **environment}}


@pytest.fixture(scope="module", params=["quic", "tls", "tcp"])
def up(launch_shared: Launcher, request: pytest.FixtureRequest) -> Up:
    functions = {
        "cat": {"fprocess": "cat", "environment": {"content_type": "text/x-cat"}},
        "env": {"fprocess": "env"},
        "descriptors": {"fprocess": "ls /proc/self/fd"},
        "silent": {"fprocess": "true"},
        "fails": shell("echo first >&2; echo out of tea >&2; exit 3"),
        "fails-late": shell("echo begun; read line; exit 3"),
        "leaves-child": shell("sleep 601 >/dev/null & echo done"),
        "overruns": shell("sleep 602 & wait", exec_timeout="100ms"),
        "overruns-late": shell("echo begun; sleep 603", exec_timeout="2s"),
        "lingers": shell("sleep 604 & eval $Http_X_Do; wait", exec_timeout="0"),
        "stores": shell("touch $Http_Query.begun; cat >/dev/null; touch $Http_Query.stored"),
        "server": server(),
        "hasty": server(exec_timeout="2s"),
    }
    environment = {
        "QFAAS_TRANSPORT": request.param,
        "QFAAS_DATA_DIR": str(launch_shared.folder / request.param),
    }
    return launch_shared(functions, files={"server.py": SERVER}, env=environment)


def runs(up: Up, command: str) -> bool:
    return command in up.processes().values()


def begin(up: Up, target: str, **headers: str) -> http.client.HTTPConnection:
    """Starts a POST whose chunked body the test then writes."""
    connection = http.client.HTTPConnection(up.addresses["http"], timeout=DEADLINE)
    connection.putrequest("POST", f"/function/{target}")
    for name, value in {"Transfer-Encoding": "chunked", **headers}.items():
        connection.putheader(name, value)
    connection.endheaders()
    return connection


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def test_input_and_output_stream_at_once(up: Up) -> None:
    with closing(begin(up, "cat")) as connection:
        connection.send(chunk(b"one\n"))
        response = connection.getresponse()
        assert response.headers["Content-Type"] == "text/x-cat"
        assert response.readline() == b"one\n"
        data = os.urandom(20_000_000)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(connection.send, chunk(data) + chunk(b""))
            assert response.read() == data


def test_no_output_is_an_empty_200(up: Up) -> None:
    response = up.call("silent", "POST", data="unread")
    assert (response.status_code, response.content) == (200, b"")
    assert response.headers["Content-Type"] == "application/octet-stream"
    assert float(response.headers["X-Duration-Seconds"]) > 0


def test_the_request_is_in_cgi_variables(up: Up) -> None:
    headers = {"x-my-HDR": "a b", "Proxy": "http://example.test", "X-Qfaas-Caller": "forged"}
    text = up.call("env/a%20b?q=1%2B1", "PUT", headers=headers).text
    assert {"Http_Method=PUT", "Http_Path=/a b", "Http_Query=q=1%2B1", "Http_X_My_Hdr=a b"} <= set(
        text.split("\n")
    )
    for absent in ("example.test", "forged", "PRIVATE KEY", "Http_Transfer_Encoding"):
        assert absent not in text
    assert up.call("env/a%00b").status_code == 400


def test_a_function_inherits_only_its_standard_streams(up: Up) -> None:
    assert up.call("descriptors").text.split() == [
        "0",
        "1",
        "2",
        "3",
    ]  # The last is the folder that ls reads.


def test_a_failure_before_any_output_is_explained(up: Up) -> None:
    response = up.call("fails")
    assert (response.status_code, response.headers["X-Qfaas-Error"]) == (500, "function-failed")
    assert "exited with status 3" in response.text
    assert "first\nout of tea" in response.text
    up.wait_output("out of tea")


def test_a_failure_after_output_cuts_the_stream(up: Up) -> None:
    with closing(begin(up, "fails-late")) as connection:
        connection.send(chunk(b"a"))
        response = connection.getresponse()
        assert response.readline() == b"begun\n"
        connection.send(chunk(b"\n") + chunk(b""))
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()


def test_what_a_call_leaves_running_is_ended(up: Up) -> None:
    assert up.call("leaves-child").text == "done\n"
    eventually(lambda: not runs(up, "sleep 601"), "the child to end")


def test_timeouts_name_the_limit_and_leak_nothing(up: Up) -> None:
    with ThreadPoolExecutor(10) as pool:
        for response in pool.map(lambda _: up.call("overruns"), range(50)):
            assert (response.status_code, response.headers["X-Qfaas-Error"]) == (504, "exec-timeout")
            assert "exec_timeout (100ms)" in response.text
    eventually(lambda: not runs(up, "sleep 602"), "the process groups to end")


@pytest.mark.parametrize("target", ["overruns-late", "hasty/stall"])
def test_the_timeout_covers_the_body(up: Up, target: str) -> None:
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        up.call(target)
    eventually(lambda: not runs(up, "sleep 603"), "the process to end")


@pytest.mark.parametrize("first", ["true", "echo begun"])
def test_a_caller_who_leaves_ends_the_process_group(up: Up, first: str) -> None:
    with closing(begin(up, "lingers", **{"X-Do": first})) as connection:
        connection.send(chunk(b""))
        eventually(lambda: runs(up, "sleep 604"), "the function to start")
    eventually(lambda: not runs(up, "sleep 604"), "the process group to end")


def test_a_cut_upload_never_looks_complete(up: Up) -> None:
    name = up.data_dir.name
    with closing(begin(up, f"stores?{name}")) as connection:
        connection.send(chunk(b"half"))
        eventually((up.folder / f"{name}.begun").exists, "the function to start")
    eventually(lambda: not any("stored" in line for line in up.processes().values()), "the function to end")
    assert not (up.folder / f"{name}.stored").exists()


def test_http_passes_through_but_for_the_platforms_headers(up: Up) -> None:
    with closing(http.client.HTTPConnection(up.addresses["http"], timeout=DEADLINE)) as connection:
        connection.request("GET", "/function/server/a%2Fb%25/x//y?q=&flag")
        response = connection.getresponse()
        body = response.read()
    assert response.status == 302
    assert b'"/a%2Fb%25/x//y?q=&flag"' in body
    assert b"transfer-encoding" not in body.lower()
    assert response.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    assert "forged" not in str(response.headers)


def test_a_server_that_overruns_gives_504_and_serves_on(up: Up) -> None:
    response = up.call("hasty/nap")
    assert response.status_code == 504
    assert "exec_timeout (2s)" in response.text
    assert up.call("hasty").status_code == 302


def test_replicas_that_start_together_get_different_ports(launch: Launcher) -> None:
    up = launch(
        {"server": {**server(), "labels": {"com.openfaas.scale.min": "6"}}}, files={"server.py": SERVER}
    )
    eventually(lambda: up.functions()["server"]["availableReplicas"] == 6, "every replica")
    assert "Address already in use" not in up.output


def test_upstream_url_names_the_port_and_a_path(launch: Launcher) -> None:
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = str(reserved.getsockname()[1])
        function = server(upstream_url=f"http://localhost:{port}/api/", OWN_PORT=port, PORT="")
        up = launch({"server": function}, files={"server.py": SERVER})
        assert up.call("server/a?b").json()["target"] == "/api/a?b"


def test_a_server_that_exits_fails_its_call_and_comes_back(launch: Launcher) -> None:
    up = launch({"server": server()}, files={"server.py": SERVER})
    response = up.call("server/exit")
    assert response.status_code == 500
    up.wait_output("exited with status 3")
    eventually(lambda: up.call("server").status_code == 302, "the restart")
