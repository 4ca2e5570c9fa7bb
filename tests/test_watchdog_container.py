"""The handler where an image puts it: as the first process, and in a root file system that holds nothing."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import BIN_DIR, DEADLINE, eventually, need, processes_under, unavailable, write_files
from watchdog_rig import HANDLER, MIRROR, Starter, Watchdog, sh

# A release build is static itself. Beside a debug build, scripts/rustc.sh links a copy that is.
STATIC = next(filter(Path.exists, [BIN_DIR / "qfaas-handler-static"]), HANDLER)

FUNCTION = r"""
    #include <arpa/inet.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>

    int main(int count, char **words) {
        if (count == 1) return puts(getenv("Http_Path")) < 0;
        struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
        int server = socket(AF_INET, SOCK_STREAM, 0);
        if (bind(server, (struct sockaddr *)&address, sizeof address) || listen(server, 8)) return 1;
        for (char request[4096];;) {
            int client = accept(server, 0, 0);
            if (read(client, request, sizeof request) > 0) dprintf(client, "HTTP/1.0 200 OK\r\n\r\n/a\n");
            close(client);
        }
    }
"""


@pytest.fixture(scope="module")
def unshare() -> list[str]:
    """Runs a command as the first process of a PID namespace."""
    command = [need("unshare"), "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*command, "true"], capture_output=True).returncode != 0:
        unavailable("this user may not make namespaces")
    return command


def children(pid: int) -> list[int]:
    """Zombies too."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def first_process(handler: Watchdog) -> int:
    handler.wait_healthy()
    (pid,) = children(handler.process.pid)
    assert f"NSpid:\t{pid}\t1\n" in Path(f"/proc/{pid}/status").read_text()
    return pid


def test_timeouts_leak_no_process_and_no_descriptor(watchdog: Starter, unshare: list[str]) -> None:
    script = sh("sleep 60 & (setsid sleep 0.05 >/dev/null &); [ $Http_Query ] || wait; sleep 0.09; kill $!")
    handler = watchdog([*unshare, HANDLER], fprocess=script, exec_timeout="100ms")
    pid = first_process(handler)
    descriptors = Path(f"/proc/{pid}/fd")
    if not os.access(descriptors, os.R_OK):
        unavailable("only root may count the handler's descriptors")
    baseline = len(os.listdir(descriptors))
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda _: handler.call().status_code, range(500))) == {504}
        assert set(pool.map(lambda _: handler.call("/?at-the-limit").status_code, range(100))) <= {200, 504}
    eventually(lambda: not children(pid), "every process to be reaped")
    eventually(lambda: len(os.listdir(descriptors)) <= baseline, "the descriptors to be closed")


def test_orphans_are_reaped_even_with_no_function(watchdog: Starter, unshare: list[str]) -> None:
    entry_point = f"true & (until [ -e go ]; do sleep 0.02; done) & sleep 0.1; exec {HANDLER}"
    handler = watchdog([*unshare, "sh", "-c", entry_point], mode="static", static_path=".")
    pid = first_process(handler)
    assert children(pid)
    (handler.folder / "go").touch()
    eventually(lambda: not children(pid), "the orphans to be reaped")


def test_sigterm_reaches_the_function_and_its_daemons(watchdog: Starter, unshare: list[str]) -> None:
    waits = 'trap "touch $1.told; exit" TERM; touch $1.begun; while :; do sleep 0.02; done'
    write_files(watchdog.folder, {"waits": f"#!/bin/sh\n{waits}\n"})
    script = sh(f"./waits member & setsid ./waits daemon & exec {MIRROR['fprocess']}")
    handler = watchdog([*unshare, HANDLER], mode="http", fprocess=script)
    pid = first_process(handler)
    handler.wait_file("member.begun")
    handler.wait_file("daemon.begun")
    os.kill(pid, signal.SIGTERM)
    assert handler.wait_exit() == 0
    assert {path.name for path in handler.folder.glob("*.told")} == {"member.told", "daemon.told"}
    assert not processes_under(handler.folder)


@pytest.fixture(scope="module")
def function(tmp_path_factory: pytest.TempPathFactory) -> Path:
    program = tmp_path_factory.mktemp("function") / "function"
    subprocess.run([need("cc"), "-static", "-xc", "-o", program, "-"], input=FUNCTION.encode(), check=True)
    return program


@pytest.mark.parametrize(
    "variables",
    [
        {"mode": "static", "static_path": "/"},
        {"mode": "streaming", "fprocess": "/function"},
        {"mode": "classic", "fprocess": "/function"},
        {"mode": "http", "fprocess": "/function 5000", "upstream_url": "http://localhost:5000"},
        {"mode": "http", "fprocess": "/function 5000", "upstream_url": "http://named.test:5000"},
    ],
    ids=lambda variables: variables["mode"],
)
def test_an_empty_root_and_the_usual_ports(
    watchdog: Starter, unshare: list[str], function: Path, variables: dict[str, str]
) -> None:
    """It has a network of its own too, so that it can take 8080 and 8081."""
    root = watchdog.folder / "root"
    write_files(root, {"a": "/a\n"})
    if "named.test" in variables.get("upstream_url", ""):
        write_files(root, {"etc/hosts": "127.0.0.1 named.test\n", "etc/nsswitch.conf": "hosts: mdns4\n"})
    shutil.copy(STATIC, root / "fwatchdog")
    shutil.copy(function, root)
    enter = f"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec chroot {root} /fwatchdog"
    defaults = dict.fromkeys(["TMPDIR", "QFAAS_HANDLER_LISTEN", "QFAAS_HANDLER_METRICS_LISTEN"], "")
    handler = watchdog([*unshare, "--net", "sh", "-c", enter], **defaults, **variables)
    assert (handler.port(), handler.port("Metrics listening")) == (8080, 8081)
    (pid,) = children(handler.process.pid)

    def inside(*command: str) -> str:
        join = [
            need("nsenter"),
            f"--target={handler.process.pid}",
            "--user",
            "--preserve-credentials",
            "--net",
        ]
        return subprocess.check_output([*join, *command], text=True, timeout=DEADLINE)

    curl = [need("curl"), "--silent", "--fail", "--noproxy", "*"]
    assert inside(*curl, "http://127.0.0.1:8080/a") == "/a\n"
    assert 'http_requests_total{code="200",method="get"} 1' in inside(*curl, "http://127.0.0.1:8081/metrics")
    inside("env", "-i", need("unshare"), f"--root={root}", "/fwatchdog", "--run-healthcheck")
    assert (root / "tmp/.lock").exists()
    os.kill(pid, signal.SIGINT)
    assert handler.wait_exit() == 0
