"""A handler without credentials, from its start to its exit: probes, the lock file, signals and the log."""

from __future__ import annotations

import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from websockets.sync.client import connect

from harness import DEADLINE, eventually, processes_under, python_command
from watchdog_rig import HANDLER, MIRROR, WAITS_FOR_GO, Starter, Watchdog, sh

STAMP = r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d"
SERVE = f"exec {MIRROR['fprocess']}"


@pytest.fixture
def port() -> Iterator[int]:
    """One that a server can bind, and that the kernel gives nobody else meanwhile."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def probes(handler: Watchdog) -> tuple[int, int, int]:
    return handler.call("/_/health").status_code, handler.call("/_/ready").status_code, handler.healthcheck()


def begin_drain(handler: Watchdog) -> None:
    def port_is_closed() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", handler.port())) != 0

    handler.process.terminate()
    eventually(port_is_closed, "the port to close")


def test_it_is_ready_only_once_the_function_listens_and_calls_wait(watchdog: Starter) -> None:
    (watchdog.folder / ".lock").touch()
    handler = watchdog(mode="http", fprocess=sh(f"{WAITS_FOR_GO}; {SERVE}"))
    handler.wait_file("begun")
    assert probes(handler) == (503, 503, 1)
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(handler.call, "/echo", "POST", data=b"intact")
        eventually(lambda: "http_requests_in_flight 1\n" in handler.metrics(), "the call to arrive")
        (handler.folder / "go").touch()
        assert early.result().content == b"intact"
    assert probes(handler) == (200, 200, 0)
    assert (handler.call("/_/health").text, handler.call("/_/health", "POST").status_code) == ("OK", 405)
    handler.lock.unlink()
    assert probes(handler) == (503, 503, 1)


def test_suppress_lock_leaves_the_lock_to_the_function(watchdog: Starter) -> None:
    handler = watchdog(fprocess="touch .lock", suppress_lock="true")
    handler.logged("suppress_lock")
    assert probes(handler) == (503, 503, 1)
    handler.call()
    assert probes(handler) == (200, 200, 0)


def test_a_lock_that_cannot_be_written_costs_a_warning(watchdog: Starter) -> None:
    (watchdog.folder / "file").touch()
    handler = watchdog(fprocess="cat", TMPDIR=str(watchdog.folder / "file"))
    handler.logged("can't write .*TMPDIR")
    assert probes(handler) == (200, 200, 1)


def test_ready_path_is_the_functions_word(watchdog: Starter) -> None:
    handler = watchdog(fprocess=sh("test -e go && echo $Http_Path"), ready_path="/up").wait_healthy()
    assert handler.call("/_/ready").status_code == 500
    (handler.folder / "go").touch()
    assert handler.call("/_/ready").text == "/up\n"


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"jwt_auth": "true"}, "won't run the function unprotected"),
        ({"mode": "afterburn"}, "is not a mode"),
        ({"fprocess": ""}, "fprocess is not set"),
        ({"fprocess": "no-such-program"}, "not found on PATH"),
        ({"mode": "static", "static_path": "missing"}, "static_path missing"),
        ({"mode": "http", "fprocess": sh("printf unfinished >&2; exit 3")}, "(?s)unfinished.*status 3"),
    ],
)
def test_a_start_that_fails_says_why(watchdog: Starter, variables: dict[str, str], reason: str) -> None:
    handler = watchdog(**{"fprocess": "cat", **variables})
    assert (handler.wait_exit(), handler.lock.exists()) == (1, False)
    assert re.search(reason, handler.stderr)


def test_a_taken_port_stops_it_but_a_taken_metrics_port_does_not(watchdog: Starter) -> None:
    first = watchdog(fprocess="cat").wait_healthy()
    taken = f"127.0.0.1:{first.port()}"
    assert watchdog(fprocess="cat", QFAAS_HANDLER_LISTEN=taken).wait_exit() == 1
    assert first.lock.exists()
    assert "http_requests_in_flight" in watchdog(fprocess="cat", QFAAS_HANDLER_METRICS_LISTEN=taken).metrics()


def test_it_is_never_its_own_upstream(watchdog: Starter, port: int) -> None:
    own = f"127.0.0.1:{port}"
    handler = watchdog(**MIRROR, QFAAS_HANDLER_LISTEN=own, upstream_url=f"http://{own}")
    assert (handler.wait_exit(), "the handler itself listens there" in handler.stderr) == (1, True)


def test_a_server_that_dies_fails_its_call_and_ends_the_handler(watchdog: Starter) -> None:
    handler = watchdog(**MIRROR)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(handler.call, "/hold/a")
        os.kill(int(handler.wait_file("a.*.arrived").name.split(".")[1]), signal.SIGKILL)
        response = held.result()
    assert (response.status_code, response.headers["X-OpenFaaS-Internal"]) == (500, "of-watchdog")
    assert (handler.wait_exit(), handler.lock.exists()) == (1, False)


def test_a_daemon_is_the_function_for_as_long_as_it_listens(watchdog: Starter, port: int) -> None:
    script = sh(f"PORT={port} setsid {MIRROR['fprocess']} & {WAITS_FOR_GO}")
    handler = watchdog(mode="http", fprocess=script, upstream_url=f"http://localhost:{port}").wait_healthy()
    (handler.folder / "go").touch()
    eventually(lambda: len(processes_under(handler.folder).keys() - {handler.process.pid}) == 1, "the exit")
    daemon = handler.call().json()["pid"]
    assert handler.call("/_/health").ok
    os.kill(daemon, signal.SIGKILL)
    assert handler.wait_exit() == 1


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
def test_an_idle_handler_does_not_wait_out_its_timeouts(watchdog: Starter, stop: int) -> None:
    handler = watchdog(**MIRROR, write_timeout="10m").wait_healthy()
    with closing(socket.create_connection(("127.0.0.1", handler.port()))):
        handler.process.send_signal(stop)
        assert handler.wait_exit() == 0
    assert not processes_under(handler.folder) and not handler.lock.exists()


def test_a_busy_handler_drains_before_it_signals_the_function(watchdog: Starter) -> None:
    handler = watchdog(**MIRROR, write_timeout="10m")
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(handler.call, "/hold/a")
        handler.wait_file("a.*.arrived")
        begin_drain(handler)
        assert not handler.lock.exists()
        (handler.folder / "a.go").touch()
        assert held.result().ok
    assert handler.wait_exit() == 0


def test_an_open_websocket_is_drained_like_a_call(watchdog: Starter) -> None:
    chat = python_command(Path(__file__).with_name("chat_function.py"))
    handler = watchdog(mode="http", fprocess=chat, write_timeout="10m")
    with connect(f"ws://127.0.0.1:{handler.port()}/a", proxy=None, open_timeout=DEADLINE) as client:
        assert "x-qfaas" not in client.recv(DEADLINE)
        begin_drain(handler)
        client.send("still here")
        assert client.recv(DEADLINE) == "still here"
    assert handler.wait_exit() == 0


def test_calls_are_taken_for_healthcheck_interval_while_probes_fail(watchdog: Starter) -> None:
    handler = watchdog(fprocess="echo served", healthcheck_interval="10m").wait_healthy()
    handler.process.terminate()
    handler.logged("Stopping")
    assert (probes(handler), handler.call().text) == ((503, 503, 1), "served\n")
    handler.process.send_signal(signal.SIGINT)
    assert handler.wait_exit() == 0


def test_lines_are_prefixed_cut_and_kept_on_their_stream(watchdog: Starter) -> None:
    script = sh(rf'printf "12345678ab\n\377\n"; echo err >&2; {SERVE}')
    handler = watchdog(mode="http", fprocess=script, log_buffer_size="8", log_callid="true")
    handler.call("/unlogged", headers={"User-Agent": "kube-probe/1.30"})
    handler.call("/echo/?a", "POST", data=b"four", headers={"X-Call-Id": "c1"})
    handler.logged(rf"^{STAMP} POST /echo/\?a - 200 - ContentLength: 4B \(\d+\.\d{{4}}s\) \[c1\]$")
    handler.logged(f"^{STAMP} stderr: err$")
    eventually(lambda: handler.stdout.count("\n") == 3, "the function's lines")
    assert re.findall(f"(?m)^{STAMP} stdout: (.*)$", handler.stdout) == ["12345678", "ab", "\ufffd"]
    assert "unlogged" not in handler.stderr

    bare = watchdog(mode="http", fprocess=script, prefix_logs="false", QFAAS_ACCESS_LOG="false")
    assert bare.call("/unlogged").ok
    bare.process.send_signal(signal.SIGINT)
    assert (bare.wait_exit(), bare.stdout, "unlogged" in bare.stderr) == (0, "12345678ab\n\ufffd\n", False)


def test_an_endless_line_is_logged_whole_and_stops_nothing(watchdog: Starter) -> None:
    script = sh(f"head -c 3000000 /dev/zero; echo; echo after; {SERVE}")
    handler = watchdog(mode="http", fprocess=script)
    assert handler.call().ok
    eventually(lambda: handler.stdout.endswith("stdout: after\n"), "the line after it")
    assert handler.stdout.count("\0") == 3_000_000


@pytest.mark.parametrize("prefix_logs", ["true", "false"])
@pytest.mark.parametrize("reader", ["stalls", "leaves"])
def test_a_log_that_nobody_reads_holds_up_no_call(watchdog: Starter, prefix_logs: str, reader: str) -> None:
    handler = watchdog(
        streams={"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
        mode="http",
        fprocess=sh(f"yes & yes >&2 & {SERVE}"),
        prefix_logs=prefix_logs,
    )
    assert handler.process.stdout
    with handler.process.stdout as log:
        announced = next(line for line in log if b" Listening on port" in line)
        handler.ports["Listening"] = int(announced.split()[-1])
        if reader == "leaves":
            log.close()
        # Their access lines are more than the handler holds back.
        assert all(handler.call("/" + "a" * 30_000).ok for _ in range(40))
        handler.process.send_signal(signal.SIGINT)
        assert handler.wait_exit() == 0


def test_flags_take_one_dash_or_two() -> None:
    for flag in ("-version", "--version"):
        assert subprocess.check_output([HANDLER, flag], text=True).startswith("qfaas-handler ")
    check = subprocess.run([HANDLER, "-run-healthcheck"], env={"QFAAS_LOCK_FILE": sys.executable})
    assert (check.returncode, subprocess.run([HANDLER, "--port"], capture_output=True).returncode) == (0, 2)
