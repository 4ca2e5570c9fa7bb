"""Runs `qfaas image`, mounts what it unpacked, and stands in for registries that misbehave."""

from __future__ import annotations

import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

from harness import DEADLINE, QFAAS, need, unavailable
from image_builder import Image, digest


class Cache:
    """A layer cache of one test's own."""

    def __init__(self, folder: Path) -> None:
        if os.geteuid() != 0:
            unavailable("unpacking images needs root")
        self.folder = folder
        self.path = folder / "images"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("QFAAS_")}
        self.env = {**inherited, "QFAAS_IMAGE_CACHE": str(self.path), "DOCKER_CONFIG": str(folder)}

    def start(self, *args: object) -> subprocess.Popen[str]:
        command = [str(QFAAS), "image", *map(str, args)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=self.env, stdout=pipe, stderr=pipe, text=True)

    def run(self, *args: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
        command = [str(QFAAS), "image", *map(str, args)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=170, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "panicked" not in done.stderr
        return done

    def json(self, *args: object, **options: Any) -> Any:
        return json.loads(self.run(*args, "--json", **options).stdout)

    def refusal(self, *args: object, status: int = 1) -> str:
        return self.run(*args, status=status).stderr

    def pull(self, reference: str, *args: object) -> dict[str, Any]:
        return self.json("pull", reference, *args)[0]

    def load(self, image: Image, name: str = "fn:1") -> dict[str, Any]:
        return self.json("load", image.write_archive(self.folder / "image.tar", name))[0]

    def layers(self) -> set[str]:
        """The diff ids of those that it has."""
        return {f"sha256:{entry.name}" for entry in self.path.glob("layers/*")}

    def write_docker_config(self, **config: Any) -> None:
        (self.folder / "config.json").write_text(json.dumps(config))

    def mounted(self, installed: Mapping[str, Any], script: str) -> list[str]:
        """The lines of a script that runs on an overlay of the layers, in a mount namespace of its own."""
        (self.folder / "merged").mkdir(exist_ok=True)
        (self.folder / "empty").mkdir(exist_ok=True)
        # With no upper folder, overlayfs wants two lower ones.
        paths = [*installed["layers"], str(self.folder / "empty")]
        opening = "".join(f'exec {10 + place}<"${{{place + 1}}}"; ' for place in range(len(paths)))
        lower = ":".join(f"/proc/self/fd/{10 + place}" for place in range(len(paths)))
        mount = f"set -e; {opening} mount -t overlay -o lowerdir={lower} overlay merged; cd merged; {script}"
        command = [need("unshare"), "--mount", "bash", "-c", mount, "bash", *paths]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=DEADLINE)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()


@pytest.fixture
def image_cache(tmp_path: Path) -> Cache:
    return Cache(tmp_path)


class Exchange(BaseHTTPRequestHandler):
    server: MockServer
    protocol_version = "HTTP/1.1"

    def handle_request(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers))
        try:
            self.server.answer(self)
        except OSError:
            self.close_connection = True

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_request

    def reply(
        self, status: int, body: Any = b"", headers: Mapping[str, str] | None = None, cut: int | None = None
    ) -> None:
        """A body that is not bytes is sent as JSON. With `cut`, it breaks off after that many bytes."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = cut is not None
        if self.command != "HEAD":
            self.wfile.write(body[:cut])

    def log_message(self, *_: Any) -> None:
        pass


class MockServer(ThreadingHTTPServer):
    """`answer` gets each request. `seen` has the method, path and headers of each."""

    request_queue_size = 64

    def __init__(self, answer: Callable[[Exchange], None], host: str = "127.0.0.1") -> None:
        super().__init__((host, 0), Exchange)
        self.answer = answer
        self.seen: list[tuple[str, str, Any]] = []
        self.address = f"{host}:{self.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_: Any) -> None:
        """Clients here hang up on purpose."""


@pytest.fixture
def mock_server() -> Iterator[Callable[..., MockServer]]:
    servers: list[MockServer] = []

    def start(*args: Any) -> MockServer:
        servers.append(MockServer(*args))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def as_registry(image: Image, exchange: Exchange) -> None:
    """Answers as a sound registry would that has `image` under every name."""
    last = exchange.path.rpartition("/")[2]
    if "/manifests/" in exchange.path:
        exchange.reply(200, image.manifest, {"Docker-Content-Digest": digest(image.manifest)})
    elif last in image.blobs:
        start = int(exchange.headers.get("Range", "bytes=0-")[6:-1])
        exchange.reply(206 if start else 200, image.blobs[last][start:])
    else:
        exchange.reply(200 if exchange.path == "/v2/" else 404)
