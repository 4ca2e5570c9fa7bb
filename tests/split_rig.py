"""Runs `qfaas gateway` and `qfaas provider` apart, and stands on the path between them."""

from __future__ import annotations

import contextlib
import json
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from harness import DEADLINE, Up, write_files

LOGIN = ("operator", "correct-horse-battery-staple")


class Site:
    """Starts either command in one folder, and stops whatever still runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._started: list[Up] = []
        (self.folder / "no-secrets").mkdir()
        write_files(
            self.folder / "secrets", {"basic-auth-user": LOGIN[0], "basic-auth-password": LOGIN[1] + "\n"}
        )

    def provider(self, functions: Mapping[str, Any] | None = None, *args: str, **env: str) -> Up:
        if functions is not None:
            stack = {"provider": {"name": "openfaas"}, "functions": functions}
            write_files(self.folder, {"functions.yml": json.dumps(stack)})
            args = ("-f", "functions.yml", *args)
        return self.start("provider", args, env)

    def gateway(self, provider: str, *args: str, wait: bool = True, **env: str) -> Up:
        """`provider` is `HOST:PORT`. With no `secret_mount_path`, the gateway finds no secrets."""
        url = {"functions_provider_url": f"http://{provider}/", "secret_mount_path": "no-secrets"}
        return self.start("gateway", args, {**url, **env}, wait)

    def start(self, command: str, args: Sequence[str], env: Mapping[str, str], wait: bool = True) -> Up:
        process = Up(self.folder, args, {"QFAAS_THREADS": "2", **env}, command)
        self._started.append(process)
        if wait:
            process.wait_ready()
        return process

    def close(self) -> None:
        with contextlib.ExitStack() as stopping:
            for process in self._started:
                print(process.output)
                stopping.callback(process.stop)


def refusal(process: Up) -> str:
    """The output of a command that must not start."""
    assert process.wait_exit() != 0
    return process.output


def connect(gateway: Up, request: bytes) -> socket.socket:
    host, port = gateway.addresses["http"].split(":")
    connection = socket.create_connection((host, int(port)), DEADLINE)
    connection.sendall(request)
    return connection


def read_until(connection: socket.socket, text: bytes) -> bytes:
    received = b""
    while text not in received:
        more = connection.recv(65536)
        assert more, received
        received += more
    return received


def series(process: Up, name: str, listener: str = "metrics") -> dict[tuple[str, ...], float]:
    """A metric's values, by their labels' values in the order of the labels' names."""
    text = process.session.get(f"http://{process.addresses[listener]}/metrics", timeout=DEADLINE).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return {tuple(v for _, v in sorted(s.labels.items())): s.value for s in samples if s.name == name}


class Wiretap:
    """A TCP relay that records all that crosses it, and can be cut or pointed elsewhere."""

    def __init__(self, target: str | None = None) -> None:
        self.target = target
        """`None` hangs up on each connection."""
        self._streams: list[bytearray] = []
        self._open: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._spawn(self._accept)

    @property
    def recording(self) -> list[bytes]:
        """Each direction of each connection."""
        return [bytes(stream) for stream in self._streams if stream]

    def cut(self) -> None:
        self.target = None
        while self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._open.append(self._listener)
        self.cut()
        self._listener.close()

    def _accept(self) -> None:
        while True:
            self._spawn(self._relay, self._listener.accept()[0])

    def _relay(self, near: socket.socket) -> None:
        with near:
            if self.target is None:
                return
            host, port = self.target.rsplit(":", 1)
            with socket.create_connection((host, int(port))) as far:
                self._open += [near, far]
                back = self._spawn(self._copy, far, near)
                try:
                    self._copy(near, far)
                finally:
                    back.join(DEADLINE)

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        stream = bytearray()
        self._streams.append(stream)
        try:
            while data := source.recv(65536):
                stream += data
                sink.sendall(data)
        finally:
            sink.shutdown(socket.SHUT_WR)

    @staticmethod
    def _spawn(work: Callable[..., None], *arguments: socket.socket) -> threading.Thread:
        def until_closed() -> None:
            with contextlib.suppress(OSError):
                work(*arguments)

        thread = threading.Thread(target=until_closed, daemon=True)
        thread.start()
        return thread
