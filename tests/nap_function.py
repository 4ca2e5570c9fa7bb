"""An http-mode function that notes each run in `runs`. Files named after its process id make it ill."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PID = os.getpid()


class Nap(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        """The path is `/TRICK/NAME`."""
        trick, _, name = self.path[1:].partition("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if trick == "probe":
            with open(f"{name}.asked", "a") as asked:
                asked.write(f"{PID}\n")
            return self.answer(
                503 if Path(f"{name}.fails").exists() or Path(f"{name}.{PID}").exists() else 200
            )
        with open("runs", "a") as runs:
            runs.write(f"{name} {PID}\n")
        deadline = time.monotonic() + 120
        while trick == "hold" and not Path(f"{name}.go").exists() and time.monotonic() < deadline:
            if Path("all.go").exists():
                break
            time.sleep(0.02)
        if trick == "nap":
            time.sleep(0.2)
        if trick == "deafen":
            self.close_connection = True
            server.shutdown()
            server.server_close()
        self.answer(500 if trick == "bad" or Path(f"broken.{PID}").exists() else 200, len(body))

    do_GET = do_POST = serve

    def answer(self, status, received=0):
        told = {"pid": PID, "handler": os.getsid(0), "version": os.environ.get("VERSION"), "bytes": received}
        body = json.dumps({**told, "headers": [name.lower() for name in self.headers]}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        # So that a replica which has stopped listening is not reached by an older connection.
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False


server = Server(("127.0.0.1", int(os.environ["PORT"])), Nap)
server.serve_forever(0.05)
threading.Event().wait(600)
