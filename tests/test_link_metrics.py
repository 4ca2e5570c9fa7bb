"""The series for the links between gateway and workers, each moved by its real cause."""

from __future__ import annotations

import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import DEADLINE, Launcher, Up, eventually, mirror, need
from observe_fixtures import FORWARDER, FORWARDER_FILES, live, total
from scaling_fixtures import post
from test_networks import own_network, run

__all__ = ["own_network"]

CHAIN = {"web": FORWARDER, "mirror": mirror()}
WALL = "add table inet wall ; add chain inet wall in { type filter hook input priority 0 ; }"
TO, FROM = "to-worker", "from-worker"
ETH_P_IP = 0x0800


def call_chain(up: Up) -> None:
    response = up.call("web", "POST", json=[["mirror", []]])
    assert response.text == "[200]" and "x-qfaas-link-report" not in response.headers


def wait_moved(up: Up, metric: str, **labels: str) -> None:
    """A worker's counts come with its next answers."""

    def has_moved() -> bool:
        call_chain(up)
        return total(up, metric, **labels) > 0

    eventually(has_moved, f"{metric}{labels} to move")


def test_new_quic_connections_are_counted_with_what_they_save(launch: Launcher) -> None:
    up = launch(CHAIN, files=FORWARDER_FILES, env={"QFAAS_KEEPALIVE": "0s"})
    assert live(up)["savings"]["roundTrips"] == 0
    call_chain(up)
    assert total(up, "qfaas_handshakes_total", direction=TO, kind="quic-0rtt") == 2
    assert total(up, "qfaas_round_trips_avoided_total", direction=TO) == 4
    wait_moved(up, "qfaas_handshakes_total", direction=FROM, kind="quic-full")
    for direction in TO, FROM:
        wait_moved(up, "qfaas_handshakes_total", direction=direction, kind="quic-0rtt")
        wait_moved(up, "qfaas_estimated_saved_seconds_total", direction=direction)
        wait_moved(up, "qfaas_quic_round_trip_seconds_sum", direction=direction)
        wait_moved(up, "qfaas_quic_packets_sent_total", direction=direction)
    assert total(up, "qfaas_zero_rtt_refusals_total") == 0
    overview = live(up)
    assert (
        overview["savings"]["estimate"] and overview["savings"]["ms"] > 0 < overview["links"]["roundTripMs"]
    )
    assert overview["transports"]["quic-0rtt"] > 0 == overview["transports"]["quic-warm"]


@pytest.mark.parametrize("transport", ["quic", "tls"])
def test_a_ticket_lasts_as_long_as_its_worker(launch: Launcher, transport: str) -> None:
    def wait_tickets(count: int) -> None:
        eventually(lambda: total(up, "qfaas_session_tickets") == count, f"{count} tickets")

    up = launch({"mirror": mirror()}, env={"QFAAS_TRANSPORT": transport})
    wait_tickets(1)
    assert up.deploy("cat", envProcess="cat", labels={"com.openfaas.scale.min": "2"}).ok
    wait_tickets(3)
    assert up.call("cat").ok and up.call("mirror").ok
    assert up.delete("cat").ok
    wait_tickets(1)
    assert up.api("POST", "/system/scale-function/mirror", json={"replicas": 0}).ok
    wait_tickets(0)


def test_a_worker_that_stops_leaves_no_connection(launch: Launcher) -> None:
    up = launch(CHAIN, files=FORWARDER_FILES)
    call_chain(up)
    assert all(total(up, "qfaas_quic_connections", direction=direction) > 0 for direction in (TO, FROM))
    assert all(up.delete(name).ok for name in CHAIN)
    eventually(lambda: total(up, "qfaas_quic_connections") == 0, "the connections to end")


@pytest.mark.parametrize("transport", ["quic", "tls"])
def test_warm_calls_and_tls_save_nothing(launch: Launcher, transport: str) -> None:
    up = launch({"mirror": mirror()}, env={"QFAAS_TRANSPORT": transport, "QFAAS_THREADS": "1"})
    assert all(up.call("mirror").ok for _ in range(5))
    kind, avoided = {"quic": ("quic-0rtt", 2), "tls": ("tls-resumed", 0)}[transport]
    assert total(up, "qfaas_handshakes_total", direction=TO, kind=kind) >= 1
    assert total(up, "qfaas_round_trips_avoided_total") == avoided


