"""What the platform adds to a function's own start, for a call that finds it at zero replicas."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path

from .gateway import Gateway, ask, wait_until
from .model import PATIENCE_SECONDS, BenchError, Finding, Settings
from .processes import children
from .rig import free_port, open_rig

ADDED_MS = 10
POLL_SECONDS = 0.0002

PYTHON_SERVER = """
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 3\\r\\nConnection: close\\r\\n\\r\\nok\\n")

class Server(HTTPServer):
    def server_bind(self):
        self.socket.bind(self.server_address)

Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def own_start(command: list[str], folder: Path) -> float:
    """Seconds from starting the function by itself to its first answer."""
    port = free_port()
    environment = {**os.environ, "PORT": str(port)}
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=environment) as function:
        try:
            while function.poll() is None and time.perf_counter() - began < PATIENCE_SECONDS:
                with socket.socket() as connection:
                    if connection.connect_ex(("127.0.0.1", port)) == 0:
                        connection.settimeout(PATIENCE_SECONDS)
                        connection.sendall(b"GET / HTTP/1.1\r\nHost: f\r\n\r\n")
                        if connection.recv(4096).startswith(b"HTTP/1.1 200"):
                            return time.perf_counter() - began
                time.sleep(POLL_SECONDS)
        finally:
            function.kill()
    raise BenchError(f"{command[0]} did not start")


def put_to_sleep(gateway: Gateway) -> None:
    gateway.scale("f", 0)
    wait_until(lambda: not children(gateway.pid), "the function's worker to exit")


def cold_call(gateway: Gateway) -> float:
    with contextlib.closing(HTTPConnection(gateway.address, timeout=PATIENCE_SECONDS)) as connection:
        ask(connection, "GET", "/healthz")
        put_to_sleep(gateway)
        began = time.perf_counter()
        ask(connection, "GET", "/function/f")
        return time.perf_counter() - began


def from_zero(settings: Settings) -> Iterator[Finding]:
    commands = {
        "native": [str(settings.qfaas), "loadtest", "function"],
        "Python": [sys.executable, "server.py"],
    }
    labels = {"com.openfaas.scale.zero": "true", "com.openfaas.scale.max": "5"}
    for kind, command in commands.items():
        with open_rig(settings) as rig:
            folder = rig.new_folder()
            (folder / "server.py").write_text(PYTHON_SERVER)
            function = {"fprocess": shlex.join(command), "environment": {"mode": "http"}, "labels": labels}
            gateway, pairs = rig.up({"f": function}, folder), []
            for _ in range(settings.repeats(25)):
                cold = cold_call(gateway)
                put_to_sleep(gateway)
                pairs.append((own_start(command, folder), cold))
        own_ms, cold_ms = (statistics.median(times) * 1e3 for times in zip(*pairs))
        yield Finding(
            f"A call to a {kind} function at zero replicas",
            f"p50 {cold_ms:.1f} ms, against {own_ms:.1f} ms for the function alone: "
            f"{cold_ms - own_ms:.1f} more",
            f"{ADDED_MS} ms more",
            cold_ms - own_ms <= ADDED_MS,
            {"cold_call_ms": cold_ms, "own_start_ms": own_ms},
        )
