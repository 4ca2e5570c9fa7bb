"""Clients that are slow, silent or many keep nobody else out, and what they held is given back."""

from __future__ import annotations

import re
import select
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from aioquic.h3.connection import H3_ALPN
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

from harness import DEADLINE, QFAAS, Launcher, Up, eventually, need
from http3_peer import Http3Peer
from observe_fixtures import FORWARDER, FORWARDER_FILES
from tcp_peers import Http1Peer, Http2Peer
from up_fixtures import steady_calls
from watchdog_rig import HANDLER, Starter
from wire_rig import (
    MIB,
    PEERS,
    WIRE,
    connected,
    descriptors,
    dial,
    exchange,
    get,
    need_descriptors,
    received,
    statuses,
    wire,
    within,
)

DESCRIPTORS = 512
"""Of the gateway. Each flood is larger."""
FLOOD = 700
STALL_SECONDS = 2
SLOW_UPLOAD = b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: 1000\r\n\r\na"


def few_descriptors(program: object) -> list[str]:
    need_descriptors(8 * FLOOD)
    return [need("prlimit"), f"--nofile={DESCRIPTORS}", str(program)]


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    launch_shared.program = few_descriptors(QFAAS)
    stack = {"wire": wire("wire"), "flooded": wire("flooded"), "single": wire("single", max_inflight="1")}
    stack["env"] = {"fprocess": "env"}
    env = {"QFAAS_THREADS": "2", "QFAAS_STALL_TIMEOUT": f"{STALL_SECONDS}s"}
    return launch_shared(stack, env=env)


def assert_newcomers_are_served(up: Up) -> None:
    for protocol in PEERS:
        with connected(protocol, up) as peer:
            assert peer.request("POST", "/function/wire", body=b"x").status == 200
    for port in "metrics", "dashboard":
        assert statuses(exchange(up.addresses[port], get("/healthz", "Connection: close"))) == [200]


def client_hello() -> bytes:
    written = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), written, False, "localhost").do_handshake()
    return written.read()


@contextmanager
def flood(address: str, first: bytes) -> Iterator[None]:
    with ExitStack() as opened:
        for _ in range(FLOOD):
            with suppress(BrokenPipeError, ConnectionResetError):
                opened.enter_context(dial(address, first))
        yield


