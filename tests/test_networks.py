"""The real binaries on poor networks. Most run in a network namespace of their own, which needs root."""

from __future__ import annotations

import ctypes
import os
import random
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import DEADLINE, Launcher, Up, eventually, mirror, need, unavailable
from observe_fixtures import total
from up_fixtures import private_session

CLONE_NEWNET = 0x40000000
RELAY = {
    "relay/handler.py": """
        import qfaas

        def handle(event, context):
            answer = qfaas.post("mirror/echo", data=event.body)
            return {"body": answer.content, "headers": {"X-Onward": answer.headers["Server-Timing"]}}
    """
}
CHAIN = {"relay": {"lang": "python3-http", "handler": "./relay"}, "mirror": mirror()}


def run(tool: str, line: str) -> None:
    subprocess.run([need(tool), *line.split()], check=True)


@pytest.fixture
def own_network(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Moves this thread, and so every thread and process that it starts, to a new network."""
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin:/sbin")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(CLONE_NEWNET) != 0:
            unavailable("a network namespace needs root")
        try:
            run("ip", "link set lo up")
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


def hops(up: Up) -> set[str]:
    """The transports of the three hops of one chained POST, which must succeed."""
    response = up.call("relay", "POST", data=b"order 7")
    assert (response.status_code, response.content) == (200, b"order 7")
    onward = [entry.split('"')[1] for entry in response.headers["x-onward"].split(",") if '"' in entry]
    assert len(onward) == 2
    return {via.partition("-")[0] for via in [response.headers["x-qfaas-transport"], *onward]}


@pytest.mark.usefixtures("own_network")
@pytest.mark.parametrize("verdict", ["drop", "reject"])
@pytest.mark.parametrize("from_the_start", [False, True])
def test_without_udp_a_chain_moves_to_tls_says_so_and_moves_back(
    launch: Launcher, verdict: str, from_the_start: bool
) -> None:
    run("nft", "add table inet wall ; add chain inet wall in { type filter hook input priority 0 ; }")
    if not from_the_start:
        up = launch(CHAIN, files=RELAY)
        assert hops(up) == {"quic"}
    run("nft", f"add rule inet wall in meta l4proto udp {verdict}")
    if from_the_start:
        up = launch(CHAIN, files=RELAY)
    assert hops(up) == {"tls"}
    up.wait_output("UDP does not reach function relay.openfaas-fn")
    up.wait_output("UDP does not reach the gateway")
    run("nft", "flush chain inet wall in")
    eventually(lambda: hops(up) == {"quic"}, "the chain to use QUIC again")
    up.wait_output("calls use QUIC")


@pytest.mark.usefixtures("own_network")
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("first_mtu", [1500, 1280])
def test_large_bodies_survive_a_link_that_is_small_or_shrinks(
    launch: Launcher, host: str, first_mtu: int
) -> None:
    run("ip", f"link set lo mtu {first_mtu}")
    listen = f"[{host}]:0" if ":" in host else f"{host}:0"
    up = launch(CHAIN, files=RELAY, args=["--worker-host", host, "--worker-listen", listen])
    body = random.Random(4).randbytes(4 << 20)
    assert up.call("relay", "POST", data=body).content == body

    def shrinking() -> Iterator[bytes]:
        yield body
        run("ip", "link set lo mtu 1280")
        yield body

    response = up.call("relay", "POST", data=shrinking())
    assert (response.content == body + body, response.headers["x-qfaas-transport"]) == (True, "quic-warm")


def test_small_buffers_and_no_offload_cost_one_warning_and_no_call(launch: Launcher, tmp_path: Path) -> None:
    library, refused = tmp_path / "poor_udp.so", tmp_path / "refused"
    source = Path(__file__).with_name("poor_udp.c")
    subprocess.run(
        [need("cc"), "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True
    )
    poor = {"LD_PRELOAD": str(library), "OFFLOAD_REFUSED": str(refused)}
    up = launch({"mirror": mirror(exec_timeout="2m", **poor)}, env=poor)
    body = random.Random(5).randbytes(512 << 10)

    def echoes(_: int) -> bool:
        with private_session() as session:
            response = session.post(f"{up.url}/function/mirror/echo", data=body, timeout=DEADLINE)
        return response.content == body and response.headers["x-qfaas-transport"].startswith("quic")

    def overflows_a_buffer() -> bool:
        with ThreadPoolExecutor(50) as pool:
            assert all(pool.map(echoes, range(50)))
        return total(up, "qfaas_quic_packets_lost_total") > 0

    eventually(overflows_a_buffer, "loss to show in the metrics")
    assert refused.exists()
    assert up.output.count("net.core.rmem_max") == 1
