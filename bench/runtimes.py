"""What the runtimes of source functions add to their interpreter's start, and what a call costs in them."""

from __future__ import annotations

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .model import BenchError, Finding, Settings

ROOT = Path(__file__).resolve().parent.parent
RUNTIMES = ROOT / "openfaas-provider/runtimes"
REQUEST = b"POST /a?b=c HTTP/1.1\r\nHost: f\r\nContent-Type: text/plain\r\nContent-Length: 5\r\n\r\nhello"
HANDLERS = {
    "handler.py": "def handle(event, context): return {'body': 'done'}",
    "handler.js": "module.exports = async () => 'done'",
}
COMMANDS = {
    "Python": (
        [sys.executable, "-c", ""],
        [sys.executable, f"{RUNTIMES}/python/serve.py", "python3-http", "function"],
    ),
    "Node": (["node", "-e", ""], ["node", f"{RUNTIMES}/node/serve.cjs", "5"]),
}
START_TIMEOUT_SECONDS = 30
ADDED_START_MS = 25
CALL_US = 100


def call(connection: socket.socket) -> float:
    """Seconds until the answer is complete."""
    began, answer = time.perf_counter(), b""
    connection.sendall(REQUEST)
    while not answer.endswith(b"done"):
        piece = connection.recv(4096)
        answer += piece
        if not piece:
            raise BenchError(f"the runtime answered {answer!r}")
    return time.perf_counter() - began


def serve(command: list[str], home: Path, calls: int) -> tuple[float, list[float]]:
    """Seconds from exec to the first answer, and those of each later call."""
    path = home / "socket"
    path.unlink(missing_ok=True)
    libraries = {"PYTHONPATH": str(ROOT / "chainlib-python/src"), "QFAAS_LISTEN_SOCKET": str(path)}
    # Workers keep their compiled files, whatever the operator's environment says.
    libraries["PYTHONDONTWRITEBYTECODE"] = ""
    began = time.perf_counter()
    with (
        subprocess.Popen(command, cwd=home, env={**os.environ, **libraries}) as runtime,
        socket.socket(socket.AF_UNIX) as connection,
    ):
        try:
            connection.settimeout(START_TIMEOUT_SECONDS)
            while connection.connect_ex(str(path)):
                if runtime.poll() is not None or time.perf_counter() - began > START_TIMEOUT_SECONDS:
                    raise BenchError(f"{command[1]} did not start")
                time.sleep(0.0005)
            call(connection)
            return time.perf_counter() - began, [call(connection) for _ in range(calls)]
        finally:
            runtime.kill()


def run_idle(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - began


def start_and_call(settings: Settings) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "function").mkdir()
        (home / "node_modules").mkdir()
        (home / "node_modules/qfaas").symlink_to(ROOT / "chainlib-node/bundled")
        for name, text in HANDLERS.items():
            (home / "function" / name).write_text(text)
        for language, (idle, command) in COMMANDS.items():
            call_us = statistics.median(serve(command, home, settings.repeats(20_000))[1]) * 1e6
            starts = [(run_idle(idle), serve(command, home, 0)[0]) for _ in range(settings.repeats(30))]
            bare_ms, first_ms = (statistics.median(times) * 1e3 for times in zip(*starts))
            yield Finding(
                f"{language} runtime, from exec to its first answer",
                f"p50 {first_ms:.1f} ms, against {bare_ms:.1f} ms for an empty program",
                f"{ADDED_START_MS} ms more",
                first_ms - bare_ms <= ADDED_START_MS,
                {"first_answer_ms": first_ms, "empty_program_ms": bare_ms},
            )
            measured = f"p50 {call_us:.0f} µs, with the caller's time"
            what = f"{language} runtime, a warm call on its socket"
            yield Finding(what, measured, f"{CALL_US} µs", call_us <= CALL_US, {"call_us": call_us})
