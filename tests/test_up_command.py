"""`qfaas up` as a command: what it prints, what it refuses, and how it ends."""

from __future__ import annotations

import json
import os
import re
import resource
import shlex
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import DEADLINE, FREE_PORTS, QFAAS, Launcher, eventually, need
from up_fixtures import FILES, held_call, in_stack, private_session, wait_no_workers

ECHO = {"echo": {"fprocess": "cat"}}
WITH_CHILD = {
    "parent": {
        "fprocess": shlex.join(["sh", "-c", f"sleep 600 & exec {in_stack()['fprocess']}"]),
        "environment": {"mode": "http"},
    }
}


@pytest.fixture
def short_tmp() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def test_it_says_how_functions_run_and_gives_a_curl_line_that_works(launch: Launcher) -> None:
    curl = need("curl")
    up = launch({"broken": {"image": "example/figlet", "labels": {"com.qfaas.isolation": "process"}}, **ECHO})
    up.wait_output("Try: ")
    assert re.search(r"echo +runs as a command: cat \(isolation: process\)", up.output)
    assert re.search(r"broken +cannot run: .* needs its image", up.output)
    for expected in (up.url, up.tls_url, str(up.ca_file), str(up.data_dir / "basic-auth-password"), "1 of 2"):
        assert expected in up.output
    assert up.auth[1] not in up.output
    arguments = shlex.split(up.output.split("Try: curl ")[1].splitlines()[0])
    answer = subprocess.check_output([curl, "--noproxy", "*", *arguments], text=True, timeout=DEADLINE)
    assert answer.startswith("HTTP/1.1 200") and answer.endswith("hello")


def test_plain_tcp_is_warned_of(launch: Launcher) -> None:
    up = launch(ECHO, env={"QFAAS_TRANSPORT": "tcp"})
    up.wait_output("not encrypted")
    assert up.call("echo").headers["X-Qfaas-Transport"] == "tcp"


def test_a_wrong_stack_file_gives_every_mistake_and_starts_nothing(launch: Launcher) -> None:
    stack = """
        functions:
          first:
            lang: python3-http
            handler: ./gone
          second:
            fprocess: cat
            enviroment: {}
            environment:
              exec_timeout: soon
    """
    up = launch(stack, wait=False)
    assert up.wait_exit() == 1
    assert "stack.yml:4: error: cannot open the handler folder ./gone" in up.output
    assert re.search(r'stack.yml:7: warning: .*did you mean "environment"', up.output)
    assert 'stack.yml:9: error: variable exec_timeout: "soon" is not a duration' in up.output
    assert not up.data_dir.exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-f", "gone.yml"], "gone.yml: error: cannot read the stack file"),
        (["--listen", "127.0.0.1"], "HOST:PORT"),
        (["--transport", "udp"], "use quic, tls or tcp"),
        (["--keepalive", "1d"], "not a duration"),
        (["--certificate-lifetime", "1s"], "at least 3s"),
        (["--isolation", "jail"], "is not an isolation level"),
        (["--isolation", "process", "--min-isolation", "sandbox"], "weaker than --min-isolation"),
        (["--sandbox-path", "gone"], "No such file"),
        (["--tls-cert", "junk"], "--tls-key"),
        (["--tls-cert", "junk", "--tls-key", "gone"], "cannot read --tls-key gone"),
        (["--tls-cert", "junk", "--tls-key", "junk"], "--tls-cert"),
        (["--ca-cert", "junk", "--ca-key", "junk"], "cannot use --ca-cert"),
        (["--data-dir", "junk"], "cannot create the data folder junk"),
    ],
)
def test_a_wrong_flag_is_explained(launch: Launcher, arguments: list[str], expected: str) -> None:
    up = launch(args=arguments, files={"junk": "not PEM"}, wait=False)
    assert up.wait_exit() in (1, 2)
    assert expected in up.output


