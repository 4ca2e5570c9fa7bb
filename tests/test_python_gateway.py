"""The Python library against a real gateway: over HTTP/3 from outside, and from inside real workers."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import requests

import qfaas
from harness import DEADLINE, Launcher, Up, eventually, mirror, python_command
from python_fixtures import LIBRARY, Fence, run_python
from qfaas import _http3, aio, exceptions
from qfaas._quic_engine import Quic

CALLER = """
    import asyncio, os, qfaas
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(2)

    def seen(response):
        return dict(response.json()["headers"])

    def failure(steps):
        try:
            qfaas.chain(steps, b"text")
        except qfaas.ChainError as error:
            return [error.step, error.callee, error.response.status_code, str(error)]

    def handle(event, context):
        return {"body": {"value": eval(event.body)}}
"""
FORKED = "import qfaas, sys; sys.stdout.write(qfaas.get('mirror').text)"
FLASK = """
    import os, flask, qfaas
    app = flask.Flask("function")
    app.get("/")(lambda: qfaas.get("mirror").json())
    app.run("127.0.0.1", int(os.environ["PORT"]))
"""
LOOP = """
    import qfaas

    def handle(event, context):
        answer = qfaas.get("loop")
        return {"statusCode": answer.status_code, "body": answer.text}
"""


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    library = {"PYTHONPATH": str(LIBRARY), "exec_timeout": "100s"}
    patient = {"exec_timeout": "120s", "read_timeout": "120s", "write_timeout": "120s"}
    functions = {
        "mirror": mirror(**patient),
        "cat": {"fprocess": "cat", "environment": patient},
        "upper": {"fprocess": "tr a-z A-Z"},
        "exclaim": {"fprocess": "sh -c 'cat; printf !'"},
        "zeros": {"fprocess": "head -c 24000000 /dev/zero", "environment": patient},
        "caller": {"lang": "python3-http", "handler": "./caller", "environment": {"exec_timeout": "100s"}},
        "loop": {"lang": "python3-http", "handler": "./loop", "environment": patient},
        "forked": {"fprocess": python_command("forked.py"), "environment": library},
        "flask": {"fprocess": python_command("stock.py"), "environment": {**library, "mode": "http"}},
    }
    files = {"caller/handler.py": CALLER, "loop/handler.py": LOOP, "forked.py": FORKED, "stock.py": FLASK}
    return launch_shared(functions, files=files)


def point_at(up: Up, fence: Fence, monkeypatch: pytest.MonkeyPatch) -> None:
    for listener in ("http", "https"):
        fence.admit(int(up.addresses[listener].rpartition(":")[2]))
    monkeypatch.setenv("QFAAS_GATEWAY", up.tls_url)
    monkeypatch.setenv("QFAAS_CA", str(up.ca_file))
    # A busy machine must not look like blocked UDP.
    monkeypatch.setattr(_http3, "FIRST_REPLY_SECONDS", DEADLINE)


@pytest.fixture
def outside(up: Up, fence: Fence, monkeypatch: pytest.MonkeyPatch) -> Up:
    point_at(up, fence, monkeypatch)
    monkeypatch.setattr(_http3, "PING_REPLY_SECONDS", DEADLINE)
    return up


def connection() -> Any:
    (only,) = _http3._connections.values()
    return only


def inside(up: Up, expression: str, **headers: str) -> Any:
    response = up.call("caller", "POST", data=expression, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["value"]


def test_http3_brings_what_requests_brings(outside: Up) -> None:
    url, seen = f"{outside.tls_url}/function/mirror/a%2Fb c", []
    arguments = {"params": {"q": "é"}, "json": [1], "cookies": {"a": "1", "b": "2"}, "auth": ("a", "b")}
    headers = {"X-Long": "v" * 3000, "User-Agent": "same", "Accept-Encoding": "gzip", "X-Call-Id": "same"}
    for client in (requests, qfaas):
        response = client.put(
            url, **arguments, headers=headers, verify=str(outside.ca_file), timeout=DEADLINE
        )
        arrived = response.json()
        varying = ("x-start-time", "x-qfaas-deadline")
        arrived["headers"] = sorted(field for field in arrived["headers"] if field[0] not in varying)
        seen.append((arrived, response.status_code, response.reason, response.url))
    assert seen[0] == seen[1]
    assert response.route == "http3"
    assert response.transport.startswith("quic-")


def test_one_connection_serves_threads_loops_and_httpx(outside: Up) -> None:
    assert qfaas.head("mirror").content == b""
    first = connection()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: qfaas.post("mirror/echo", json=n).json(), range(24))) == list(
            range(24)
        )
    for _ in range(2):
        answers = asyncio.run(aio.fan_out(qfaas.Call("mirror/echo", json=n) for n in range(12)))
        assert [(it.json(), it.route) for it in answers] == [(n, "http3") for n in range(12)]
    response = qfaas.httpx.get("mirror/redirect", timeout=DEADLINE)
    assert (response.http_version, len(response.headers.get_list("set-cookie"))) == ("HTTP/3", 2)
    assert connection() is first
    assert first.streams == {}


def test_more_calls_than_a_connection_allows_wait_their_turn(outside: Up) -> None:
    answers = asyncio.run(aio.fan_out(["nobody"] * 600, limit=600, timeout=DEADLINE))
    assert {(it.status_code, it.route) for it in answers} == {(404, "http3")}


def test_a_certificate_that_is_not_trusted_gets_no_call(
    outside: Up, fence: Fence, monkeypatch: pytest.MonkeyPatch
) -> None:
    port = int(outside.addresses["https"].rpartition(":")[2])
    fence.admit(port, ("other.test", port))
    for gateway, authority, cause in [
        (outside.tls_url, "", "issuer.*Set QFAAS_CA"),
        (f"https://other.test:{port}", str(outside.ca_file), "other.test"),
        (outside.tls_url, str(outside.folder / "absent.pem"), "can't read certificate authorities"),
    ]:
        monkeypatch.setenv("QFAAS_GATEWAY", gateway)
        monkeypatch.setenv("QFAAS_CA", authority)
        with pytest.raises(exceptions.SSLError, match=cause):
            qfaas.get("mirror", timeout=DEADLINE)


def test_an_upload_goes_on_while_its_answer_is_read(outside: Up) -> None:
    piece, received = os.urandom(100_000), hashlib.sha256()
    body = itertools.repeat(piece, 60)
    with qfaas.post("cat", data=body, stream=True, timeout=DEADLINE) as response:
        for part in response.iter_content(None):
            received.update(part)
    assert received.digest() == hashlib.sha256(piece * 60).digest()
    assert qfaas.post("mirror/echo", data=piece * 15, timeout=DEADLINE).content == piece * 15


def test_a_slow_reader_holds_back_its_own_answer_only(outside: Up) -> None:
    with qfaas.get("zeros", stream=True, timeout=DEADLINE) as response:
        (stream,) = connection().streams.values()
        eventually(lambda: stream.unread > 700_000, "the window to fill")
        for _ in range(10):
            time.sleep(0.05)
            assert qfaas.get("mirror").ok
        assert stream.unread <= 2**20
        assert response.raw.read(3_000_000) == bytes(3_000_000)
    eventually(lambda: not connection().streams, "the stream to be cancelled")
    assert qfaas.get("mirror").ok


def test_a_refusal_ends_the_upload(outside: Up) -> None:
    assert (
        qfaas.post("nobody", data=itertools.repeat(bytes(65536), 100_000), timeout=DEADLINE).status_code
        == 404
    )


def test_a_cut_answer_is_an_error(outside: Up) -> None:
    lines = qfaas.get("mirror/drip/cut", stream=True, timeout=DEADLINE).iter_lines()
    assert next(lines) == b"first"
    (outside.folder / "cut.go").touch()
    with pytest.raises(exceptions.ChunkedEncodingError):
        next(lines)


def test_headers_too_long_for_an_old_aioquic_still_arrive(outside: Up) -> None:
    value = os.urandom(10_000).hex()
    assert ["x-long", value] in qfaas.get("mirror", headers={"X-Long": value}).json()["headers"]


def test_lost_packets_cost_no_data(outside: Up, monkeypatch: pytest.MonkeyPatch) -> None:
    count = itertools.count()
    receive, send = Quic.receive_datagram, Quic.datagrams_to_send
    monkeypatch.setattr(Quic, "receive_datagram", lambda *args: next(count) % 23 and receive(*args))
    monkeypatch.setattr(
        Quic, "datagrams_to_send", lambda *args: [it for it in send(*args) if next(count) % 23]
    )
    data = os.urandom(1_500_000)
    response = qfaas.post("mirror/echo", data=data, timeout=DEADLINE)
    assert (response.route, response.content == data) == ("http3", True)


def test_a_timeout_or_a_cancelled_task_cancels_the_call(outside: Up) -> None:
    async def cancel() -> None:
        call = asyncio.create_task(aio.get("mirror/hold/cancelled"))
        await asyncio.to_thread(eventually, lambda: list(outside.folder.glob("cancelled.*")), "the call")
        call.cancel()

    asyncio.run(cancel())
    eventually((outside.folder / "cancelled.left").exists, "the function to see its caller leave")
    with pytest.raises(requests.Timeout):
        qfaas.get("mirror/hold/late", timeout=(DEADLINE, 0.2))
    eventually(lambda: not connection().streams, "the stream to be cancelled")


def test_a_forked_child_makes_its_own_connection(outside: Up) -> None:
    output = run_python(f"""
        import os, qfaas._http3
        qfaas._http3.FIRST_REPLY_SECONDS = {DEADLINE}
        streamed = qfaas.get("zeros", stream=True)
        child = os.fork()
        who = "parent" if child else "child"
        answers = [qfaas.post("mirror/echo", data=who) for _ in range(5)]
        right = all((it.text, it.route) == (who, "http3") for it in answers)
        if not child:
            streamed.close()
            raise SystemExit(not right)
        print(right, os.wait()[1], len(streamed.raw.read(1_500_000)))
    """)
    assert output == "True 0 1500000\n"


def test_a_gateway_that_was_killed_and_restarted_loses_no_call(
    launch: Launcher, fence: Fence, monkeypatch: pytest.MonkeyPatch
) -> None:
    first = launch()
    point_at(first, fence, monkeypatch)
    assert qfaas.post("nobody").route == "http3"
    first.stop(signal.SIGKILL)
    launch(env={"QFAAS_TLS_LISTEN": first.addresses["https"]})
    time.sleep(_http3.TRUSTED_QUIET_SECONDS)
    response = qfaas.post("nobody", timeout=DEADLINE)
    assert (response.status_code, response.route) == (404, "http3")


def test_chains_from_outside_and_inside(outside: Up) -> None:
    assert qfaas.chain(["upper", "cat", "exclaim"], "text").text == "TEXT!"
    assert asyncio.run(aio.chain(["cat", "mirror/a,b?c=%2F"], "x")).json()["target"] == "/a,b?c=%2F"
    assert inside(outside, "qfaas.chain(['exclaim', 'upper'], 'text').text") == "TEXT!"
    step, function, status, message = inside(outside, "failure(['upper', 'mirror/redirect', 'cat'])")
    assert (step, function, status) == (2, "mirror.openfaas-fn", 302)
    assert "step 2 of 3, mirror.openfaas-fn, answered 302" in message
    assert inside(outside, "failure(['upper', 'nobody'])")[:3] == [2, "nobody.openfaas-fn", 404]


TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def assert_carried(headers: dict[str, str], call_id: str, caller: str) -> None:
    assert (headers["x-call-id"], headers["traceparent"][3:35]) == (call_id, TRACE)
    assert headers["x-qfaas-caller"] == headers["x-qfaas-chain"] == f"{caller}.openfaas-fn"
    assert 0 < int(headers["x-qfaas-deadline"]) < 100_000


def test_concurrent_calls_of_one_worker_each_pass_on_their_own_context(up: Up) -> None:
    ways = """[seen(it) for it in (
        qfaas.get("mirror"),
        pool.submit(qfaas.get, "http://gateway.openfaas:8080/function/mirror").result(),
        asyncio.run(qfaas.aio.get("mirror")),
        *qfaas.fan_out(["mirror"] * 2),
        qfaas.chain(["cat", "mirror"]),
    )]"""

    def check(call_id: str) -> None:
        trace = f"00-{TRACE}-00f067aa0ba902b7-01"
        arrivals = inside(up, ways, **{"X-Call-Id": call_id, "traceparent": trace})
        assert len(arrivals) == 6
        for headers in arrivals:
            assert_carried(headers, call_id, "caller")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, "abcd"))
    assert inside(up, "qfaas.get('mirror').route") == "handler"


@pytest.mark.parametrize("function", ["forked", "flask"])
def test_without_our_runtime_the_context_travels_too(up: Up, function: str) -> None:
    response = up.call(function, headers={"X-Call-Id": "a", "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})
    assert_carried(dict(response.json()["headers"]), "a", function)


def test_a_loop_stops_and_shows_its_path(up: Up) -> None:
    response = up.call("loop")
    assert response.status_code == 508
    assert response.text.count("loop.openfaas-fn") > 2
