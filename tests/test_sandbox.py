"""What a sandboxed function can do, and each limit that holds it, with and without root."""

from __future__ import annotations

import os
import platform
import socket
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import Up, eventually
from sandbox_fixtures import AGENT, LABEL, OPERATORS, agent, ask, launcher_for
from up_fixtures import problem

SANDBOX = {"labels": {LABEL: "sandbox"}}
SERVER = "python3 -m http.server --bind 127.0.0.1 8000"
FILES = {
    "agent/handler.py": AGENT,
    "agent/data.txt": "mine",
    "other/handler.py": AGENT,
    "js/handler.js": """
        const qfaas = require("qfaas");
        module.exports = async () => {
            const url = "http://gateway:8080/function/shout";
            const answer = await qfaas.fetch(url, { method: "POST", body: "js" });
            return `${await answer.text()} ${require("child_process").execSync("id -un")}`.trim();
        };
    """,
    "tool.sh": "#!/bin/sh\nls -A . lib\n",
    "lib/a.txt": "",
    "public/index.html": "page",
    ".secrets/mine": "first",
    ".secrets/theirs": "not for the agent",
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[int, int]]:
    """Two ports of the host. The operator opens only the first."""
    handler = partial(SimpleHTTPRequestHandler, directory=str(tmp_path_factory.mktemp("empty")))
    both = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
    for server in both:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield both[0].server_port, both[1].server_port
    for server in both:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module", params=OPERATORS)
def up(request: pytest.FixtureRequest, servers: tuple[int, int]) -> Iterator[Up]:
    opened, closed = servers
    stack = {
        "agent": agent(secrets=["mine"]),
        "other": agent(
            "other",
            secrets=["theirs"],
            readonly_root_filesystem=True,
            annotations={"com.qfaas.sandbox.egress": f"localhost:{opened}, 127.0.0.1:{closed}, localhost:81"},
        ),
        "js": {"lang": "node", "handler": "js", **SANDBOX},
        "shout": {"fprocess": "tr a-z A-Z", **SANDBOX},
        "tool": {"fprocess": "./tool.sh", "annotations": {"com.qfaas.sandbox.files": "lib"}, **SANDBOX},
        "whole": {"fprocess": "find . -type f", "annotations": {"com.qfaas.sandbox.files": "."}, **SANDBOX},
        "site": {"environment": {"mode": "static", "static_path": "public"}, **SANDBOX},
        "fixed": {
            "fprocess": SERVER,
            "environment": {"mode": "http", "upstream_url": "http://127.0.0.1:8000"},
            "labels": {LABEL: "sandbox", "com.openfaas.scale.min": 2},
        },
        "spy": {"fprocess": "cat agent/data.txt", **SANDBOX},
        "thief": {"fprocess": "cat data/basic-auth-password", **SANDBOX},
    }
    with launcher_for(request.param) as launch:
        yield launch(stack, files=FILES, args=["--sandbox-local-port", str(opened), "--keepalive", "0s"])


def test_calls_come_in_0rtt_and_chains_leave_under_the_functions_name(up: Up) -> None:
    answer = up.call("shout", "POST", data="hi")
    assert (answer.text, answer.headers["X-Qfaas-Transport"]) == ("HI", "quic-0rtt")
    assert ask(up, "__import__('qfaas').post('http://gateway:8080/function/shout', data='py').text") == "PY"
    caller = "__import__('qfaas').post('http://gateway:8080/function/other', data='1 + 1').text"
    assert ask(up, caller) == "2"
    assert up.call("js").text == "JS app"
    body = os.urandom(2 << 20).hex()
    assert up.call("shout", "POST", data=body).text == body.upper()
    assert up.functions()["js"]["isolation"] == "sandbox" and "(isolation: sandbox)" in up.output


def test_the_system_is_read_only_and_changes_stay_in_bounded_memory(up: Up) -> None:
    for path in ("/usr/x", "/x", "/etc/hosts", "/dev/x", "function/data.txt", "/opt/qfaas/bundle/x"):
        assert ask(up, f"open({path!r}, 'w')") == "EROFS", path
    assert ask(up, "open('function/data.txt').read()") == "mine"
    for path in ("/tmp/qfaas-mark", "/dev/shm/qfaas-mark", "qfaas-mark", "function/qfaas-mark"):
        assert ask(up, f"Path({path!r}).write_text('x')") == 1
        assert ask(up, f"os.path.exists({path!r})", "other") is False
        assert not (up.folder / path).exists()
        assert ask(up, f"os.posix_fallocate(os.open({path!r}, os.O_RDWR), 0, 129 << 20)") == "ENOSPC"
    assert not (up.folder / "agent/qfaas-mark").exists()


def test_a_read_only_root_leaves_tmp(up: Up) -> None:
    writes = [ask(up, f"Path({path!r}).write_text('x')", "other") for path in ("x", "function/x", "/tmp/x")]
    assert writes == ["EROFS", "EROFS", 1]


