"""asyncio, fan-out and httpx, against a stand-in for the request handler."""

from __future__ import annotations

import asyncio
import io
import os
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx
import pytest

import qfaas
from harness import DEADLINE
from python_fixtures import CHUNKED, Fence, Peer, StandIn, cat, last, redirect, reply
from qfaas import Call, _context, aio, exceptions

pytestmark = pytest.mark.usefixtures("fence")

either_fan_out = pytest.mark.parametrize(
    "fan_out",
    [qfaas.fan_out, lambda *args, **kwargs: asyncio.run(aio.fan_out(*args, **kwargs))],
    ids=["threads", "tasks"],
)


async def pieces(*given: bytes) -> AsyncIterator[bytes]:
    for piece in given:
        await asyncio.sleep(0)
        yield piece


def test_many_calls_wait_at_once_on_one_thread(handler: StandIn) -> None:
    everyone = threading.Barrier(50)
    handler.usual = lambda peer: (everyone.wait(DEADLINE), peer.wfile.write(reply(peer.record())))

    async def main() -> list[aio.Response]:
        return await asyncio.gather(*(aio.post("echo", json=n) for n in range(50)))

    assert [response.json() for response in asyncio.run(main())] == list(range(50))


def test_a_session_and_its_connection_outlive_a_loop(handler: StandIn) -> None:
    session = aio.Session()
    session.headers["X-Team"] = "a"

    async def main() -> list[str]:
        bodies = (pieces(b"a", b"", b"b"), io.BytesIO(b"file"), iter([b"it"]))
        texts = [(await session.put("echo", data=body)).text for body in bodies]
        return [*texts, qfaas.post("echo", data="blocking, inside a loop").text[:8]]

    assert asyncio.run(main()) == asyncio.run(main()) == ["ab", "file", "it", "blocking"]
    assert (len(handler.connections), handler.calls[0].headers["X-Team"]) == (1, "a")


def test_a_stream_is_read_as_it_arrives(handler: StandIn) -> None:
    first_was_read = threading.Event()

    def drip(peer: Peer) -> None:
        peer.wfile.write(CHUNKED[:-2] + b"Content-Type: text/plain; charset=utf-8\r\n\r\n5\r\none\n\xc3\r\n")
        first_was_read.wait(DEADLINE)
        peer.wfile.write(b"1\r\n\xa9\r\n0\r\n\r\n")

    async def main() -> None:
        async with await aio.get("drip", stream=True, timeout=DEADLINE / 2) as response:
            with pytest.raises(RuntimeError, match="would block the event loop"):
                response.json()
            lines = response.aiter_lines(decode_unicode=True)
            assert await lines.__anext__() == "one"
            first_was_read.set()
            assert [line async for line in lines] == ["é"]
        data = os.urandom(9_000_000)
        response = await aio.post("cat", data=pieces(data), stream=True, timeout=DEADLINE)
        assert await response.aread() == response.content == data

    handler.script = [drip, cat]
    asyncio.run(main())


def test_cancelling_or_timing_out_hangs_up(handler: StandIn) -> None:
    arrived, hung_up = threading.Event(), threading.Semaphore(0)
    handler.usual = lambda peer: (arrived.set(), peer.rfile.read(1), hung_up.release())

    async def main() -> None:
        call = asyncio.create_task(aio.get("nap"))
        assert await asyncio.to_thread(arrived.wait, DEADLINE)
        call.cancel()
        assert await asyncio.to_thread(hung_up.acquire, timeout=DEADLINE)
        with pytest.raises(qfaas.ReadTimeout):
            await aio.get("nap", timeout=(DEADLINE, 0.05))
        assert hung_up.acquire(timeout=DEADLINE)

    asyncio.run(main())


