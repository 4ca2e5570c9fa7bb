"""Bytes written by hand, what `wire_function.py` made of them, and what the gateway holds meanwhile."""

from __future__ import annotations

import json
import os
import re
import resource
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from harness import DEADLINE, Up, eventually, python_command, unavailable
from http3_peer import Http3Peer
from tcp_peers import Http1Peer, Http2Peer

WIRE = python_command(Path(__file__).with_name("wire_function.py"))
PEERS = [Http1Peer, Http2Peer, Http3Peer]
MIB = 1 << 20


def wire(name: str, labels: Mapping[str, str] | None = None, **variables: str) -> dict[str, Any]:
    """A stack file's entry."""
    environment = {"mode": "http", "exec_timeout": "3m", "NAME": name, **variables}
    return {"fprocess": WIRE, "environment": environment, "labels": dict(labels or {})}


def received(folder: Path) -> list[dict[str, Any]]:
    file = folder / "requests"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def dial(address: str, first: bytes = b"") -> socket.socket:
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)), DEADLINE)
    connection.sendall(first)
    return connection


def read_all(connection: socket.socket) -> bytes:
    answers = b""
    try:
        while more := connection.recv(MIB):
            answers += more
    except ConnectionResetError:
        pass
    return answers


def exchange(address: str, request: bytes) -> bytes:
    """All that comes back until the server closes the connection."""
    with dial(address, request) as connection:
        return read_all(connection)


def statuses(answers: bytes) -> list[int]:
    return [int(status) for status in re.findall(rb"HTTP/1\.[01] (\d{3}) [A-Za-z -]*\r\n", answers)]


def get(target: str, *fields: str) -> bytes:
    return "\r\n".join([f"GET {target} HTTP/1.1", "Host: x", *fields, "", ""]).encode()


def connected(protocol: type, up: Up) -> closing[Any]:
    return closing(protocol(up.addresses["https"], up.ca_file))


def peak_memory(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


@contextmanager
def within(pid: int, memory: int) -> Iterator[None]:
    """The process's peak memory grows by less than `memory`, and it gives its descriptors back."""
    peak, held = peak_memory(pid), descriptors(pid)
    yield
    assert peak_memory(pid) - peak < memory
    # Its threads may since have opened links of their own.
    eventually(lambda: descriptors(pid) <= held + 20, "the descriptors to be given back")


def need_descriptors(count: int) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < count:
        unavailable(f"the hard limit on open files is under {count}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
