"""An http-mode function that notes each run in `runs.jsonl`, and the path chooses what it does."""

import hashlib
import json
import os
import select
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

NAME = os.environ["OPENFAAS_NAME"]


class Job(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def note(self, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        run = {"function": NAME, "method": self.command, "target": self.path, "headers": headers}
        run |= {"sha256": hashlib.sha256(body).hexdigest(), "time": time.time()}
        with open("runs.jsonl", "ab", buffering=0) as runs:
            runs.write(json.dumps(run).encode() + b"\n")

    def answer(self, status, body=b"", length=None):
        self.send_response(status)
        for name, value in self.headers.items():
            if name.lower().startswith("answer-"):
                self.send_header(name[7:], value)
        self.send_header("Content-Length", length or len(body))
        self.end_headers()
        self.wfile.write(body)

    def hold(self, gate):
        """Waits for the test's leave, or for the caller to go."""
        deadline = time.monotonic() + 120
        while not Path(f"{gate}.go").exists() and time.monotonic() < deadline:
            if select.select([self.connection], [], [], 0.05)[0]:
                return Path(f"{gate}.left").touch()
        return None

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.note(body)
        trick, _, rest = urlsplit(self.path).path[1:].partition("/")
        attempt = int(self.headers.get("X-Qfaas-Attempt", 1))
        if trick == "status":
            statuses = rest.split(",")
            return self.answer(int(statuses[min(attempt, len(statuses)) - 1]), b"attempt %d" % attempt)
        if trick == "until":
            return self.answer(200 if Path(f"{rest}.go").exists() else 500)
        if trick == "short" and attempt == 1:
            self.close_connection = True
            return self.answer(200, b"half", length=8)
        if trick == "zeros":
            return self.answer(200, bytes(int(rest)))
        if trick == "hold":
            self.hold(rest)
        return self.answer(200, body)

    def log_message(self, *arguments):
        pass


ThreadingHTTPServer.request_queue_size = 256
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Job).serve_forever()
