"""`qfaas doctor` on poor networks, each in a network namespace of its own."""

from __future__ import annotations

import pytest

from doctor_rig import Doctor
from harness import Launcher, Up, eventually
from test_networks import own_network, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("own_network")
ECHO = {"echo": {"fprocess": "cat"}}


def firewall(*rules: str) -> None:
    run("nft", "add table inet wall ; add chain inet wall in { type filter hook input priority 0 ; }")
    run("nft", " ; add rule inet wall in ".join(["flush chain inet wall in", *rules]))


def public_port(up: Up) -> str:
    return up.addresses["https"].rpartition(":")[2]


def test_a_firewall_before_the_gateway(launch: Launcher) -> None:
    up = launch(ECHO)
    port = public_port(up)
    for verdict, cause in ("drop", "no datagram"), ("reject", "rejects it"):
        firewall(f"udp dport {port} {verdict}")
        doctor = Doctor.of(up)
        assert doctor.code == 1 and doctor.says("udp", "failure", cause, f"ufw allow {port}/udp")
        assert doctor.says("udp.workers", "ok")
    firewall(f"tcp dport {port} reject with tcp reset")
    doctor = Doctor.of(up)
    assert doctor.says("gateway", "failure", f"TCP port {port}") and doctor.says("functions", "ok")


def test_a_firewall_before_the_workers_is_found_before_any_call_and_after(launch: Launcher) -> None:
    up = launch(ECHO)
    port = public_port(up)
    firewall(f"udp dport {port} accept", f"udp sport {port} accept", "meta l4proto udp drop")
    doctor = Doctor.of(up)
    assert doctor.says("udp.workers", "warning", "1 of 1", "echo.openfaas-fn") and doctor.says("udp", "ok")
    eventually(lambda: up.call("echo").headers["x-qfaas-transport"] == "tls", "the fallback")
    assert Doctor.of(up).says("fallback", "warning", "to echo.openfaas-fn")


def test_a_worker_that_tcp_misses_too_is_not_blamed_on_udp(launch: Launcher) -> None:
    up = launch(ECHO)
    (worker,) = up.api("GET", "/system/diagnosis").json()["workers"]
    port = worker["address"].rpartition(":")[2]
    firewall(f"udp dport {port} reject", f"tcp dport {port} reject with tcp reset")
    doctor = Doctor.of(up)
    assert doctor.says("udp.workers", "warning", "neither UDP nor TCP", "echo.openfaas-fn")
    assert not doctor.says("udp.workers", "warning", "fall back") and not doctor.says("udp.workers", "ok")


def test_plain_ports_are_noted_once_other_machines_can_reach_them(launch: Launcher) -> None:
    up = launch(args=["--listen", "0.0.0.0:0", "--dashboard-listen", "0.0.0.0:0"])
    doctor = Doctor.of(up)
    assert doctor.says("encryption.clients", "note", "--listen")
    assert doctor.says("encryption.dashboard", "note", "--dashboard-tls")
    up.stop()
    up = launch(args=["--dashboard-listen", "0.0.0.0:0", "--dashboard-tls"])
    assert not {"encryption.clients", "encryption.dashboard"} & Doctor.of(up).checks


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_the_mtu_is_measured_to_the_byte(launch: Launcher, host: str) -> None:
    up = launch(ECHO, args=["--tls-listen", f"{host}:0"])
    assert Doctor.of(up).says("mtu", "ok", "1500 bytes")
    firewall("meta l4proto udp meta length > 1391 drop")
    doctor = Doctor.of(up)
    for check in "mtu", "mtu.workers":
        assert doctor.says(check, "warning", "over 1391 bytes vanish", "mtu 1391")
    run("ip", "link set lo mtu 1391")
    doctor = Doctor.of(up)
    assert doctor.says("mtu", "ok", "1391 bytes") and doctor.says("mtu.workers", "ok", "1391 bytes")


def test_loss_is_not_taken_for_a_small_mtu(launch: Launcher) -> None:
    up = launch()
    firewall("meta l4proto udp meta length 1500 numgen inc mod 3 != 2 drop")
    assert Doctor.of(up).says("mtu", "ok", "1500 bytes")


def test_a_link_too_narrow_for_quic(launch: Launcher) -> None:
    up = launch(ECHO)
    run("ip", "link set lo mtu 1100")
    doctor = Doctor.of(up)
    assert doctor.code == 1 and doctor.says("udp", "failure", "MTU is too small")
    assert doctor.says("mtu", "failure", "mtu 1280") and doctor.says("mtu.workers", "failure", "echo")
