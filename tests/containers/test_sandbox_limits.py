"""What only a rig can show of a sandbox: its cgroups, and its way to another machine."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import eventually
from sandbox_fixtures import AGENT, OPERATORS, agent, ask, launcher_for

FILES = {"agent/handler.py": AGENT}
HERE, THERE = "198.51.100.1", "198.51.100.2"


def cgroups() -> list[Path]:
    return list(Path("/sys/fs/cgroup").glob("**/qfaas-sandbox-*"))


def test_the_kernel_enforces_limits_and_no_cgroup_stays() -> None:
    stack = {"agent": agent(limits={"memory": "96Mi", "cpu": "500m"})}
    with launcher_for("root") as launch:
        up = launch(stack, files=FILES)
        quotas = [
            file for it in cgroups() for file in it.iterdir() if file.name in ("cpu.max", "cpu.cfs_quota_us")
        ]
        assert [file.read_text().split()[0] for file in quotas] == ["50000"]
        assert str(ask(up, "open('/proc/1/comm').read()")) in [
            Path(f"/proc/{pid}/comm").read_text()
            for pid in quotas[0].with_name("cgroup.procs").read_text().split()
        ]
        assert ask(up, "len(b'x' * (16 << 20))") == 16 << 20
        assert not up.call("agent", "POST", data="len(b'x' * (128 << 20))").ok
        up.wait_output("killed for memory, at its limit of 96 MiB")
        eventually(lambda: up.call("agent", "POST", data="1").ok, "a new replica")
        assert "killed for memory" in up.functions()["agent"]["problem"]

        up.stop(signal.SIGKILL)
        eventually(lambda: not any((it / "cgroup.procs").read_text() for it in cgroups()), "empty cgroups")
        assert launch({"agent": agent()}).stop() == 0
    assert cgroups() == []


@pytest.fixture(scope="module")
def other_machine(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """It serves on port 80. The file is an /etc/hosts that knows it."""
    folder = tmp_path_factory.mktemp("there")
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{THERE} there.test\n{HERE} here.test\n")
    script = f"""
        ip netns add there
        ip link add here type veth peer name eth0 netns there
        ip address add {HERE}/24 dev here; ip link set here up
        ip -n there address add {THERE}/24 dev eth0; ip -n there link set eth0 up
    """
    subprocess.run(["sh", "-ec", script], check=True)
    # The usual server would first ask DNS for its own name.
    serve = "from http.server import *; from socketserver import *; "
    serve += (
        "server = TCPServer(('', 80), SimpleHTTPRequestHandler); print(flush=True); server.serve_forever()"
    )
    command = ["ip", "netns", "exec", "there", sys.executable, "-c", serve]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        yield folder / "hosts"
        server.kill()
    subprocess.run(["sh", "-ec", "ip link delete here; ip netns delete there"], check=True)


@pytest.mark.parametrize("operator", OPERATORS)
def test_another_machine_is_open_only_where_it_is_named(operator: str, other_machine: Path) -> None:
    egress = {"com.qfaas.sandbox.egress": f"there.test:80, {THERE}:80, {THERE}:81, here.test:80"}
    with launcher_for(operator) as launch:
        with_names = f'mount --bind {other_machine} /etc/hosts && exec "$@"'
        launch.program = ["unshare", "--mount", "sh", "-c", with_names, "sh", *launch.program]
        up = launch({"agent": agent(annotations=egress), "closed": agent()}, files=FILES)
        for host, port, outcome, without in [
            ("there.test", 80, "200", "gaierror"),
            (THERE, 80, "200", "ENETUNREACH"),
            (THERE, 81, "ECONNRESET", "ENETUNREACH"),
            ("there.test", 82, "ECONNREFUSED", "gaierror"),
            ("here.test", 80, "ECONNRESET", "gaierror"),
        ]:
            fetch = f"fetch({host!r}, {port})"
            assert [ask(up, fetch), ask(up, fetch, "closed")] == [outcome, without], fetch
        up.wait_output(f"{HERE} is this machine")
