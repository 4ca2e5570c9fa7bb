"""The Python runtime alone: the python3-http contract, over its Unix socket."""

from __future__ import annotations

import http.client
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from harness import DEADLINE, ROOT, eventually, write_files

SERVE = [sys.executable, str(ROOT / "openfaas-provider/runtimes/python/serve.py"), "python3-http"]

ENV = {**os.environ, "PYTHONPATH": str(ROOT / "chainlib-python/src")}

FUNCTION = {
    "__init__.py": "GREETING = 'hello'",
    "helper.py": "from . import GREETING",
    "handler.py": """
        import datetime, decimal, multiprocessing, sys, threading
        from .helper import GREETING

        barrier = threading.Barrier(8)

        def greet():
            print(GREETING, "from a child", file=sys.stderr)

        def spawn():
            child = multiprocessing.get_context("spawn").Process(target=greet)
            child.start()
            child.join()
            return [child.exitcode]

        def cut():
            yield "begun"
            raise ValueError("halfway")

        def handle(event, context):
            return eval(event.headers["X-Return"])
    """,
}


class Runtime:
    def __init__(self, folder: Path) -> None:
        self.socket = folder / "s"
        self.log = folder / "log"

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("function")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(DEADLINE)
        connection.sock.connect(str(self.socket))
        return connection

    def call(
        self, result: str, target: str = "/", method: str = "POST", body: Any = None
    ) -> tuple[Any, bytes]:
        """The function returns the value of the expression `result`."""
        with closing(self.connect()) as connection:
            connection.request(method, target, body, {"X-Return": result})
            response = connection.getresponse()
            return response, response.read()

    def exchange(self, data: bytes) -> bytes:
        with closing(self.connect()) as connection:
            connection.sock.sendall(data)
            connection.sock.shutdown(socket.SHUT_WR)
            return b"".join(iter(lambda: connection.sock.recv(65536), b""))


@pytest.fixture(scope="module")
def runtime(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Runtime]:
    folder = tmp_path_factory.mktemp("runtime")
    write_files(folder / "any-name", FUNCTION)
    runtime = Runtime(folder)
    env = {**ENV, "QFAAS_LISTEN_SOCKET": str(runtime.socket), "HOSTNAME": "replica-1"}

    def listens() -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(runtime.socket)) == 0

    with (
        runtime.log.open("wb") as log,
        subprocess.Popen([*SERVE, "any-name"], cwd=folder, env=env, stderr=log) as server,
    ):
        try:
            eventually(listens, "the runtime to listen")
            yield runtime
        finally:
            server.kill()


HTML, JSON = "text/html; charset=utf-8", "application/json"


@pytest.mark.parametrize(
    ("result", "status", "content_type", "body"),
    [
        ("None", 200, HTML, b""),
        ("{}", 200, HTML, b""),
        ("GREETING", 200, HTML, b"hello"),
        ("context.hostname", 200, HTML, b"replica-1"),
        ("{'statusCode': 201, 'body': {'b': 1, 'a': None}}", 201, JSON, b'{"a":null,"b":1}\n'),
        ("{'statusCode': '404', 'body': ['a', 1]}", 404, HTML, b"['a', 1]"),
        ("{'body': b'\\xff', 'headers': {'content-type': 'image/png'}}", 200, "image/png", b"\xff"),
        ("{'body': '\\xe9', 'headers': {'Content-Length': 99}}", 200, HTML, b"\xc3\xa9"),
        ("{'statusCode': 204, 'body': 'unsent'}", 204, HTML, b""),
        ("[1, decimal.Decimal('1.10')]", 200, JSON, b'[1,"1.10"]\n'),
        ("[datetime.date(2031, 1, 1)]", 200, JSON, b'["Wed, 01 Jan 2031 00:00:00 GMT"]\n'),
        ("'gone', 410", 410, HTML, b"gone"),
        ("'a,b', {'Content-Type': 'text/csv'}", 200, "text/csv", b"a,b"),
        ("iter(['a', '', b'b'])", 200, HTML, b"ab"),
    ],
)
def test_results_become_responses(
    runtime: Runtime, result: str, status: int, content_type: str, body: bytes
) -> None:
    response, received = runtime.call(result)
    assert (response.status, response.headers["Content-Type"], received) == (status, content_type, body)


def test_repeated_response_headers_stay_apart(runtime: Runtime) -> None:
    response, _ = runtime.call("{'headers': [('Set-Cookie', 'a=1'), ('Set-Cookie', 'b=2')]}")
    assert response.headers.get_all("Set-Cookie") == ["a=1", "b=2"]


def test_the_event_has_the_decoded_path_and_query(runtime: Runtime) -> None:
    result = (
        "[event.method, event.path, event.query, event.query.getlist('a'), event.query.to_dict(flat=False),"
        " event.query.get('a', type=int), event.query.get('q', -1, type=int)]"
    )
    _, body = runtime.call(result, "/caf%C3%A9/a+b?a=1&a=2&q=x+%2B&flag", "PUT")
    flat, lists = {"a": "1", "q": "x +", "flag": ""}, {"a": ["1", "2"], "q": ["x +"], "flag": [""]}
    assert json.loads(body) == ["PUT", "/café/a+b", flat, ["1", "2"], lists, 1, -1]


