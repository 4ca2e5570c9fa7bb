"""`qfaas loadtest run`, against a scripted server and against a real gateway."""

from __future__ import annotations

import contextlib
import json
import os
import pty
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

from harness import DEADLINE, QFAAS, Launcher, Up, eventually

RUN = [str(QFAAS), "loadtest", "run"]


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Scripted

    def do_GET(self) -> None:
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            number = len(self.server.seen)
            self.server.seen.append((self.command, self.path, self.headers.get("X-Tag"), self.body))
            self.server.clients.add(self.client_address)
        self.server.before(number)
        with contextlib.suppress(ConnectionError):
            self.server.script(self, number)

    do_POST = do_PUT = do_GET

    def answer(self, status: int = 200, body: bytes = b"ok", **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Length": str(len(body)), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Scripted(ThreadingHTTPServer):
    """Answers the nth request as its `script` says, once `before` has returned."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.before: Callable[[int], object] = lambda _: None
        self.script: Callable[[Exchange, int], object] = lambda exchange, _: exchange.answer()
        self.seen: list[tuple[str, str, str | None, bytes]] = []
        self.clients: set[object] = set()
        self.lock = threading.Lock()
        self.over = threading.Event()


@pytest.fixture
def server() -> Iterator[Scripted]:
    with Scripted() as scripted:
        threading.Thread(target=scripted.serve_forever, args=(0.02,)).start()
        yield scripted
        scripted.over.set()
        scripted.shutdown()


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared({"echo": {"fprocess": "cat"}})


def run(*args: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*RUN, *args], capture_output=True, text=True, timeout=DEADLINE)


def summary(url: str, flags: str, *more: str | Path) -> Any:
    done = run(url, "--json", "--warmup", "0", *flags.split(), *more)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_requests_are_sent_as_asked_on_kept_connections(server: Scripted) -> None:
    result = summary(f"{server.url}/function/f?a=1", "-n 40 -c 4 --size 2KiB -X PUT", "-H", "X-Tag: a: b")
    assert (result["requests"], result["succeeded"], result["bytes_received"]) == (40, 40, 80)
    assert [(*seen[:3], len(seen[3])) for seen in server.seen] == [
        ("PUT", "/function/f?a=1", "a: b", 2048)
    ] * 40
    assert len(server.clients) <= 4


def test_a_file_is_posted(server: Scripted, tmp_path: Path) -> None:
    (tmp_path / "body").write_bytes(b"\0{}")
    summary(server.url, "-n 1 --body", tmp_path / "body")
    assert server.seen == [("POST", "/", None, b"\0{}")]


def test_the_concurrency_is_reached(server: Scripted) -> None:
    together = threading.Barrier(8, timeout=DEADLINE)
    server.before = lambda _: together.wait()
    assert summary(server.url, "-n 16 -c 8 --timeout 50s")["succeeded"] == 16


def test_a_stall_shows_in_the_percentiles_at_a_fixed_rate(server: Scripted) -> None:
    server.before = lambda number: time.sleep(1 if number == 10 else 0)
    result = summary(server.url, "--rate 100 -d 2s -c 1 --timeout 50s")
    # Only one request of 200 is slow at the server, but a hundred fall due behind it.
    assert result["succeeded"] == 200
    assert result["p90_ms"] >= 750
    assert result["start_delay"]["p90_ms"] >= 750


def test_the_warm_up_is_sent_and_not_counted(server: Scripted) -> None:
    done = run(server.url, "--json", "--rate", "100", "--warmup", "300ms", "-d", "500ms")
    result = json.loads(done.stdout)
    assert (result["requests"], len(server.seen)) == (50, 80)
    assert result["requests_per_second"] <= 100


def test_errors_are_told_apart_and_transports_shared_out(server: Scripted) -> None:
    def cut(exchange: Exchange) -> None:
        exchange.answer(Content_Length="100")
        exchange.close_connection = True

    steps: list[Callable[[Exchange], object]] = [
        lambda exchange: exchange.answer(X_Qfaas_Transport="quic-0rtt"),
        lambda exchange: exchange.answer(503, b"try\nlater\x1b", X_Qfaas_Error="busy"),
        lambda exchange: exchange.answer(404),
        cut,
        lambda exchange: setattr(exchange, "close_connection", True),
        lambda exchange: exchange.answer(X_Qfaas_Transport="quic-warm", Connection="close"),
        lambda exchange: exchange.answer(X_Qfaas_Transport="quic-warm"),
        lambda exchange: exchange.answer(),
    ]
    server.script = lambda exchange, number: steps[number](exchange)
    result = summary(server.url, "-n 8 -c 1")
    counts = {name: kind["count"] for name, kind in result["error_kinds"].items()}
    assert counts == {"http-503 busy": 1, "http-404": 1, "cut-body": 1, "no-answer": 1}
    assert result["error_kinds"]["http-503 busy"]["example"].strip() == "try later"
    shares = {name: transport["share"] for name, transport in result["transports"].items()}
    assert shares == {"quic-0rtt": 0.25, "quic-warm": 0.5, "none": 0.25}


def test_it_ends_by_itself_when_nothing_answers(server: Scripted) -> None:
    server.script = lambda *_: server.over.wait()
    # Waited out one after another, these timeouts would take ten minutes.
    done = run(server.url, "--json", "--warmup=0", "--rate=600", "-d", "1s", "-c", "1", "--timeout=1s")
    result = json.loads(done.stdout)
    assert (done.returncode, result["error_kinds"]["timeout"]["count"]) == (1, 600)
    assert result["min_ms"] >= 999
    assert "no request succeeded" in done.stderr


def test_ctrl_c_gives_the_figures_so_far(server: Scripted) -> None:
    command = [*RUN, server.url, "--warmup=0", "--rate=100", "-c", "1", "-d", "100s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        eventually(lambda: len(server.seen) > 3, "some requests")
        process.send_signal(signal.SIGINT)
        text = process.communicate(timeout=DEADLINE)[0]
    assert "(interrupted)" in text
    assert "p99.9" in text


def test_a_terminal_gets_a_progress_bar(server: Scripted) -> None:
    ours, theirs = pty.openpty()
    command = [*RUN, server.url, "--warmup=0", "--rate=20", "-d", "500ms"]
    subprocess.run(command, stderr=theirs, env={**os.environ, "TERM": "xterm"}, timeout=DEADLINE, check=True)
    os.write(theirs, b"\n")
    shown = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"%" in shown


@pytest.mark.parametrize(("version", "secure"), [("1.1", False), ("1.1", True), ("2", True), ("3", True)])
def test_a_gateway_is_loaded_over_every_version(up: Up, version: str, secure: bool) -> None:
    url = f"{up.tls_url if secure else up.url}/function/echo"
    result = summary(url, f"--http {version} -n 30 -c 3 --size 100KB --timeout 50s --ca", up.ca_file)
    assert (result["protocol"], result["errors"]) == (f"HTTP/{version}", 0)
    assert result["bytes_received"] == 30 * 100_000
    assert "none" not in result["transports"]


@pytest.mark.parametrize("version", ["1.1", "2", "3"])
def test_an_unknown_authority_is_refused_unless_insecure(up: Up, version: str) -> None:
    url = f"{up.tls_url}/function/echo"
    done = run(url, "--http", version)
    assert done.returncode == 3
    assert "--ca" in done.stderr
    assert summary(url, f"--http {version} -n 1 --insecure")["succeeded"] == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["http://{closed}/"], "check that the gateway runs"),
        (["{closed}"], "not an HTTP URL"),
        (["http://127.0.0.1:99999/"], "not a port"),
        (["http://{closed}/", "--http", "3"], "needs an https:// URL"),
        (["http://{closed}/", "--rate", "0"], "--rate"),
        (["http://{closed}/", "-d", "0"], "more than 0s"),
        (["http://{closed}/", "--size", "lots"], "16KiB"),
        (["http://{closed}/", "-H", "nocolon"], "Name: value"),
        (["https://{closed}/", "--ca", "/no/such.pem"], "/no/such.pem"),
    ],
)
def test_bad_input_is_explained(args: list[str], message: str) -> None:
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        done = run(*(arg.format(closed=f"127.0.0.1:{bound.getsockname()[1]}") for arg in args))
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert message in done.stderr
