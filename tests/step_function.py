"""An http-mode function for tests of chains. The path chooses what it does."""

import http.client
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

CONTEXT = ("X-Call-Id", "traceparent", "tracestate", "baggage", "X-Qfaas-Chain", "X-Qfaas-Deadline")


class Step(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def read_body(self):
        self.trailers = []
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        while line := self.rfile.readline().strip():
            self.trailers.append(line.decode().lower())
        return body

    def answer(self, status, body, headers=(), length=None):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", length or len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def relay(self, target, body):
        """Calls `target` with this call's context. `Send-NAME` headers go out as `NAME`."""
        headers = {name.lower(): self.headers[name] for name in CONTEXT if name in self.headers}
        headers.update({k[5:].lower(): v for k, v in self.headers.items() if k.lower().startswith("send-")})
        gateway = urlsplit(os.environ["QFAAS_GATEWAY_URL"])
        connection = http.client.HTTPConnection(gateway.netloc)
        connection.request("POST", f"{gateway.path}/{target}", body, headers)
        answer = connection.getresponse()
        told = [(f"Inner-{k}", v) for k, v in answer.getheaders() if k.lower().startswith("x-qfaas-")]
        self.answer(answer.status, answer.read(), told)
        connection.close()

    def serve(self):
        trick, _, rest = self.path[1:].partition("/")
        if trick == "mark":
            Path(rest).touch()
        body = self.read_body()
        if trick == "relay":
            return self.relay(rest, body)
        if trick == "loop":
            return self.relay(f"function/{os.environ['OPENFAAS_NAME']}/loop", body)
        if trick == "status":
            return self.answer(int(rest), b"" if rest == "204" else b"as asked", [("X-Own", "kept")])
        if trick == "short":
            self.close_connection = True
            return self.answer(200, b"half", length=8)
        if trick == "sleep":
            time.sleep(float(rest))
        seen = {
            "method": self.command,
            "target": self.path,
            "headers": {name.lower(): value for name, value in self.headers.items()},
            "trailers": self.trailers,
            "body": body.decode(),
            "environment": {k: v for k, v in os.environ.items() if k.startswith(("QFAAS_", "OTEL_"))},
        }
        self.answer(200, json.dumps(seen).encode(), [("Content-Type", "application/x-seen+json")])

    do_GET = do_POST = do_PUT = serve

    def log_message(self, *arguments):
        pass


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Step).serve_forever()
