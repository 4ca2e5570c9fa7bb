"""`import qfaas` inside a worker, against a stand-in for the request handler."""

from __future__ import annotations

import gzip
import itertools
import json
import os
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

import qfaas
from harness import DEADLINE
from python_fixtures import CHUNKED, Fence, Peer, StandIn, cat, last, redirect, reply, run_python
from qfaas import exceptions

pytestmark = pytest.mark.usefixtures("fence")


@pytest.mark.parametrize("verb", ["get", "post", "put", "patch", "delete", "head", "options"])
def test_each_verb_sends_its_method(handler: StandIn, verb: str) -> None:
    assert getattr(qfaas, verb)("echo", timeout=(DEADLINE, DEADLINE)).ok
    assert handler.calls[0][:2] == (verb.upper(), "/function/echo")


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "/function/",
        "http://gateway:8080/function/",
        "HTTP://Gateway.OpenFaaS:8080/function/",
        "http://gateway.openfaas.svc.cluster.local.:8080/function/",
        "http://gateway.openfaas.svc/function/",
        "http://[::1]:8080/function/",
        "http://127.0.0.1:4321/s3cret/function/",
        "https://faas.example.test/function/",
        "http://127.0.0.1:8080/function/",
        "https://localhost:8443/function/",
    ],
)
def test_every_spelling_reaches_the_function(
    handler: StandIn, prefix: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("QFAAS_GATEWAY_URL", "http://127.0.0.1:4321/s3cret")
    monkeypatch.setenv("OPENFAAS_URL", "https://faas.example.test/")
    assert qfaas.get(prefix + "echo.shop/x//y%25?q=&flag").route == "handler"
    assert handler.calls[0][1] == "/function/echo.shop/x//y%25?q=&flag"


@pytest.mark.parametrize(
    ("url", "arguments", "error"),
    [
        ("ftp://example.test/", {}, exceptions.InvalidSchema),
        ("gateway:8080/function/echo", {}, exceptions.InvalidSchema),
        ("http://gateway:80800/function/echo", {}, exceptions.InvalidURL),
        ("http://gate way/function/echo", {}, exceptions.InvalidURL),
        ("http:///function/echo", {}, exceptions.InvalidURL),
        ("www.example.test/a", {}, exceptions.MissingSchema),
        ("", {}, exceptions.InvalidURL),
        ("../system", {}, exceptions.InvalidURL),
        ("echo HTTP/1.1\r\n", {}, exceptions.InvalidURL),
        ("echo", {"headers": {"X-A": "1\r\nX-B: 2"}}, exceptions.InvalidHeader),
        ("echo", {"headers": {"X-A": b"1\n"}}, exceptions.InvalidHeader),
        ("echo", {"headers": {"X-A: 1\r\nX-B": "2"}}, exceptions.InvalidHeader),
        ("echo", {"headers": {"X-A": 1}}, exceptions.InvalidHeader),
        ("echo", {"json": float("nan")}, exceptions.InvalidJSONError),
        ("echo", {"timeout": 0}, ValueError),
        ("echo", {"timeout": (1, 2, 3)}, ValueError),
        ("echo", {"data": 5}, TypeError),
        ("echo", {"time_out": 1}, TypeError),
        ("echo", {"files": {"a": ("a", b"", "text/plain\r\nX: 1")}}, exceptions.InvalidHeader),
    ],
)
def test_a_bad_call_sends_nothing(handler: StandIn, url: str, arguments: Any, error: type[Exception]) -> None:
    with pytest.raises(error):
        qfaas.post(url, **arguments)
    assert handler.connections == []


def test_neither_path_nor_length_can_split_a_call(handler: StandIn) -> None:
    qfaas.post(
        "echo/a\r\nX: 1", data=b"whole", headers={"Content-Length": "1", "Transfer-Encoding": "chunked"}
    )
    assert [(call[1], call[3]) for call in handler.calls] == [("/function/echo/a%0D%0AX:%201", b"whole")]
    with pytest.raises(ValueError, match="not an HTTP method"):
        qfaas.request("GET /other", "echo")


def test_a_path_stays_within_the_function_that_is_named(handler: StandIn) -> None:
    qfaas.get("orders/../../function/private")
    assert handler.calls[0].target == "/function/orders/function/private"


def test_without_its_handler_a_worker_takes_no_other_way(
    fence: Fence, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    gateway = fence.server(("gateway", 8080), ("gateway.openfaas", 8080))
    monkeypatch.setenv("QFAAS_SOCKET", str(tmp_path / "absent"))
    monkeypatch.setenv("QFAAS_GATEWAY", gateway.url)
    for callee in ("echo", "http://gateway:8080/function/echo", f"{gateway.url}/function/echo"):
        with pytest.raises(qfaas.ConnectionError, match="can't reach this worker's request handler"):
            qfaas.get(callee)
    assert gateway.connections == []


def test_repeated_headers_stay_apart_in_both_directions(handler: StandIn) -> None:
    cookies = ["a=1; Expires=Wed, 01 Jan 2131 00:00:00 GMT", "b=2"]
    handler.script = [last(b"", *(f"Set-Cookie: {cookie}" for cookie in cookies))]
    response = qfaas.get("echo", headers=[("X-Tag", "p"), ("X-Tag", "q")])
    assert handler.calls[0].headers.get_all("X-Tag") == ["p", "q"]
    assert response.headers.get_all("set-cookie") == response.raw.headers.getlist("Set-Cookie") == cookies
    assert dict(response.cookies) == {"a": "1", "b": "2"}


@pytest.mark.parametrize("imports", ["requests, qfaas.exceptions", "qfaas.exceptions, requests"])
def test_the_except_clauses_of_requests_catch(handler: StandIn, imports: str) -> None:
    handler.script = [last(b"no", status="500 No"), lambda peer: peer.rfile.read(1)]
    output = run_python(f"""
        import {imports}
        response = qfaas.get("broken")
        try:
            qfaas.get("nap", timeout=(60, 0.05))
        except requests.Timeout as error:
            print(isinstance(error, qfaas.ReadTimeout), isinstance(error, requests.ConnectionError))
        try:
            response.raise_for_status()
        except requests.HTTPError as error:
            print(error.response.status_code, error.request.method)
        try:
            response.json()
        except requests.JSONDecodeError as error:
            print(error.pos, error)
    """)
    assert output == "True False\n500 GET\n0 Expecting value: line 1 column 1 (char 0)\n"


def test_answers_and_errors_can_cross_to_another_process(handler: StandIn) -> None:
    handler.script = [last(b"no", "Set-Cookie: a=1", status="500 No")]
    response = qfaas.get("broken", stream=True)
    assert response.cookies["a"] == "1"
    for failing in (response.json, response.raise_for_status):
        with pytest.raises(qfaas.RequestException) as raised:
            failing()
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (type(copy), str(copy)) == (raised.type, str(raised.value))
    assert (copy.response.text, copy.response.cookies["a"]) == ("no", "1")


def test_a_response_reads_like_that_of_requests(handler: StandIn) -> None:
    headers = ("Content-Type: application/json", "X-Tag: p", "x-tag:", " q", "X-Qfaas-Transport: quic-0rtt")
    handler.script = [
        b"HTTP/1.1 100 Continue\r\n\r\n" + reply('["é"]'.encode(), *headers, status="201 Created")
    ]
    response = qfaas.get("echo")
    response.raise_for_status()
    assert (response.status_code, response.reason, response.transport) == (201, "Created", "quic-0rtt")
    assert (response.text, response.json(), response.headers["X-TAG"]) == ('["é"]', ["é"], "p, q")
    assert list(response.iter_content(4)) == [b'["\xc3\xa9', b'"]']
    assert response.elapsed.total_seconds() > 0


def test_an_error_does_not_show_the_workers_secret(handler: StandIn, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("QFAAS_GATEWAY_URL", "http://127.0.0.1:4321/s3cret")
    handler.script = [reply(status="500 No")]
    with pytest.raises(qfaas.HTTPError, match=r"No for url: \$QFAAS_GATEWAY_URL/function/echo$"):
        qfaas.get("http://127.0.0.1:4321/s3cret/function/echo").raise_for_status()


@pytest.mark.parametrize("stream", [False, True])
def test_a_platform_error_brings_its_cause(handler: StandIn, stream: bool) -> None:
    handler.script = [reply(b"no function is called echo", "X-Qfaas-Error: x", status="404 Not Found")]
    response = qfaas.get("echo", stream=stream)
    with pytest.raises(qfaas.HTTPError, match=r"404 Client Error.*no function is called echo") as raised:
        response.raise_for_status()
    assert raised.value.response is response
    assert not response
    for kind in (qfaas.JSONDecodeError, json.JSONDecodeError):
        with pytest.raises(kind, match="Expecting value"):
            response.json()


@pytest.mark.parametrize(
    "answer",
    [
        CHUNKED + b"1;x=y\r\na\r\n2\r\nbc\r\n0\r\nX-Sum: 1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\n\r\nabc",
        b"HTTP/1.0 200\nContent-Length: 3, 3\n\nabc",
        reply(gzip.compress(b"a", mtime=0) + gzip.compress(b"bc", mtime=0), "Content-Encoding: gzip"),
    ],
)
def test_every_framing_gives_the_same_body(handler: StandIn, answer: bytes) -> None:
    handler.script = [answer]
    assert qfaas.get("echo").content == b"abc"


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (b"", qfaas.ConnectionError),
        (b"SSH-2.0-OpenSSH\r\n\r\n", qfaas.ConnectionError),
        (b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n", qfaas.ConnectionError),
        (reply(b"abc", "Content-Length: 2"), qfaas.ConnectionError),
        pytest.param(reply(b"", "X-Long: " + "a" * 900_000), qfaas.ConnectionError, id="long-head"),
        (CHUNKED + b"-1\r\na\r\n0\r\n\r\n", exceptions.ChunkedEncodingError),
        (CHUNKED + b"1\r\nab\r\n0\r\n\r\n", exceptions.ChunkedEncodingError),
        (CHUNKED + b"1\r\na\r\n", exceptions.ChunkedEncodingError),
        (reply(b"abc")[:-1], exceptions.ChunkedEncodingError),
        pytest.param(reply(bytes(3_000_000))[:-1], exceptions.ChunkedEncodingError, id="long-body"),
        (
            reply(gzip.compress(b"abc", mtime=0)[:-4], "Content-Encoding: gzip"),
            exceptions.ContentDecodingError,
        ),
    ],
)
def test_a_cut_answer_is_an_error_and_never_a_second_call(
    handler: StandIn, answer: bytes, error: Any
) -> None:
    qfaas.get("first")
    handler.script = [answer]
    with pytest.raises(error):
        qfaas.get("second")
    assert [call[1] for call in handler.calls] == ["/function/first", "/function/second"]


def test_lines_arrive_as_they_are_written(handler: StandIn) -> None:
    first_was_read = threading.Event()

    def drip(peer: Peer) -> None:
        peer.wfile.write(CHUNKED + b"4\r\none\r\r\n")
        first_was_read.wait(DEADLINE)
        peer.wfile.write(b"4\r\n\n\ntw\r\n1\r\no\r\n0\r\n\r\n")

    handler.script = [drip]
    response = qfaas.get("drip", stream=True, timeout=DEADLINE / 2)
    lines = response.iter_lines()
    assert next(lines) == b"one"
    first_was_read.set()
    assert list(lines) == [b"", b"two"]
    with pytest.raises(exceptions.StreamConsumedError):
        response.json()
    response.close()
    assert qfaas.post("echo", data="next").text == "next"
    assert len(handler.connections) == 1


def test_a_late_answer_never_goes_to_the_next_call(handler: StandIn) -> None:
    waiting = threading.Event()
    handler.script = [lambda peer: (waiting.set(), peer.rfile.read(1))]
    with pytest.raises(qfaas.ReadTimeout, match=r"timeout=0\.05"):
        qfaas.get("nap", timeout=(DEADLINE, 0.05))
    assert waiting.wait(DEADLINE)
    assert qfaas.post("echo", data="mine").text == "mine"
    assert len(handler.connections) == 2


def test_closing_a_stream_hangs_up(handler: StandIn) -> None:
    hung_up = threading.Event()
    handler.script = [lambda peer: (peer.wfile.write(CHUNKED), peer.rfile.read(1), hung_up.set())]
    with qfaas.get("drip", stream=True) as response:
        assert response.ok
    assert hung_up.wait(DEADLINE)


def test_a_function_may_answer_while_it_reads(handler: StandIn) -> None:
    handler.script = [cat]
    data = os.urandom(8_000_000)
    assert qfaas.post("cat", data=data, timeout=DEADLINE).content == data


def test_memory_does_not_depend_on_the_size_of_a_stream(handler: StandIn) -> None:
    handler.script = [cat]
    tracemalloc.start()
    try:
        response = qfaas.post("cat", data=itertools.repeat(bytes(2**20), 100), stream=True, timeout=DEADLINE)
        assert sum(map(len, response.iter_content(None))) == 100 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_a_large_answer_is_held_once(handler: StandIn) -> None:
    data = os.urandom(20 * 2**20)
    handler.script = [reply(data)]
    tracemalloc.start()
    try:
        assert qfaas.get("large", timeout=DEADLINE).content == data
        assert tracemalloc.get_traced_memory()[1] < 1.2 * len(data)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("length", ["2", "4"])
def test_a_stream_must_have_the_length_that_it_declares(handler: StandIn, length: str) -> None:
    with pytest.raises(exceptions.InvalidHeader, match=f"does not have the {length} bytes"):
        qfaas.post("echo", data=iter([b"abc"]), headers={"Content-Length": length})


def test_a_function_may_answer_without_reading(handler: StandIn) -> None:
    def refuse(peer: Peer) -> None:
        peer.wfile.write(reply(b"no", status="413 Large"))
        peer.close_connection = True

    handler.script = [refuse]
    assert qfaas.post("picky", data=bytes(8_000_000), timeout=DEADLINE).status_code == 413


def test_redirects_are_followed_as_requests_does(handler: StandIn) -> None:
    handler.script = [redirect(307, "b"), redirect(302, "/function/c")]
    response = qfaas.post("a/", json=1)
    calls = [(method, target, body) for method, target, _, body in handler.calls]
    assert calls == [
        ("POST", "/function/a/", b"1"),
        ("POST", "/function/a/b", b"1"),
        ("GET", "/function/c", b""),
    ]
    assert [earlier.status_code for earlier in response.history] == [307, 302]

    handler.script = [redirect(302, "a")] * 32
    assert qfaas.get("a", allow_redirects=False).status_code == 302
    with pytest.raises(qfaas.TooManyRedirects):
        qfaas.get("a")


def test_a_connection_is_kept_and_replaced_once_closed(handler: StandIn) -> None:
    assert [qfaas.post("echo", json=n).json() for n in range(3)] == [0, 1, 2]
    assert len(handler.connections) == 1
    handler.hang_up()
    assert qfaas.post("echo", json=3).json() == 3
    assert len(handler.calls) == 4


def test_threads_get_their_own_answers(handler: StandIn) -> None:
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: qfaas.post("echo", json=n).json(), range(400))) == list(range(400))
    assert len(handler.connections) <= 8