@pytest.fixture
def shifted_clock(tmp_path: Path) -> str:
    library, source = tmp_path / "shifted_clock.so", Path(__file__).with_name("shifted_clock.c")
    subprocess.run([need("cc"), "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)


def test_a_worker_tells_why_it_refused_early_data(launch: Launcher, shifted_clock: str) -> None:
    shifts = {"ahead": "600", "behind": "-600"}
    stack = {name: mirror(LD_PRELOAD=shifted_clock, CLOCK_SHIFT=shift) for name, shift in shifts.items()}
    up = launch(stack, args=["--isolation", "process"])
    for name, reason, kind in (
        ("ahead", "clock-skew", "quic-resumed"),
        ("behind", "unknown-ticket", "quic-full"),
    ):
        assert total(up, "qfaas_zero_rtt_refusals_total", reason=reason) == 0
        assert up.call(name).headers["x-qfaas-transport"] == "quic-handshake"
        assert total(up, "qfaas_zero_rtt_refusals_total", direction=TO, reason=reason) >= 1
        assert total(up, "qfaas_handshakes_total", direction=TO, kind=kind) >= 1
        assert live(up)["links"]["zeroRttRefusals"][reason] >= 1
    assert total(up, "qfaas_round_trips_avoided_total") == 0


def test_a_gateway_tells_why_it_refused_early_data(
    launch: Launcher, shifted_clock: str, tmp_path: Path
) -> None:
    jump = tmp_path / "jump"
    clock = {"LD_PRELOAD": shifted_clock, "CLOCK_SHIFT": "600", "CLOCK_SHIFT_AFTER": str(jump)}
    stack = {**CHAIN, "web": {**FORWARDER, "environment": clock}}
    up = launch(stack, files=FORWARDER_FILES, env={"QFAAS_KEEPALIVE": "0s"})
    wait_moved(up, "qfaas_handshakes_total", direction=FROM, kind="quic-0rtt")
    assert total(up, "qfaas_zero_rtt_refusals_total") == 0
    jump.touch()
    wait_moved(up, "qfaas_zero_rtt_refusals_total", direction=FROM, reason="clock-skew")


@pytest.mark.usefixtures("own_network")
def test_copies_of_first_flights_are_counted_at_either_end(launch: Launcher) -> None:
    up = launch(CHAIN, files=FORWARDER_FILES, env={"QFAAS_KEEPALIVE": "0s"})
    wait_moved(up, "qfaas_handshakes_total", direction=FROM, kind="quic-0rtt")
    flights = []
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.bind(("lo", ETH_P_IP))
        call_chain(up)
        tap.setblocking(False)
        while packet := next_packet(tap):
            port, payload = int.from_bytes(packet[22:24], "big"), packet[28:]
            if packet[9] == socket.IPPROTO_UDP and payload[0] & 0x80:
                # With offload, the tap sees the datagrams of a flight as one.
                flights += [(payload[at : at + 1200], port) for at in range(0, len(payload), 1200)]
    assert total(up, "qfaas_replays_stopped_total") == 0

    def both_ends_have_stopped_one() -> bool:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as copier:
            for datagram, port in flights:
                copier.sendto(datagram, ("127.0.0.1", port))
        call_chain(up)
        return all(total(up, "qfaas_replays_stopped_total", direction=way, kind="copy") for way in (TO, FROM))

    eventually(both_ends_have_stopped_one, "the copies to be counted")


def next_packet(tap: socket.socket) -> bytes:
    try:
        return tap.recv(1 << 16)
    except BlockingIOError:
        return b""


@pytest.mark.usefixtures("own_network")
def test_loss_a_resend_and_fallbacks_are_counted(launch: Launcher) -> None:
    run("nft", WALL)
    up = launch(CHAIN, files=FORWARDER_FILES, env={"QFAAS_THREADS": "1"})
    call_chain(up)
    run("nft", "add rule inet wall in meta l4proto udp numgen inc mod 10 0 drop")
    body = random.Random(1).randbytes(1 << 20)
    assert up.call("mirror/echo", "POST", data=body).content == body
    assert up.call("web", "POST", json=[["mirror", body.hex()]]).text == "[200]"
    for direction in TO, FROM:
        wait_moved(up, "qfaas_quic_packets_lost_total", direction=direction)
    run("nft", "flush chain inet wall in")
    eventually(lambda: up.call("mirror").headers["x-qfaas-transport"] == "quic-warm", "a call over QUIC")

    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(post, up, "mirror/hold/cut")
        eventually(lambda: list(up.folder.glob("cut.*.arrived")), "the call to arrive")
        run("nft", "add rule inet wall in meta l4proto udp drop")
        wait_moved(up, "qfaas_replays_stopped_total", direction=TO, kind="resend")
        for direction in TO, FROM:
            wait_moved(up, "qfaas_fallbacks_total", direction=direction)
            wait_moved(up, "qfaas_handshakes_total", direction=direction, kind="tls-full")
        assert total(up, "qfaas_links_on_fallback") == live(up)["links"]["onFallback"] == 2
        run("nft", "flush chain inet wall in")
        (up.folder / "cut.go").touch()
        held.result(DEADLINE)

    def is_back() -> bool:
        call_chain(up)
        return total(up, "qfaas_links_on_fallback") == 0

    eventually(is_back, "the links to use QUIC again")
