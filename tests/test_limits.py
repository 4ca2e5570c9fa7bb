"""The limits of docs/limits.md: each works at its value, and past it is named at once, in little memory."""

from __future__ import annotations

import json
import re
import select
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import DEADLINE, QFAAS, Launcher, Up, eventually, need
from http3_peer import Http3Peer
from split_rig import read_until
from tcp_peers import Http2Peer
from watchdog_rig import Starter
from wire_rig import (
    MIB,
    PEERS,
    WIRE,
    connected,
    dial,
    exchange,
    get,
    need_descriptors,
    read_all,
    received,
    statuses,
    wire,
    within,
)

CLOSE = "Connection: close"
FAR_TOO_MUCH = 256 * MIB
CALL_AGAIN = """
    #!/bin/sh
    left=$(cat)
    [ "$left" = 0 ] && exec echo bottom
    curl -s --noproxy '*' -H "X-Qfaas-Chain: $Http_X_Qfaas_Chain" -d $((left - 1)) \\
        "$QFAAS_GATEWAY_URL/function/deep"
"""


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    stack = {"wire": wire("wire"), "cat": {"fprocess": "cat"}}
    stack["deep"] = {"fprocess": "./again.sh", "environment": {"exec_timeout": "3m"}}
    stack["buffered"] = {"fprocess": "wc -c", "environment": {"mode": "serializing"}}
    return launch_shared(stack, files={"again.sh": CALL_AGAIN})