def test_a_forked_child_leaves_the_parents_connection_alone(handler: StandIn) -> None:
    output = run_python(
        "import os, qfaas\n"
        "qfaas.get('echo')\n"
        "child = os.fork()\n"
        "who = 'parent' if child else 'child'\n"
        "right = all(qfaas.post('echo', data=who).text == who for _ in range(50))\n"
        "print(right, os.wait()[1]) if child else os._exit(not right)"
    )
    assert output == "True 0\n"
    assert len(handler.connections) == 2


def test_a_plain_call_imports_nothing_slow(handler: StandIn) -> None:
    code = "import sys, qfaas; qfaas.post('echo', data={'a': 'é'}, auth=('a', 'b')).text; print(*sys.modules)"
    loaded = set(run_python(code, "-S").split())
    assert not {"typing", "re", "json", "socket", "enum", "urllib", "datetime", "threading"} & loaded
    loaded = set(run_python("import sys, qfaas, qfaas.aio; qfaas.get('echo'); print(*sys.modules)").split())
    assert not {"aioquic", "httpx", "requests", "opentelemetry"} & loaded


def test_every_public_name_exists() -> None:
    for module in (qfaas, qfaas.aio, qfaas.auth, qfaas.cookies):
        assert all(hasattr(module, name) and name in dir(module) for name in module.__all__)
    assert (qfaas.codes.ok, qfaas.codes["NOT_FOUND"], qfaas.codes.too_many) == (200, 404, 429)
