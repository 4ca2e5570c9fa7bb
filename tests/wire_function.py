"""An http-mode function on bare sockets. It notes each whole request in `requests`, and can misbehave."""

import json
import os
import socketserver
import time
from pathlib import Path
from urllib.parse import unquote_to_bytes

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Wire(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def lines(self):
        lines = []
        while (line := self.exactly_a_line()) != "":
            lines.append(line)
        return lines

    def exactly_a_line(self):
        line = self.rfile.readline()
        if not line.endswith(b"\r\n"):
            raise EOFError
        return line[:-2].decode("latin-1")

    def exactly(self, size):
        data = self.rfile.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def body(self, headers):
        if "transfer-encoding" not in headers:
            return self.exactly(int(headers.get("content-length", 0)))
        body = b""
        while size := int(self.exactly_a_line(), 16):
            body += self.exactly(size + 2)[:-2]
        self.lines()
        return body

    def answer(self, body):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    def serve(self):
        line, *fields = self.lines()
        headers = dict(field.lower().partition(": ")[::2] for field in fields)
        trick, _, argument = line.split(" ")[1][1:].partition("/")
        if trick == "hasty":
            # As Go's server does, it reads the body afterwards, and keeps the connection.
            self.answer(b"early")
            return self.body(headers)
        body = self.body(headers).decode("latin-1")
        seen = json.dumps({"function": os.environ["NAME"], "line": line, "fields": fields, "body": body})
        with open("requests", "a") as requests:
            requests.write(seen + "\n")
        if trick == "say":
            return self.wfile.write(unquote_to_bytes(argument))
        if trick == "wide":
            count, size = map(int, argument.split("x"))
            return self.wfile.write(b"HTTP/1.1 204 -\r\n%b\r\n" % (b"X-A: %b\r\n" % (b"a" * size) * count))
        if trick == "endless":
            self.wfile.write(CHUNKED)
            for _ in range(1 << 14):
                self.wfile.write(b"10000\r\n%b\r\n" % bytes(1 << 16))
        if trick == "pause":
            self.wfile.write(CHUNKED + b"1\r\na\r\n")
            deadline = time.monotonic() + 120
            while not Path(f"{argument}.go").exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            return self.wfile.write(b"1\r\nb\r\n0\r\n\r\n")
        return self.answer(seen.encode())

    def handle(self):
        try:
            while True:
                self.serve()
        except (EOFError, OSError):
            pass


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


Server(("127.0.0.1", int(os.environ["PORT"])), Wire).serve_forever()