def pour(address: str, start: bytes, piece: bytes) -> bytes:
    """Sends `piece` over and over, until an answer comes, and returns that."""
    with dial(address, start) as connection:
        with suppress(BrokenPipeError, ConnectionResetError):
            for _ in range(FAR_TOO_MUCH // len(piece)):
                if select.select([connection], [], [], 0)[0]:
                    break
                connection.sendall(piece)
        return read_all(connection)


@pytest.mark.parametrize("port", ["http", "metrics", "dashboard", "watchdog"])
def test_an_http1_head(up: Up, watchdog: Starter, port: str) -> None:
    if port == "watchdog":
        handler = watchdog(mode="http", fprocess=WIRE, NAME="wire").wait_healthy()
        address, pid = f"127.0.0.1:{handler.port()}", handler.process.pid
    else:
        address, pid = up.addresses[port], up.process.pid
    bare = len(get("/healthz", CLOSE, "X-A: "))
    assert statuses(exchange(address, get("/healthz", CLOSE, "X-A: " + "a" * (65_536 - bare)))) == [200]
    assert statuses(exchange(address, get("/healthz", CLOSE, *["X-A: b"] * 98))) == [200]
    with within(pid, memory=16 * MIB):
        for limit, answer in [
            (b"100 lines", exchange(address, get("/healthz", CLOSE, *["X-A: b"] * 99))),
            (b"65536 bytes", exchange(address, get("/healthz", CLOSE, "X-A: " + "a" * (65_541 - bare)))),
            (b"100 lines", pour(address, b"GET / HTTP/1.1\r\n", b"X-A: b\r\n" * 8192)),
            (b"65536 bytes", pour(address, b"GET / HTTP/1.1\r\nX-A: ", b"a" * 65_536)),
            (b"65536 bytes", pour(address, b"GET /", b"a" * 65_536)),
        ]:
            assert statuses(answer) == [431] and limit in answer and b"Move the data to the body" in answer


@pytest.mark.parametrize("protocol", PEERS)
def test_63_kib_of_headers_reach_a_function(up: Up, protocol: type) -> None:
    with connected(protocol, up) as peer:
        answer = peer.request("GET", "/function/wire", [("x-a", "a" * 63 * 1024)])
    assert f"x-a: {'a' * 63 * 1024}" in [field.lower() for field in json.loads(answer.body)["fields"]]


@pytest.mark.parametrize("protocol", [Http2Peer, Http3Peer])
def test_headers_that_would_unpack_to_far_too_much(up: Up, protocol: type) -> None:
    """Each is one byte on the wire."""
    with within(up.process.pid, memory=16 * MIB), connected(protocol, up) as peer:
        try:
            answer = peer.request("GET", "/function/wire", [("accept-encoding", "gzip, deflate, br")] * 5000)
            assert answer.reset or answer.status == 431
        except AssertionError as ended:
            assert re.search("closed the connection|ConnectionTerminated", str(ended))
    assert up.call("wire").ok


def test_an_answers_head(up: Up) -> None:
    def answer(shape: str) -> bytes:
        return exchange(up.addresses["http"], get(f"/function/wire/wide/{shape}", CLOSE))

    assert statuses(answer(f"1x{63 * 1024}")) == statuses(answer("100x1")) == [204]
    assert statuses(wide := answer(f"1x{64 * 1024}")) == [502] and b"limit of 65536 bytes" in wide
    for shape in "101x1", f"1x{MIB}":
        assert statuses(cut := answer(shape)) == [500] and b"too large" in cut


def test_an_api_body(up: Up) -> None:
    spec = json.dumps({"service": "padded", "envProcess": "cat"}).encode()
    assert up.api("POST", data=spec.ljust(8 * MIB)).status_code == 202
    with within(up.process.pid, memory=32 * MIB):
        for body in spec.ljust(8 * MIB + 1), (b" " * MIB for _ in range(FAR_TOO_MUCH // MIB)):
            refusal = up.api("POST", data=body)
            assert refusal.status_code == 413 and f"limit of {8 * MIB} bytes" in refusal.text


def test_an_async_body(up: Up) -> None:
    url = f"{up.url}/async-function/buffered"
    with within(up.process.pid, memory=64 * MIB):
        for body in bytes(16 * MIB + 1), (bytes(MIB) for _ in range(FAR_TOO_MUCH // MIB)):
            refusal = up.session.post(url, data=body, timeout=DEADLINE)
            assert refusal.status_code == 413 and "QFAAS_ASYNC_MAX_BODY" in refusal.text
    assert up.session.post(url, data=bytes(16 * MIB), timeout=DEADLINE).status_code == 202


def test_a_body_that_the_handler_buffers(watchdog: Starter) -> None:
    handler = watchdog(mode="serializing", fprocess="wc -c").wait_healthy()
    with within(handler.process.pid, memory=FAR_TOO_MUCH * 2 // 3):
        assert int(handler.call("/", "POST", data=bytes(64 * MIB)).text) == 64 * MIB
        for body in bytes(64 * MIB + 1), (bytes(MIB) for _ in range(FAR_TOO_MUCH // MIB)):
            refusal = handler.call("/", "POST", data=body)
            assert refusal.status_code == 413 and "QFAAS_MAX_BUFFER_BYTES" in refusal.text


def test_the_depth_of_a_chain(up: Up) -> None:
    need("curl")
    assert up.call("deep", "POST", data="32").text == "bottom\n"
    assert re.search("more than 32 deep.*QFAAS_MAX_CHAIN_DEPTH", up.call("deep", "POST", data="33").text)


def test_the_length_of_a_pipeline(up: Up) -> None:
    def run(steps: int):
        return up.session.post(f"{up.url}/chain/{','.join(['cat'] * steps)}", data="x", timeout=DEADLINE)

    assert run(32).text == "x"
    for steps in 33, 10_000:
        assert "at most 32 steps" in run(steps).text


@pytest.mark.parametrize("protocol", [Http2Peer, Http3Peer])
def test_the_calls_on_one_connection(up: Up, protocol: type) -> None:
    name = protocol.__name__
    with connected(protocol, up) as peer:
        try:
            if protocol is Http2Peer:
                peer.run_until(lambda: peer.http.remote_settings.max_concurrent_streams == 256)
            streams = [peer.start("GET", f"/function/wire/pause/{name}") for _ in range(256)]
            peer.run_until(lambda: all(peer.answers[stream].body for stream in streams))
            if protocol is Http2Peer:
                # As a client would that has not heard of the limit.
                peer.http.remote_settings[3] = 1000
                peer.http.remote_settings.acknowledge()
                assert peer.request("GET", "/function/wire").reset
            else:
                streams.append(peer.start("GET", f"/function/wire/pause/{name}"))
                assert peer.quic._streams[streams[-1]].is_blocked
        finally:
            (up.folder / f"{name}.go").touch()
        assert {peer.finish(stream).body for stream in streams} == {b"ab"}


def test_ten_thousand_connections_from_one_address_are_kept(launch: Launcher) -> None:
    need_descriptors(14_000)
    up = launch()
    with within(up.process.pid, memory=10_000 * 64 * 1024), ExitStack() as opened:
        connections = [opened.enter_context(dial(up.addresses["http"])) for _ in range(10_000)]
        for connection in connections:
            connection.sendall(get("/function/absent"))
        assert all(statuses(connection.recv(4096)) == [404] for connection in connections)
    assert "client connections" not in up.output


def test_connections_past_the_limit_are_told_so_while_all_have_calls(launch: Launcher) -> None:
    up = launch({"wire": wire("wire")}, args=["--max-connections", "20"])
    with ExitStack() as opened:
        opened.callback((up.folder / "all.go").touch)
        request = get("/function/wire/pause/all", CLOSE)
        busy = [opened.enter_context(dial(up.addresses["http"], request)) for _ in range(20)]
        eventually(lambda: len(received(up.folder)) == 20, "every call to run")
        for protocol in PEERS:
            with connected(protocol, up) as peer:
                answer = peer.request("GET", "/function/wire")
            assert (answer.status, answer.values("x-qfaas-error")) == (503, ["too-many-connections"])
            assert re.search(b"20 client connections.*did not run.*QFAAS_MAX_CONNECTIONS", answer.body)
        (up.folder / "all.go").touch()
        assert all(read_until(connection, b"b\r\n0\r\n\r\n") for connection in busy)
    assert len(received(up.folder)) == 20
    assert up.call("wire").ok
    up.wait_output("Raise QFAAS_MAX_CONNECTIONS")


def laughs(levels: int, leaf: str) -> str:
    lines = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels + 1)]
    return "\n".join([f"x-0: &a0 {leaf}", *lines, ""])


NO_FUNCTIONS = "functions: {}\n"
STACK_FILES = {
    "16 MiB": lambda over: NO_FUNCTIONS + "#" * (16 * MIB - len(NO_FUNCTIONS) + over),
    "250000 keys and values": lambda over: NO_FUNCTIONS + laughs(30 if over else 5, "a"),
    "64 MiB of text": lambda over: NO_FUNCTIONS + laughs(4 if over else 3, "a" * 60_000),
    "64 levels of nesting": lambda over: f"{NO_FUNCTIONS}x-a: {'[' * (63 + over)}{']' * (63 + over)}",
    "250000 uses of variables": lambda over: f"{NO_FUNCTIONS}# {'${A}' * (250_000 + over)}",
}


def capped(launch: Launcher) -> Launcher:
    launch.program = [need("prlimit"), f"--data={512 * MIB}", str(QFAAS)]
    return launch


@pytest.mark.parametrize("limit", STACK_FILES)
def test_a_stack_file(launch: Launcher, limit: str) -> None:
    assert capped(launch)(STACK_FILES[limit](0), args=["--threads", "2"]).functions() == {}
    refused = launch(STACK_FILES[limit](1), env={"QFAAS_DATA_DIR": str(launch.folder / "new")}, wait=False)
    assert refused.wait_exit() == 1 and limit in refused.output


def test_a_stack_file_without_end_and_one_of_open_braces(launch: Launcher) -> None:
    endless = capped(launch)(Path("/dev/zero"), wait=False)
    assert endless.wait_exit() == 1 and "16 MiB" in endless.output
    braces = launch(f"{NO_FUNCTIONS}x-a: a{'${' * MIB}", wait=False)
    assert braces.wait_exit() == 1 and braces.output.count("cannot expand") == 1