def test_closing_a_response_wakes_its_reader_and_spares_the_next_call(handler: StandIn) -> None:
    handler.script = [lambda peer: (peer.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n"), peer.rfile.read(1))]

    async def main() -> None:
        response = await aio.get("drip", stream=True)
        reader = asyncio.create_task(response.aread())
        await asyncio.sleep(0)
        response.close()
        assert (await aio.post("echo", data="next", timeout=DEADLINE)).text == "next"
        with pytest.raises(exceptions.ChunkedEncodingError, match="the response is closed"):
            await asyncio.wait_for(reader, DEADLINE)

    asyncio.run(main())


@either_fan_out
def test_a_fan_out_keeps_its_order_and_fills_its_limit(handler: StandIn, fan_out: Callable[..., Any]) -> None:
    full = threading.Barrier(3)
    handler.usual = lambda peer: (full.wait(DEADLINE), peer.wfile.write(reply(peer.record())))
    calls = (Call("echo", method="PUT", json=n, headers={"X-Own": "1"}) for n in range(12))
    assert [it.json() for it in fan_out(calls, limit=3, headers={"X-All": "2"})] == list(range(12))
    assert len(handler.connections) == 3
    assert {(it.method, it.headers["X-Own"], it.headers["X-All"]) for it in handler.calls} == {
        ("PUT", "1", "2")
    }
    assert fan_out([]) == []


@either_fan_out
def test_a_fan_out_stops_at_an_error_unless_told_not_to(
    handler: StandIn, fan_out: Callable[..., Any]
) -> None:
    handler.script = [last(status="500 No"), b""] * 2
    with pytest.raises(qfaas.ConnectionError):
        fan_out(["a", "b", "c"], limit=1)
    assert len(handler.calls) == 2
    failed, lost, fine = fan_out(["a", "b", "c"], limit=1, return_exceptions=True, json=1)
    assert (failed.status_code, lost.request.url[-1], fine.json()) == (500, "b", 1)


@either_fan_out
def test_a_fan_out_that_makes_no_sense(handler: StandIn, fan_out: Callable[..., Any]) -> None:
    for calls, options, cause in [
        ("echo", {}, "must be a list"),
        (["echo"], {"limit": 0}, "positive number"),
        (["echo"], {"data": io.BytesIO(b"a")}, "only once"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            fan_out(calls, **options)
    assert handler.connections == []


def test_a_chain_is_one_request_whose_steps_keep_their_punctuation(handler: StandIn) -> None:
    qfaas.chain(["a.shop/x,y%2F?q=1,2", "http://gateway:8080/function/b"], b"body", params={"p": "é"})
    ((method, target, _, body),) = handler.calls
    assert (method, body) == ("POST", b"body")
    assert target == "/chain/a.shop%2Fx%2Cy%252F%3Fq%3D1%2C2%26p%3D%25C3%25A9,b"
    for steps in ("a,b", [], ["a", "https://example.test/function/b"], ["/chain/a"]):
        with pytest.raises((TypeError, ValueError)):
            qfaas.chain(steps)
    assert len(handler.calls) == 1


@pytest.mark.parametrize(
    "arguments",
    [
        lambda: {"json": {"é": 1}, "params": {"q": "a b"}, "headers": [("X-Tag", "p"), ("X-Tag", "q")]},
        lambda: {"content": iter([b"a", b"b"]), "auth": ("a", "b")},
        lambda: {"files": {"a": b"1"}, "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
    ],
)
def test_httpx_sends_and_returns_the_same(
    handler: StandIn, fence: Fence, arguments: Callable[[], Any]
) -> None:
    seen = []
    for server, transport in [(fence.server(("gateway", 8080)), None), (handler, qfaas.httpx.Transport())]:
        server.script = [last(b"ok", "Set-Cookie: a=1", "Set-Cookie: b=2", status="201 Made")]
        with httpx.Client(transport=transport, timeout=DEADLINE) as client:
            response = client.post("http://gateway:8080/function/echo/a%2Fb/%7e[1]", **arguments())
            ((method, target, headers, body),) = server.calls
            returned = response.status_code, response.reason_phrase, response.headers.raw, response.content
            seen.append((method, target, sorted(headers.items()), body, returned, dict(client.cookies)))
    assert seen[0] == seen[1]


def test_the_httpx_module_exports_httpxs_names_and_the_transports() -> None:
    names: dict[str, Any] = {}
    exec("from qfaas.httpx import *", names)
    assert set(names) - {"__builtins__"} == {*httpx.__all__, "Transport", "AsyncTransport"}
    assert names["Client"] is qfaas.httpx.Client


def test_httpx_takes_names_and_carries_the_context(handler: StandIn, fence: Fence) -> None:
    other = fence.server()

    async def main() -> httpx.Response:
        async with httpx.AsyncClient(transport=qfaas.httpx.AsyncTransport()) as client:
            return await client.post("echo?a=1", content=pieces(b"a", b"b"))

    token = _context.enter({"x-call-id": "call-1"}.get)
    try:
        responses = [asyncio.run(main()), qfaas.httpx.post("echo?a=1", content=b"ab", cookies={"a": "1"})]
        responses.append(qfaas.httpx.post(other.url, content=b"ab"))
    finally:
        _context.leave(token)
    assert [(it.text, it.extensions["route"]) for it in responses] == [("ab", "handler")] * 2 + [
        ("ab", "http")
    ]
    assert {(it.target, it.headers["X-Call-Id"]) for it in handler.calls} == {
        ("/function/echo?a=1", "call-1")
    }
    assert "X-Call-Id" not in other.calls[0].headers
    assert (qfaas.httpx.Headers, qfaas.httpx.HTTPError) == (httpx.Headers, httpx.HTTPError)


def test_httpx_gets_its_own_errors(handler: StandIn, fence: Fence) -> None:
    other = fence.server()
    other.script = [redirect(302, "http://gateway:8080/function/private")]
    handler.script = [b"", CHUNKED + b"1\r\na\r\n", lambda peer: peer.rfile.read(1)]
    for url, timeout, error, cause in [
        ("no-answer", DEADLINE, httpx.RemoteProtocolError, qfaas.ConnectionError),
        ("cut", DEADLINE, httpx.RemoteProtocolError, exceptions.ChunkedEncodingError),
        ("nap", 0.05, httpx.ReadTimeout, qfaas.ReadTimeout),
        ("http://absent.test/", DEADLINE, httpx.ConnectError, qfaas.ConnectionError),
        (other.url, DEADLINE, httpx.UnsupportedProtocol, exceptions.InvalidURL),
    ]:
        with pytest.raises(error) as raised:
            qfaas.httpx.get(url, timeout=timeout, follow_redirects=True)
        assert isinstance(raised.value.__cause__, cause)
    assert "/function/private" not in [call.target for call in handler.calls]
