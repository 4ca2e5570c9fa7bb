"""An http-mode function that reports exactly what it received, unless the path asks for a trick."""

import hashlib
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def head(status, *headers):
    return "".join(
        [f"HTTP/1.1 {status} -\r\n", *(f"{name}: {value}\r\n" for name, value in headers), "\r\n"]
    ).encode()


class Mirror(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    trailers = ()

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.trailers = [line.decode().strip().lower() for line in iter(self.rfile.readline, b"\r\n")]
        return body

    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def hold(self, name):
        """Marks its arrival, then waits for the test's leave, or for the caller to go."""
        Path(f"{name}.{os.getpid()}.arrived").touch()
        self.connection.settimeout(0.02)
        deadline = time.monotonic() + 120
        while not Path(f"{name}.go").exists() and time.monotonic() < deadline:
            try:
                if not self.connection.recv(1):
                    Path(f"{name}.left").touch()
                    break
            except OSError:
                pass
        self.connection.settimeout(None)

    def echo_each_chunk(self):
        self.wfile.write(head(200, ("Transfer-Encoding", "chunked")))
        size = None
        while size != 0:
            size = int(self.rfile.readline(), 16)
            self.wfile.write(b"%x\r\n" % size + self.rfile.read(size + 2))

    def serve(self):
        trick, _, name = self.path[1:].partition("/")
        if trick == "hasty":
            self.close_connection = True
            return self.answer(413, [("Connection", "close")], b"too much")
        if trick == "duplex":
            return self.echo_each_chunk()
        body = self.read_body()
        if trick == "status":
            length = [("Content-Length", value) for value in self.headers.get_all("X-Length", [])]
            return self.wfile.write(head(name, ("ETag", '"v1"'), *length))
        if trick == "hints":
            self.wfile.write(head(103, ("Link", "</a.css>")))
        if trick == "trailers":
            start = head(200, ("Transfer-Encoding", "chunked"), ("Trailer", "X-Sum"))
            trailer = self.headers.get("X-Trailer", "X-Sum").encode()
            return self.wfile.write(start + b"2\r\nok\r\n0\r\n" + trailer + b": 42\r\n\r\n")
        if trick == "redirect":
            cookies = [("Set-Cookie", "a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT"), ("Set-Cookie", "b=2")]
            return self.answer(302, [("Location", "/next"), *cookies])
        if trick == "echo":
            return self.answer(200, body=body)
        if trick == "drip":
            kind = ("Content-Type", self.headers.get("X-Type", "text/plain"))
            self.wfile.write(head(200, ("Transfer-Encoding", "chunked"), kind) + b"6\r\nfirst\n\r\n")
            self.close_connection = True
            return self.hold(name)
        if trick == "hold":
            self.hold(name)
        seen = {
            "method": self.command,
            "target": self.requestline.split()[1],
            "headers": [(key.lower(), value) for key, value in self.headers.items()],
            "sha256": hashlib.sha256(body).hexdigest(),
            "trailers": self.trailers,
            "pid": os.getpid(),
        }
        self.answer(200, body=json.dumps(seen).encode())

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def log_message(self, *arguments):
        pass


ThreadingHTTPServer.request_queue_size = 256
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Mirror).serve_forever()