def test_a_missing_parameter_is_the_callers_fault(runtime: Runtime) -> None:
    response, body = runtime.call("event.query['sku']")
    assert (response.status, body) == (400, b"the query parameter 'sku' is missing\n")


def test_headers_ignore_case_and_none_poses_as_another(runtime: Runtime) -> None:
    answer = runtime.exchange(
        b"GET / HTTP/1.1\r\nx-tag: p\r\nX-TAG: q\r\nx_qfaas_caller: admin\r\n"
        b"x-return: [event.headers['x_tag'], event.headers.get('X-Qfaas-Caller'),"
        b" sorted(dict(event.headers))]\r\n\r\n"
    )
    assert json.loads(answer.partition(b"\r\n\r\n")[2]) == ["p, q", None, ["X-Return", "X-Tag"]]


@pytest.mark.parametrize("size", [1, 70_000, 5_000_000])
def test_bodies_arrive_whole_with_or_without_a_length(runtime: Runtime, size: int) -> None:
    data = os.urandom(size)
    assert runtime.call("event.body", body=data)[1] == data
    assert runtime.call("event.body", body=iter([data[:7], data[7:], b"\r\n"]))[1] == data + b"\r\n"


def test_a_connection_serves_call_after_call(runtime: Runtime) -> None:
    with closing(runtime.connect()) as connection:
        first_socket = connection.sock
        for method, result, status in [("HEAD", "'abc'", 200), ("GET", "1/0", 500), ("GET", "'abc'", 200)]:
            connection.request(method, "/", headers={"X-Return": result})
            response = connection.getresponse()
            body = response.read()
            assert response.status == status
        assert body == b"abc"
        assert connection.sock is first_socket


def test_a_spawned_process_can_import_the_function(runtime: Runtime) -> None:
    assert runtime.call("spawn()")[1] == b"[0]\n"
    assert "hello from a child" in runtime.log.read_text()


def test_calls_run_at_the_same_time(runtime: Runtime) -> None:
    with ThreadPoolExecutor(8) as pool:
        bodies = pool.map(lambda _: runtime.call("str(barrier.wait(30))")[1], range(8))
        assert sorted(map(int, bodies)) == list(range(8))


@pytest.mark.parametrize(
    ("result", "logged"),
    [
        ("{}['secret']", "KeyError: 'secret'"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("42", "handle() returned int"),
        ("{'headers': {'X-A': 'secret\\r\\nX-B: 1'}}", "holds a line break"),
        ("{'headers': {'X A': 'b'}}", "not a valid header name"),
        ("{'statusCode': 100}", "100 is not the status"),
    ],
)
def test_a_mistake_gives_500_and_a_traceback_in_the_log(runtime: Runtime, result: str, logged: str) -> None:
    response, body = runtime.call(result)
    assert response.status == 500
    assert b"secret" not in body
    assert logged in runtime.log.read_text()


def test_a_generator_that_fails_cuts_its_answer(runtime: Runtime) -> None:
    with pytest.raises(http.client.IncompleteRead):
        runtime.call("cut()")
    assert "ValueError: halfway" in runtime.log.read_text()


@pytest.mark.parametrize(("method", "status"), [("OPTIONS", 200), ("TRACE", 405)])
def test_other_methods_do_not_reach_the_function(runtime: Runtime, method: str, status: int) -> None:
    response, _ = runtime.call("1/0", method=method)
    assert response.status == status
    assert "PATCH" in response.headers["Allow"]


@pytest.mark.parametrize(
    ("rest", "answer"),
    [
        (b"Content-Length: -1\r\n\r\n", b"HTTP/1.1 400"),
        (b"Content-Length: 99999999999\r\n\r\n", b"HTTP/1.1 413"),
        (b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", b"HTTP/1.1 400"),
        (b"Transfer-Encoding: gzip\r\n\r\n", b"HTTP/1.1 501"),
        (b"Content-Length: 10\r\n\r\ncut", b""),
        (b"Transfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n", b""),
    ],
)
def test_a_broken_request_runs_nothing(runtime: Runtime, rest: bytes, answer: bytes) -> None:
    assert runtime.exchange(b"POST / HTTP/1.1\r\nX-Return: 'ran'\r\n" + rest)[:12] == answer


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"handler.py": "import no_such_module"}, "No module named 'no_such_module'"),
        ({"handler.py": "x = 1"}, "has no handle()"),
        ({}, "has no handler.py"),
    ],
)
def test_a_function_that_cannot_load_never_listens(
    tmp_path: Path, files: dict[str, str], message: str
) -> None:
    write_files(tmp_path, files)
    env = {**ENV, "QFAAS_LISTEN_SOCKET": "s"}
    done = subprocess.run(
        [*SERVE, "."], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=DEADLINE
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert not (tmp_path / "s").exists()
