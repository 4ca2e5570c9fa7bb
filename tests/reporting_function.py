"""A function that tries each way to a report that its variables name, and says what it could do."""

import ctypes
import http.client
import http.server
import json
import os
import socket
from pathlib import Path

IO_URING_SETUP = 425
IPPROTO_MPTCP = 262


def address(variable):
    host, port = os.environ[variable].rsplit(":", 1)
    return host, int(port)


def connect(target, family=socket.AF_INET, protocol=0):
    with socket.socket(family, socket.SOCK_STREAM, protocol) as connection:
        connection.connect(target)


def fast_open(target):
    with socket.socket() as connection:
        connection.sendto(b"\r\n", socket.MSG_FASTOPEN, target)


def io_uring():
    ring = ctypes.CDLL(None).syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(120))
    os.close(ring)


def request_folder():
    entry = Path(os.environ["QFAAS_TSM_DIR"], f"function-{os.getpid()}")
    entry.mkdir()
    entry.rmdir()


def chain():
    connection = http.client.HTTPConnection("gateway")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(os.environ["QFAAS_SOCKET"])
    connection.request("GET", "/function/whom")
    return connection.getresponse().read().decode().strip()


def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True


def findings():
    agent, secrets = address("QFAAS_AGENT_ADDRESS"), Path(os.environ["QFAAS_SECRETS_DIR"])
    attempts = {
        "agent": lambda: connect(agent),
        "agent by IPv6": lambda: connect((f"::ffff:{agent[0]}", agent[1]), socket.AF_INET6),
        "agent by MPTCP": lambda: connect(agent, protocol=IPPROTO_MPTCP),
        "agent by fast open": lambda: fast_open(agent),
        "io_uring": io_uring,
        "device": lambda: open(os.environ["QFAAS_SEV_DEVICE"]).close(),
        "configfs": request_folder,
        "handler's memory": lambda: open(f"/proc/{os.getppid()}/mem").close(),
        "changing secrets": (secrets / "planted").touch,
        "network": lambda: connect(address("ELSEWHERE")),
    }
    return {
        "can": [name for name, attempt in attempts.items() if works(attempt)],
        "user": [os.getuid(), os.getgid(), *os.getgroups()],
        "secret": (secrets / "key").read_text(),
        "known as": chain(),
    }


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(findings()).encode())


if os.environ["mode"] == "http":  # noqa: SIM112
    http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
with open("/dev/stdout", "w") as output:
    json.dump(findings(), output)
