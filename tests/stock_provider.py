"""A provider as OpenFaaS's gateway knows them, small enough to run in a test. It answers calls itself."""

from __future__ import annotations

import base64
import hashlib
import json
import select
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from harness import DEADLINE
from split_rig import LOGIN

AUTHORIZATION = "Basic " + base64.b64encode(":".join(LOGIN).encode()).decode()


@dataclass
class Function:
    spec: dict[str, Any] = field(default_factory=dict)
    replicas: int = 1
    starting: bool = False
    """While set, no replica is available."""
    runs: int = 0

    @property
    def available(self) -> int:
        return 0 if self.starting else self.replicas


class StockProvider(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, namespaces: tuple[str, ...] = ("openfaas-fn",)) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.namespaces = namespaces
        self.functions: dict[str, Function] = {}
        """By `name.namespace`."""
        self.requests: list[tuple[str, str, str | None]] = []
        """Method, target and `Authorization`."""
        self.has_logs = self.needs_password = True
        self.held, self.release, self.abandoned = threading.Event(), threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, name: str, replicas: int = 1, starting: bool = False, **spec: Any) -> Function:
        function = Function(spec, replicas, starting)
        self.functions[name if "." in name else f"{name}.{self.namespaces[0]}"] = function
        return function

    def seen(self, prefix: str) -> list[str]:
        return [target for _, target, _ in self.requests if target.startswith(prefix)]

    def close(self) -> None:
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Tests hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: StockProvider

    def serve(self) -> None:
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        if self.path.startswith("/function/"):
            return self.call()
        url, body = urlsplit(self.path), b"".join(self.chunks())
        if url.path == "/healthz":
            return self.answer(200)
        if self.server.needs_password and self.headers["Authorization"] != AUTHORIZATION:
            return self.answer(401, b"invalid credentials")
        fields = {**dict(parse_qsl(url.query)), **json.loads(body or "{}")}
        namespace = fields.get("namespace") or self.server.namespaces[0]
        if namespace not in self.server.namespaces:
            return self.answer(500, b"no rights in that namespace")
        route, _, name = url.path.removeprefix("/system/").partition("/")
        self.api(route, f"{name or fields.get('service') or fields.get('functionName')}.{namespace}", fields)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve

    def api(self, route: str, key: str, fields: dict[str, Any]) -> None:
        functions, request = self.server.functions, (self.command, route)
        if request == ("GET", "functions"):
            suffix = key[key.index(".") :]
            self.answer(200, [self.status(key) for key in list(functions) if key.endswith(suffix)])
        elif request == ("POST", "functions"):
            functions[key] = Function(fields)
            self.answer(202)
        elif request == ("GET", "namespaces"):
            self.answer(200, self.server.namespaces)
        elif request == ("GET", "info"):
            self.answer(
                200, {"provider": "stock", "orchestration": "test", "version": {"sha": "1", "release": "2"}}
            )
        elif request == ("POST", "secrets"):
            self.answer(409, f"{fields['name']} exists".encode(), ("X-Provider", "stock"))
        elif request == ("GET", "logs") and self.server.has_logs:
            self.drip("application/x-ndjson", b'{"text": "%d"}\n' % self.server.server_port)
        elif key not in functions:
            self.answer(404, b"not found")
        elif request == ("GET", "function"):
            self.answer(200, self.status(key))
        elif request == ("POST", "scale-function"):
            functions[key].replicas = fields["replicas"]
            self.answer(202)
        elif request == ("DELETE", "functions"):
            del functions[key]
            self.answer(202)
        else:
            self.answer(405)

    def status(self, key: str) -> dict[str, Any]:
        function, (name, namespace) = self.server.functions[key], key.split(".")
        counts = {"replicas": function.replicas, "availableReplicas": function.available}
        known = {
            "name": name,
            "namespace": namespace,
            "image": "x",
            "labels": None,
            "novelty": [1],
            "createdAt": "0001-01-01T00:00:00Z",
        }
        return {**known, **function.spec, **{field: count for field, count in counts.items() if count}}

    def call(self) -> None:
        name, _, rest = self.path.removeprefix("/function/").partition("/")
        function = self.server.functions.get(name)
        if function is None or not function.available:
            b"".join(self.chunks())
            return self.answer(503, b"No endpoints available", ("X-OpenFaaS-Internal", "proxy"))
        function.runs += 1
        if self.headers["Upgrade"] == "websocket":
            self.wfile.write(b"HTTP/1.1 101 -\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            self.close_connection = True
            while data := self.rfile.read1():
                self.wfile.write(data.upper())
            return None
        if rest == "duplex":
            self.start_stream("text/plain")
            for chunk in self.chunks():
                self.send_chunk(chunk)
            return self.send_chunk(b"")
        body = b"".join(self.chunks())
        if rest == "drip":
            return self.drip("text/event-stream", b"data: first\n\n")
        if rest == "hold":
            self.hold()
        if rest == "busy":
            return self.answer(503, b"mine", ("X-OpenFaaS-Internal", "proxy"))
        if rest == "redirect":
            return self.answer(302, b"", ("Location", "/next"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"))
        if rest == "echo":
            return self.answer(200, body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.answer(
            200, {"target": self.path, "headers": headers, "sha256": hashlib.sha256(body).hexdigest()}
        )

    def hold(self) -> None:
        self.server.held.set()
        for _ in range(int(DEADLINE / 0.02)):
            if self.server.release.is_set():
                return
            if select.select([self.connection], [], [], 0.02)[0]:
                return self.server.abandoned.set()

    def drip(self, kind: str, first: bytes) -> None:
        self.start_stream(kind)
        self.send_chunk(first)
        self.hold()
        self.send_chunk(b"")

    def chunks(self) -> Any:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def start_stream(self, kind: str) -> None:
        self.wfile.write(
            f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
        )

    def send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def answer(self, status: int, body: Any = b"", *headers: tuple[str, str]) -> None:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = "".join(f"{name}: {value}\r\n" for name, value in [*headers, ("Content-Length", len(body))])
        self.wfile.write(
            f"HTTP/1.1 {status} -\r\n{fields}\r\n".encode() + (b"" if self.command == "HEAD" else body)
        )

    def log_message(self, *arguments: Any) -> None:
        pass
