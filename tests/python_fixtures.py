"""Servers for the Python library's tests, and a fence that keeps every call on them."""

from __future__ import annotations

import contextlib
import os
import socket
import socketserver
import ssl
import subprocess
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from harness import DEADLINE, ROOT
from qfaas import _pool

LIBRARY = ROOT / "chainlib-python" / "src"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Arrival(NamedTuple):
    method: str
    target: str
    headers: Any
    body: bytes


class Peer(BaseHTTPRequestHandler):
    """Records each call. It answers with the next scripted action, or else with the call's body."""

    protocol_version = "HTTP/1.1"
    server: StandIn

    def setup(self) -> None:
        super().setup()
        self.server.connections.append(self.connection)

    def pieces(self) -> Iterator[bytes]:
        if "Transfer-Encoding" not in self.headers:
            missing = int(self.headers.get("Content-Length", 0))
            while piece := self.rfile.read(min(missing, 65536)):
                missing -= len(piece)
                yield piece
            return
        while piece := self.rfile.read(int(self.rfile.readline() or b"0", 16)):
            self.rfile.readline()
            yield piece
        self.rfile.readline()

    def answer(self) -> None:
        action = self.server.script.pop(0) if self.server.script else self.server.usual
        if callable(action):
            action(self)
            return
        body = self.record()
        self.close_connection = action is not None
        self.wfile.write(reply(body) if action is None else action)

    def record(self) -> bytes:
        body = b"".join(self.pieces())
        self.server.calls.append(Arrival(self.command, self.requestline.split()[1], self.headers, body))
        return body

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_CONNECT = answer


class StandIn(socketserver.ThreadingTCPServer):
    """On a Unix socket if given a path, else on a loopback port."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, path: Path | None = None, tls: ssl.SSLContext | None = None) -> None:
        self.address_family = socket.AF_UNIX if path else socket.AF_INET
        super().__init__(str(path) if path else ("127.0.0.1", 0), Peer)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = 0 if path else self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.script: list[bytes | Callable[[Peer], object] | None] = []
        self.usual: Callable[[Peer], object] | None = None
        self.calls: list[Arrival] = []
        self.connections: list[socket.socket] = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)

    def hang_up(self) -> None:
        for connection in self.connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def server_close(self) -> None:
        self.shutdown()
        self.hang_up()
        super().server_close()


def reply(body: bytes = b"", *headers: str, status: str = "200 OK") -> bytes:
    head = "\r\n".join([f"HTTP/1.1 {status}", *headers, f"Content-Length: {len(body)}\r\n\r\n"])
    return head.encode() + body


def last(body: bytes = b"", *headers: str, status: str = "200 OK") -> bytes:
    """Says that the connection closes, as it does after every scripted answer."""
    return reply(body, *headers, "Connection: close", status=status)


def redirect(status: int, location: str, *headers: str) -> bytes:
    return last(b"moved", f"Location: {location}", *headers, status=f"{status} Moved")


def cat(peer: Peer) -> None:
    """Answers while it reads."""
    peer.wfile.write(CHUNKED)
    for piece in peer.pieces():
        peer.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
    peer.wfile.write(b"0\r\n\r\n")


class Fence:
    """Stands in for name resolution. Only the test's own ports and the names given to them resolve."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self.ports: dict[tuple[str, int], int] = {}
        self._cleanup = cleanup
        self._resolve = socket.getaddrinfo

    def admit(self, port: int, *names: tuple[str, int]) -> None:
        self.ports.update(dict.fromkeys((("127.0.0.1", port), ("localhost", port), *names), port))

    def server(self, *names: tuple[str, int], tls: ssl.SSLContext | None = None) -> StandIn:
        server = self._cleanup.enter_context(StandIn(tls=tls))
        self.admit(server.port, *names)
        return server

    def __call__(self, host: str, port: int, *args: Any, **kwargs: Any) -> Any:
        host = host.decode() if isinstance(host, bytes) else host
        if (host, port) not in self.ports:
            raise socket.gaierror(socket.EAI_NONAME, f"{host}:{port} is not a server of this test")
        return self._resolve("127.0.0.1", self.ports[host, port], *args, **kwargs)


@pytest.fixture
def fence(monkeypatch: pytest.MonkeyPatch) -> Iterator[Fence]:
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith(("QFAAS_", "OPENFAAS_")):
            monkeypatch.delenv(name)
    with contextlib.ExitStack() as cleanup:
        monkeypatch.setattr(socket, "getaddrinfo", fence := Fence(cleanup))
        yield fence
        _pool.close_all()
        if http3 := sys.modules.get("qfaas._http3"):
            http3.close_all()


@pytest.fixture
def handler(
    fence: Fence, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[StandIn]:
    """Makes this process a worker's function, with a stand-in for its request handler."""
    path = tmp_path_factory.mktemp("chain") / "s"
    monkeypatch.setenv("QFAAS_SOCKET", str(path))
    with StandIn(path) as server:
        yield server


def run_python(code: str, *flags: str, **environment: str) -> str:
    """In a new interpreter, which the fence does not reach: give it a handler or a gateway."""
    env = {**os.environ, "PYTHONPATH": str(LIBRARY), **environment}
    assert env.keys() & {"QFAAS_SOCKET", "QFAAS_GATEWAY"}
    command = [sys.executable, *flags, "-c", textwrap.dedent(code)]
    return subprocess.check_output(command, env=env, text=True, timeout=DEADLINE * 2)
