"""A process that can open no more files."""

import contextlib
import os
import re
import resource
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from faults.trial import PINNED, STEPS
from harness import DEADLINE, QFAAS, eventually
from split_rig import connect


@contextmanager
def starved(pid):
    """The process keeps what it has open, and can open nothing more."""
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_bytes().rsplit(b")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def assert_rests(trial, pid):
    """A loop that spins leaves no quiet half second."""

    def is_quiet():
        before = cpu_seconds(pid)
        time.sleep(0.5)
        return cpu_seconds(pid) - before < 0.1

    with trial.paused():
        eventually(is_quiet, "the process to rest", timeout=10)


def knock(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), DEADLINE)


def invoke_by_http3(gateway):
    line = [QFAAS, "invoke", "-g", gateway.tls_url, "--ca", gateway.ca_file, "-d", "x", "back?id=h3&nap=0"]
    return subprocess.run(line, capture_output=True, timeout=DEADLINE)


def test_the_gateway_has_no_descriptors(trial, site):
    provider = site.provider(trial.stack())
    gateway = site.gateway(provider.addresses["http"], **PINNED)
    with trial.load(gateway):
        with starved(gateway.process.pid), contextlib.ExitStack() as waiting:
            for address in gateway.addresses.values():
                waiting.enter_context(knock(address))
            os.kill(trial.next_run(trial.random.choice(STEPS)).handler, signal.SIGKILL)
            trial.endure(lambda: "Too many open files" in gateway.output, "a connection that has to wait")
            assert_rests(trial, gateway.process.pid)
        for name in ("metrics", "dashboard"):
            assert (
                gateway.session.get(f"http://{gateway.addresses[name]}/", timeout=DEADLINE).status_code < 500
            )
        assert gateway.session.get(f"{gateway.tls_url}/healthz", verify=gateway.ca_file, timeout=DEADLINE).ok
        assert invoke_by_http3(gateway).stdout == b"back h3\nx"


@pytest.mark.parametrize("victim", ["handler", "pid"])
def test_a_worker_has_no_descriptors(trial, launch, victim):
    up = launch(trial.stack())
    with trial.load(up):
        pid = getattr(trial.next_run("middle"), victim)
        with starved(pid):
            trial.burst()
            trial.endure(lambda: "Too many open files" in up.output + str(trial.failures()), "a shortage")
            assert_rests(trial, pid)


def test_the_provider_has_no_descriptors(trial, site):
    provider = site.provider(trial.stack())
    gateway = site.gateway(provider.addresses["http"], **PINNED)
    with trial.load(gateway):
        with starved(provider.process.pid), knock(provider.addresses["http"]):
            provider.wait_output("Too many open files")
            trial.wait_serving()
            assert trial.failures() == []
            os.kill(trial.next_run(trial.random.choice(STEPS)).handler, signal.SIGKILL)
            trial.endure(lambda: trial.count("cannot-start"), "a worker that cannot start")
            assert_rests(trial, provider.process.pid)
        assert provider.functions().keys() == set(STEPS)


def test_a_command_that_cannot_be_forked_did_not_run(launch):
    up = launch({"fork": {"fprocess": "sh -c 'echo $PPID | tee -a runs'"}})
    with starved(int(up.call("fork").text)):
        answer = up.call("fork", "POST")
    assert (answer.status_code, answer.headers["X-Qfaas-Error"]) == (500, "cannot-start")
    assert up.call("fork").ok and len((up.folder / "runs").read_text().split()) == 2


def test_python_interrupts_a_call_whose_caller_left_during_a_shortage(launch):
    source = """
        import os, time

        def handle(event, context):
            os.write(1, b"began in %d.\\n" % os.getpid())
            for _ in range(12_000):
                time.sleep(0.01)
    """
    up = launch({"slow": {"lang": "python3-http", "handler": "slow"}}, files={"slow/handler.py": source})
    with connect(up, b"GET /function/slow HTTP/1.1\r\nHost: a\r\n\r\n") as caller:
        pid = int(eventually(lambda: re.search(r"began in (\d+)\.", up.output), "the call")[1])
        with starved(pid):
            caller.close()
            time.sleep(1)
    up.wait_output("a call was interrupted")