@pytest.mark.parametrize(
    ("flag", "kind"),
    [
        ("--listen", socket.SOCK_STREAM),
        ("--tls-listen", socket.SOCK_STREAM),
        ("--tls-listen", socket.SOCK_DGRAM),
        ("--worker-listen", socket.SOCK_DGRAM),
        ("--metrics-listen", socket.SOCK_STREAM),
        ("--dashboard-listen", socket.SOCK_STREAM),
    ],
)
def test_a_busy_port_names_its_flag(launch: Launcher, flag: str, kind: socket.SocketKind) -> None:
    with socket.socket(type=kind) as taken:
        taken.bind(("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            taken.listen()
        port = str(taken.getsockname()[1])
        up = launch(ECHO, args=[flag, port], wait=False)
        assert up.wait_exit() == 1
    assert flag in up.output and port in up.output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drains_and_leaves_nothing(launch: Launcher, short_tmp: Path, number: int) -> None:
    up = launch(WITH_CHILD, files=FILES, env={"TMPDIR": str(short_tmp)})
    with held_call(up, "parent") as call:
        up.process.send_signal(number)
        up.wait_output("Stopping")
        assert up.process.poll() is None
    assert call.result().status_code == 200
    assert up.wait_exit() == 0
    wait_no_workers(up)
    assert list(short_tmp.iterdir()) == []


def test_a_second_interrupt_does_not_wait_for_calls(launch: Launcher) -> None:
    up = launch({"server": in_stack(exec_timeout="1h")}, files=FILES)
    with held_call(up, "server"):
        up.process.send_signal(signal.SIGINT)
        up.wait_output("Stopping")
        assert up.stop(signal.SIGINT) == 1
        wait_no_workers(up)


def test_an_interrupt_does_not_wait_for_a_function_to_start(launch: Launcher) -> None:
    slow = {**in_stack(GATE="never"), "labels": {"com.qfaas.start-timeout": "1h"}}
    up = launch({"slow": slow}, files=FILES, wait=False)
    eventually((up.folder / "never.waiting").exists, "the function to begin")
    assert up.stop(signal.SIGINT) == 0
    wait_no_workers(up)


def test_kill_9_leaves_no_process_and_the_next_start_tidies_up(launch: Launcher, short_tmp: Path) -> None:
    up = launch(WITH_CHILD, files=FILES, env={"TMPDIR": str(short_tmp)})
    assert "sleep 600" in up.processes().values()
    with held_call(up, "parent"):
        up.stop(signal.SIGKILL)
        wait_no_workers(up)
    assert launch(env={"TMPDIR": str(short_tmp)}).stop() == 0
    assert list(short_tmp.iterdir()) == []


def test_kill_9_leaves_no_handler_that_was_stopped(launch: Launcher, short_tmp: Path) -> None:
    up = launch(WITH_CHILD, files=FILES, env={"TMPDIR": str(short_tmp)})
    (handler,) = (pid for pid, command in up.processes().items() if "--control-fd" in command)
    os.kill(handler, signal.SIGSTOP)
    up.stop(signal.SIGKILL)
    wait_no_workers(up)


@pytest.mark.parametrize("reader", ["gone", "stalled"])
def test_it_serves_whatever_becomes_of_its_output(tmp_path: Path, reader: str) -> None:
    noisy = {"functions": {"noisy": {"fprocess": "sh -c 'seq 400000 >&2; echo done'"}}}
    (tmp_path / "stack.yml").write_text(json.dumps(noisy))
    ready = tmp_path / "ready.json"
    command = [str(QFAAS), "up", "-f", "stack.yml", "--data-dir", "data", "--ready-file", str(ready)]
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, **FREE_PORTS}, **pipes) as process:
        try:
            if reader == "gone" and process.stdout:
                process.stdout.close()
            eventually(ready.exists, "qfaas up to start")
            url = f"http://{json.loads(ready.read_text())['http']}/function/noisy"
            with private_session() as session:
                assert [session.get(url, timeout=DEADLINE).text for _ in range(2)] == ["done\n"] * 2
            process.terminate()
            assert process.wait(DEADLINE) == 0
        finally:
            process.kill()


def test_hundreds_of_workers_run_under_a_low_descriptor_limit(launch: Launcher) -> None:
    stack: dict[str, Any] = {f"f{n}": {"fprocess": f"echo {n}"} for n in range(120)}
    stack["many"] = {"fprocess": "cat", "labels": {"com.openfaas.scale.min": 100}}
    stack["limit"] = {"fprocess": "sh -c 'ulimit -n'"}
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        up = launch(stack)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sum(status.get("availableReplicas", 0) for status in up.functions().values()) == 221
    assert int(up.call("limit").text) == min(limits[1], 65_536)
    assert [up.call(f"f{n}").text for n in range(120)] == [f"{n}\n" for n in range(120)]
    assert up.stop() == 0
    wait_no_workers(up)
