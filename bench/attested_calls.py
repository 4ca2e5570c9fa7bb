"""A call to an attested worker against one to an ordinary worker, through the same gateway."""

from __future__ import annotations

import json
import os
import re
import socket
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from .model import PATIENCE_SECONDS, BenchError, Finding, Settings
from .rig import Rig, open_rig, output_of

LIMIT = 1.05
VERIFY_LIMIT_MS = 3
TURN = 50
"""Calls in a row to one function. Turns this short put the machine's other work on both alike."""

POLICY = f"""
version = 1
[machines.simulated]
product = "turin"
chips = ["{b"SIMULATE".hex()}"]
minimum_tcb = {{ fmc = 1, bootloader = 1, tee = 1, snp = 4, microcode = 81 }}
[functions.attested]
simulated = true
machines = ["simulated"]
measurements = ["{"11" * 48}"]
host_data = ["{"22" * 32}"]
allow = ["unconfined-function"]
"""


def start(rig: Rig, folder: Path, keepalive: str) -> socket.socket:
    guest = {"QFAAS_ATTESTER": "simulated", "QFAAS_FUNCTION_USER": str(os.geteuid())}
    functions = {
        "ordinary": rig.native(),
        "attested": rig.native({"com.qfaas.confidential": "true"}, **guest),
    }
    (folder / "policy.toml").write_text(POLICY)
    gateway = rig.up(functions, folder, QFAAS_ATTESTATION_POLICY="policy.toml", QFAAS_KEEPALIVE=keepalive)
    host, port = gateway.address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), PATIENCE_SECONDS)


def call(connection: socket.socket, name: str) -> tuple[float, bytes]:
    """The milliseconds that it took, and the answer, which to HEAD ends with its headers."""
    request = f"HEAD /function/{name} HTTP/1.1\r\nHost: bench\r\n\r\n".encode()
    answer = b""
    started = time.perf_counter()
    connection.sendall(request)
    while not answer.endswith(b"\r\n\r\n"):
        more = connection.recv(65536)
        if not more:
            raise BenchError("the gateway hung up")
        answer += more
    return (time.perf_counter() - started) * 1e3, answer.lower()


def medians(connection: socket.socket, via: str, turns: int) -> dict[str, float]:
    times: dict[str, list[float]] = {"ordinary": [], "attested": []}
    for name in times:
        call(connection, name)
    for name in list(times) * turns:
        for _ in range(TURN):
            took, answer = call(connection, name)
            as_meant = via.encode() in answer and (b"x-qfaas-attestation" in answer) == (name == "attested")
            if not answer.startswith(b"http/1.1 200") or not as_meant:
                raise BenchError(f"a call to {name} was not a {via} one: {json.dumps(answer.decode())}")
            times[name].append(took)
    return {name: statistics.median(taken) for name, taken in times.items()}


def against_ordinary(settings: Settings) -> Iterator[Finding]:
    for kind, keepalive, via, turns in [
        ("Warm", "90s", "quic-warm", 300),
        ("Resumed", "0s", "quic-0rtt", 80),
    ]:
        with open_rig(settings) as rig, start(rig, rig.new_folder(), keepalive) as connection:
            p50 = medians(connection, via, settings.repeats(turns))
        ratio = p50["attested"] / p50["ordinary"]
        what = f"{kind} call on loopback to an attested worker (simulated), against an ordinary one"
        measured = f"p50 {p50['attested']:.3f} ms against {p50['ordinary']:.3f} ms: {ratio:.3f} times"
        yield Finding(what, measured, f"within {LIMIT - 1:.0%}", ratio <= LIMIT, {"ratio": ratio, **p50})


def verifying(settings: Settings) -> Iterator[Finding]:
    """Once the chain is known, a simulated report costs what a genuine one does: a P-384 signature."""
    with open_rig(settings) as rig:
        folder = rig.new_folder()
        start(rig, folder, "90s").close()
        (worker,) = re.findall(r"Waiting at (\S+) for a gateway", (folder / "log").read_text())
        attest, report = [str(settings.qfaas), "attest"], folder / "report.json"
        output_of([*attest, "fetch", worker, "--data-dir", folder / "data", "-o", report])
        files = ["--policy", str(folder / "policy.toml"), "--report", str(report)]
        ms = float(output_of([*attest, "verify", *files, f"--time={settings.repeats(500)}"]))
    what = "Verifying a report (simulated) under a policy, with its chain cached"
    yield Finding(what, f"p50 {ms:.2f} ms", f"under {VERIFY_LIMIT_MS} ms", ms < VERIFY_LIMIT_MS, {"ms": ms})