@pytest.mark.parametrize(
    ("port", "first"),
    [
        ("http", b""),
        ("http", b"GET /function/flooded HTTP/1.1\r\nX-A: " + b"a" * 60_000),
        ("http", get("/healthz")),
        ("http", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
        ("http", SLOW_UPLOAD % b"/async-function/flooded"),
        ("https", client_hello()),
        ("worker", client_hello()),
        ("metrics", b"GET /"),
        ("dashboard", b"GET /"),
    ],
    ids=["silent", "heads", "idle", "http2", "uploads", "handshakes", "worker", "metrics", "dashboard"],
)
def test_more_stalled_connections_than_descriptors(up: Up, port: str, first: bytes) -> None:
    with within(up.process.pid, memory=128 * MIB), flood(up.addresses[port], first):
        assert_newcomers_are_served(up)
        assert descriptors(up.process.pid) < DESCRIPTORS


def test_a_flood_cuts_no_open_call_and_spares_a_connection_in_use(up: Up) -> None:
    with ExitStack() as opened:
        peers = [opened.enter_context(connected(protocol, up)) for protocol in PEERS]
        opened.callback((up.folder / "spared.go").touch)
        streams = [peer.start("GET", "/function/wire/pause/spared") for peer in peers]
        for peer, stream in zip(peers, streams):
            peer.run_until(lambda: peer.answers[stream].body)  # noqa: B023
        regular = opened.enter_context(connected(Http2Peer, up))
        for number in range(FLOOD):
            opened.enter_context(dial(up.addresses["http"]))
            if number % 50 == 0:
                assert regular.request("GET", "/function/wire").status == 200
        # A function that is silent is no client that is slow.
        time.sleep(STALL_SECONDS + 0.5)
        (up.folder / "spared.go").touch()
        assert [peer.finish(stream).body for peer, stream in zip(peers, streams)] == [b"ab"] * len(PEERS)
    up.wait_output("the limit of 384 client connections is reached")


def test_slow_senders_to_one_function_leave_room_for_the_others(up: Up) -> None:
    with within(up.process.pid, memory=128 * MIB):
        with flood(up.addresses["http"], SLOW_UPLOAD % b"/function/flooded"):
            assert_newcomers_are_served(up)
        eventually(lambda: up.call("flooded").ok, "the function to take calls again")


def test_the_plain_watchdog_outlasts_stalled_connections(watchdog: Starter) -> None:
    handler = watchdog(few_descriptors(HANDLER), mode="http", fprocess=WIRE, NAME="wire").wait_healthy()
    with within(handler.process.pid, memory=32 * MIB), flood(f"127.0.0.1:{handler.port()}", b"GET /"):
        assert handler.call().ok and handler.metrics()


@pytest.mark.parametrize("protocol", PEERS)
def test_a_client_that_reads_nothing_loses_its_call_alone(up: Up, protocol: type) -> None:
    """It holds the function's only place, and the answer would be 1 GiB."""
    before = len(received(up.folder))
    with within(up.process.pid, memory=64 * MIB), connected(protocol, up) as peer:
        # These two still read their sockets, but open the stream's window no further.
        if protocol is Http2Peer:
            peer.http.increment_flow_control_window(16 * MIB)
            peer.http.acknowledge_received_data = lambda *_: None
        if protocol is Http3Peer:
            peer.quic._write_stream_limits = lambda **_: None
        stream = peer.start("GET", "/function/single/endless")
        if protocol is Http1Peer:
            eventually(lambda: len(received(up.folder)) > before, "the call to run")
        else:
            assert peer.finish(stream).reset
            assert peer.request("GET", "/function/wire").status == 200
        assert up.call("single").ok


def half_open(address: str, answers_retry: bool) -> tuple[QuicConnection, socket.socket]:
    """A QUIC client that starts a handshake, and never finishes it."""
    host, port = address.split(":")
    quic = QuicConnection(configuration=QuicConfiguration(alpn_protocols=H3_ALPN, verify_mode=ssl.CERT_NONE))
    udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp.settimeout(DEADLINE)
    udp.connect((host, int(port)))
    quic.connect(udp.getpeername(), 0)
    udp.send(quic.datagrams_to_send(0)[0][0])
    if answers_retry:
        quic.receive_datagram(*udp.recvfrom(65536), 0)
        udp.send(quic.datagrams_to_send(0)[0][0])
    return quic, udp


def was_closed(quic: QuicConnection, udp: socket.socket) -> bool:
    while select.select([udp], [], [], 0)[0]:
        quic.receive_datagram(*udp.recvfrom(65536), 0)
    return quic._close_event is not None


def test_unfinished_quic_handshakes_make_room(launch: Launcher) -> None:
    up = launch({"wire": wire("wire")}, env={"QFAAS_MAX_CONNECTIONS": "40"})
    with within(up.process.pid, memory=64 * MIB), ExitStack() as opened:
        clients = [half_open(up.addresses["https"], answers_retry=True) for _ in range(200)]
        for _, udp in clients:
            opened.enter_context(udp)
        assert_newcomers_are_served(up)
        eventually(lambda: all(was_closed(*client) for client in clients[:150]), "the oldest to be closed")
        # Not by the handshake's time limit, which gives another code.
        assert clients[100][0]._close_event.error_code == 0xC


def test_first_packets_from_unproven_addresses_hold_nothing(up: Up) -> None:
    quic, udp = half_open(up.addresses["https"], answers_retry=False)
    quic.handle_timer(quic.get_timer())
    initial = quic.datagrams_to_send(1)[0][0]
    with udp, within(up.process.pid, memory=16 * MIB), steady_calls(up, "wire", callers=1):
        for _ in range(20_000):
            udp.send(initial)
        assert_newcomers_are_served(up)


@pytest.mark.parametrize("transport", ["quic", "tls"])
def test_a_flood_of_the_worker_port_stops_no_chain(launch: Launcher, transport: str) -> None:
    launch.program = few_descriptors(QFAAS)
    stack = {"wire": wire("wire"), "forwarder": FORWARDER}
    up = launch(
        stack, files=FORWARDER_FILES, args=["--transport", transport, "--keepalive=0s", "--threads=1"]
    )
    with ExitStack() as opened:
        opened.enter_context(flood(up.addresses["worker"], client_hello()))
        for _ in range(1100 if transport == "quic" else 0):
            opened.enter_context(half_open(up.addresses["worker"], answers_retry=False)[1])
        assert up.call("forwarder", "POST", json=[["wire", []]]).text == "[200]"


def test_neighbours_cannot_take_a_handlers_descriptors(up: Up) -> None:
    url = urlsplit(re.findall("QFAAS_GATEWAY_URL=(.*)", up.call("env").text)[0])
    with flood(url.netloc, b""):
        assert statuses(exchange(url.netloc, get(f"{url.path}/function/env", "Connection: close"))) == [200]
    up.wait_output("new connections to QFAAS_GATEWAY_URL")


def test_floods_of_reset_http2_streams(up: Up) -> None:
    with within(up.process.pid, memory=128 * MIB), steady_calls(up, "wire", callers=1):
        for batch in [10, 250] * 3:
            # The gateway may end a connection that resets calls faster than it takes them.
            with connected(Http2Peer, up) as peer, suppress(OSError):
                for _ in range(1000 // batch):
                    streams = [peer.start("GET", "/function/single/pause/never") for _ in range(batch)]
                    for stream in streams:
                        peer.cancel(stream)
        # The gateway may still be reading the last of them.
        eventually(lambda: up.call("single").ok, "the reset calls to give their places back")


def test_floods_of_reset_http3_streams(up: Up) -> None:
    with (
        within(up.process.pid, memory=128 * MIB),
        steady_calls(up, "wire", callers=1),
        connected(Http3Peer, up) as peer,
    ):
        for number in range(20):
            peer.run_until(lambda: peer.quic._remote_max_streams_bidi >= 100 * (number + 1))  # noqa: B023
            streams = [peer.start("POST", "/function/single", end=False) for _ in range(100)]
            if number % 2:
                peer.run_until(lambda: True)
            for stream in streams:
                peer.cancel(stream)
                peer.quic.reset_stream(stream, 0x10C)
        eventually(lambda: peer.request("GET", "/function/single").status == 200, "a place for a new call")