def test_it_sees_nothing_of_the_data_folder_the_host_or_its_neighbours(up: Up) -> None:
    assert ask(up, f"os.listdir({str(up.folder)!r})") == ["agent"]
    for path in (up.data_dir, "/etc/shadow", "/etc/ssl/private", "/sys", "/var/lib", "/proc/1/root/.."):
        assert ask(up, f"os.listdir({str(path)!r})") in ("ENOENT", "EACCES"), path
    assert ask(up, "sum(name.isdigit() for name in os.listdir('/proc'))") == 2
    sockets = ask(up, "[line.split()[7] for line in open('/proc/net/unix') if len(line.split()) > 7][1:]")
    assert set(sockets) == {"/run/qfaas/gateway.sock", "/run/qfaas/function.sock"}


def test_a_command_sees_what_it_names_and_never_what_is_private(up: Up) -> None:
    assert up.call("tool").text.split() == [".:", "lib", "tool.sh", "lib:", "a.txt"]
    seen = up.call("whole").text.split()
    assert "./tool.sh" in seen
    assert [path for path in seen if path.startswith(("./data/", "./.secrets/", "./agent/", "./js/"))] == []
    assert up.call("site").text == "page"
    assert "among the keys and secrets" in problem(up, "thief")
    assert "another function's code" in problem(up, "spy")


def test_it_has_its_own_secrets_and_follows_their_changes(up: Up) -> None:
    read = "{file.name: file.read_text() for file in Path('/var/openfaas/secrets').iterdir()}"
    assert ask(up, read) == {"mine": "first"}
    assert up.api("PUT", "/system/secrets", json={"name": "mine", "value": "second"}).ok
    assert ask(up, read) == {"mine": "second"}
    assert ask(up, "open(os.environ['QFAAS_SECRETS_DIR'] + '/new', 'w')") == "EROFS"


def test_the_handlers_keys_and_sockets_are_closed_to_it(up: Up) -> None:
    assert ask(up, "open('/proc/1/comm').read()") == "qfaas-handler\n"
    for attempt in (
        "open('/proc/1/mem', 'rb')",
        "open('/proc/1/environ').read()",
        "os.readlink('/proc/1/fd/1')",
    ):
        assert ask(up, attempt) == "EACCES", attempt
    inherited = "subprocess.check_output(['ls', '/proc/self/fd'], close_fds=False, text=True).split()"
    assert ask(up, inherited) == ["0", "1", "2", "3"]
    status = dict(line.split(":\t") for line in ask(up, "open('/proc/self/status').read().splitlines()"))
    assert {int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2") and ask(up, "os.getuid()") != 0


def test_only_listed_system_calls_reach_the_kernel(up: Up) -> None:
    older = {"x86_64": [101, 310, 165, 272, 321, 250, 323], "aarch64": [117, 270, 40, 97, 280, 219, 282]}
    # ptrace, process_vm_readv, mount, unshare, bpf, keyctl, userfaultfd; io_uring_setup, clone3, pidfd_getfd
    for number in [*older[platform.machine()], 425, 435, 438]:
        assert ask(up, f"syscall({number}, -1, 0, 0, 0, 0, 0)") == "ENOSYS", number
    clone = {"x86_64": 56, "aarch64": 220}[platform.machine()]
    # CLONE_NEWUSER | CLONE_FS, which the kernel itself would answer with EINVAL.
    assert ask(up, f"syscall({clone}, 0x10000200, 0, 0, 0, 0)") == "ENOSYS"
    for arguments in ("socket.AF_PACKET, socket.SOCK_RAW", "40, socket.SOCK_STREAM", "2, socket.SOCK_RAW, 1"):
        assert ask(up, f"socket.socket({arguments})") == "ENOSYS", arguments
    assert ask(up, "__import__('resource').getrlimit(6)") == [1024, 1024]


def test_its_network_is_its_own(up: Up, servers: tuple[int, int]) -> None:
    assert ask(up, "[name for _, name in socket.if_nameindex()]") == ["lo"]
    for port in (*servers, *(int(address.rpartition(":")[2]) for address in up.addresses.values())):
        assert ask(up, f"fetch('127.0.0.1', {port})") == "ECONNREFUSED"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        listen = f"globals().setdefault('server', socket.create_server(('', {port}))).getsockname()[1]"
        assert ask(up, listen) == port
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
    assert ask(up, f"fetch('127.0.0.1', {port})", "other") == "ECONNREFUSED"
    assert up.functions()["fixed"]["availableReplicas"] == 2 and up.call("fixed").ok


def test_it_reaches_what_it_names_where_the_operator_agrees(up: Up, servers: tuple[int, int]) -> None:
    opened, closed = servers
    assert ask(up, f"fetch('localhost', {opened})", "other") == "200"
    assert ask(up, f"fetch('127.0.0.1', {closed})", "other") == "ECONNRESET"
    up.wait_output(f"--sandbox-local-port {closed}")
    assert ask(up, "':0051 ' in open('/proc/net/tcp').read()", "other") is True


def test_logs_and_usage_come_out(up: Up) -> None:
    ask(up, "print('from inside', file=open('/dev/stdout', 'w'), flush=True)")
    logs = partial(up.api, "GET", "/system/logs", params={"name": "agent"})
    eventually(lambda: "from inside" in logs().text, "the line in the log")
    metrics = up.session.get(f"http://{up.addresses['metrics']}/metrics").text.splitlines()
    [usage] = (it for it in metrics if it.startswith("pod_memory_working_set_bytes") and '"agent' in it)
    assert float(usage.split()[-1]) > 4 << 20
