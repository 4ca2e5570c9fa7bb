"""Sandboxes as they are installed, reloaded, limited and ended."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pip
import pytest

from harness import Launcher, Up, eventually, processes_under, write_files
from sandbox_fixtures import AGENT, LABEL, OPERATORS, agent, ask, launcher_for
from up_fixtures import problem

# A package whose build writes down what it could do.
BACKEND = """
import json, os, socket, zipfile

def attempt(action):
    try:
        action()
        return "done"
    except OSError:
        return "refused"

def build_wheel(folder, *_, **__):
    facts = json.load(open("facts.json"))
    found = {
        "data": attempt(lambda: os.listdir(facts["data"])),
        "source": attempt(lambda: open(facts["source"] + "/planted", "w")),
        "port": attempt(lambda: socket.create_connection(("127.0.0.1", facts["port"]))),
        "token": os.environ.get("OPERATORS_TOKEN"),
    }
    with zipfile.ZipFile(f"{folder}/nosy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("nosy.py", f"FOUND = {found!r}")
        wheel.writestr("nosy-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: nosy\\nVersion: 1\\n")
        wheel.writestr("nosy-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("nosy-1.dist-info/RECORD", "")
    return "nosy-1-py3-none-any.whl"
"""
PROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
SCRIPT = "node -e \"fs.writeFileSync('index.js', 'module.exports = ' + fs.existsSync('{data}'))\""


@pytest.fixture(params=OPERATORS)
def launch(request: pytest.FixtureRequest) -> Iterator[Launcher]:
    with launcher_for(request.param) as launcher:
        yield launcher


@pytest.fixture
def ports(tmp_path: Path) -> Iterator[list[int]]:
    """Two servers of the test's folder."""
    handler = partial(SimpleHTTPRequestHandler, directory=str(tmp_path))
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield [server.server_port for server in servers]
    for server in servers:
        server.shutdown()
        server.server_close()


def pack(folder: Path, name: str, files: dict[str, str], archive: str) -> None:
    write_files(folder / name, files)
    with tarfile.open(folder / archive, "w:gz") as packed:
        packed.add(folder / name, name)


def descendants(up: Up) -> set[int]:
    found, parents = set(), [up.process.pid]
    while parents:
        children = processes_under(Path("/nowhere"), parents.pop())
        found |= children.keys()
        parents += children
    return found


def test_packages_are_installed_in_a_sandbox_too(launch: Launcher, tmp_path: Path, ports: list[int]) -> None:
    # An interpreter outside the system's folders, with a pip of its own.
    python = "/usr/bin/python3" if "setpriv" in launch.program else sys.executable
    subprocess.run([python, "-m", "venv", "--without-pip", launch.folder], check=True)
    [packages] = launch.folder.glob("lib/*/site-packages")
    shutil.copytree(Path(pip.__file__).parent, packages / "pip")

    data, registry = launch.folder / "data", f"http://localhost:{ports[0]}"
    facts = json.dumps({"data": str(data), "source": str(launch.folder / "agent"), "port": ports[1]})
    project = {"pyproject.toml": PROJECT, "backend.py": BACKEND, "facts.json": facts}
    pack(tmp_path, "nosy-1", project, "nosy-1.tar.gz")
    manifest = {"name": "nosy", "version": "1.0.0", "scripts": {"postinstall": SCRIPT.format(data=data)}}
    pack(tmp_path, "package", {"package.json": json.dumps(manifest)}, "nosy.tgz")
    files = {
        "agent/handler.py": AGENT,
        "agent/requirements.txt": "nosy",
        "local/handler.py": AGENT,
        "local/requirements.txt": "./nosy",
        **{f"local/nosy/{name}": text for name, text in project.items()},
        "js/handler.js": "module.exports = async () => `saw the data folder: ${require('nosy')}`",
        "js/package.json": json.dumps({"dependencies": {"nosy": f"{registry}/nosy.tgz"}}),
    }
    env = {
        "PATH": f"{launch.folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": registry,
        "npm_config_registry": registry,
        "OPERATORS_TOKEN": "secret",
    }
    stack = {"agent": agent(), "local": agent("local"), "js": {**agent("js"), "lang": "node"}}
    up = launch(stack, files=files, env=env)
    for name in ("agent", "local"):
        found = ask(up, "__import__('nosy').FOUND", name)
        assert found == {"data": "refused", "source": "refused", "port": "refused", "token": None}
    assert ask(up, "sys.prefix") == str(launch.folder)
    assert ask(up, "open(__import__('nosy').__file__, 'w')") == "EROFS"
    assert up.call("js").text == "saw the data folder: false"


def test_a_save_reloads_it_and_a_killed_provider_leaves_nothing(launch: Launcher) -> None:
    # The data folder lies inside the function's own.
    up = launch({"agent": agent(".")}, files={"handler.py": AGENT}, args=["--watch"])
    assert ask(up, f"os.listdir({str(up.data_dir)!r})") == []
    (up.folder / "handler.py").write_text(AGENT + "EDITION = 2\n")
    eventually(lambda: ask(up, "globals().get('EDITION')") == 2, "the new code")
    up.wait_output("Reloaded agent")

    stubborn = "subprocess.Popen(['sh', '-c', 'trap \"\" TERM HUP; sleep 600'], start_new_session=True).pid"
    assert ask(up, stubborn) > 1
    started = descendants(up)
    assert len(started) >= 4 and str(up.folder) not in Path("/proc/self/mountinfo").read_text()
    up.stop(signal.SIGKILL)
    eventually(lambda: not processes_under(Path("/nowhere"), known=started), "every process to end")


@pytest.mark.parametrize("transport", ["tls", "tcp"])
def test_the_other_transports_work_both_ways(transport: str) -> None:
    with launcher_for("unprivileged") as launch:
        stack = {"agent": agent(), "echo": {"fprocess": "cat"}}
        up = launch(stack, files={"agent/handler.py": AGENT}, args=["--transport", transport])
        assert ask(up, "__import__('qfaas').post('http://gateway:8080/function/echo', data='x').text") == "x"
        assert up.call("agent", "POST", data="1").headers["X-Qfaas-Transport"] == transport
        # It drains, and is not killed.
        assert up.stop() == 0 and "did not drain" not in up.output


def test_memory_is_limited_without_root() -> None:
    with launcher_for("unprivileged") as launch:
        up = launch({"agent": agent(limits={"memory": "96Mi"})}, files={"agent/handler.py": AGENT})
        grow = "len(globals().setdefault('hoard{0}', b'x' * ({0} << 20)))"
        assert ask(up, grow.format(16)) == 16 << 20
        up.call("agent", "POST", data=grow.format(128))
        up.wait_output("killed for memory, at its limit of 96 MiB")
        eventually(lambda: up.call("agent", "POST", data="1").ok, "a new replica")
        assert "killed for memory" in up.functions()["agent"]["problem"]


def test_a_stack_inside_a_system_folder_is_covered_up() -> None:
    with launcher_for("root") as launch:
        inside = 'mount --bind . /usr/src && cd /usr/src && exec "$@"'
        launch.program = ["unshare", "--mount", "sh", "-c", inside, "sh", *launch.program]
        files = {"agent/handler.py": AGENT, "other/handler.py": AGENT}
        up = launch(
            {"agent": agent(), "other": agent("other")}, files=files, args=["--data-dir", "/usr/src/d"]
        )
        assert ask(up, "[os.listdir('/usr/src'), __file__]") == [["agent"], "/usr/src/agent/handler.py"]
        assert ask(up, "open('/usr/src/x', 'w')") == "EROFS"


def test_a_program_outside_the_systems_folders_is_the_operators_to_show(launch: Launcher) -> None:
    tools = launch.folder.with_name("tools")
    write_files(tools, {"greet": "#!/bin/sh\necho hello"})
    stack = {"f": {"fprocess": str(tools / "greet"), "labels": {LABEL: "sandbox"}}}
    up = launch(stack)
    assert "--sandbox-path" in problem(up, "f")
    up.stop()
    assert launch(stack, args=["--sandbox-path", str(tools)]).call("f").text == "hello\n"


def test_a_manifest_cannot_bring_a_file_in_by_a_link(launch: Launcher) -> None:
    write_files(launch.folder, {"js/handler.js": "", "js/package.json": '{"dependencies": {"a": "file:a"}}'})
    (launch.folder / "js/.npmrc").symlink_to("../data/basic-auth-password")
    up = launch({"js": {**agent("js"), "lang": "node"}})
    assert "links to a file outside its sandbox" in problem(up, "js")


def test_a_level_that_cannot_be_had_is_an_error_and_never_a_weaker_one(tmp_path: Path) -> None:
    write_files(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1"})
    command = f"/usr/bin/touch {tmp_path / 'ran'}"
    stack = {"f": {"fprocess": command, "labels": {LABEL: "sandbox"}}}
    launch = Launcher(tmp_path)
    try:
        for path, expected in [("none", "install the package bubblewrap"), ("bin", "bwrap: No permissions")]:
            up = launch(stack, env={"PATH": str(tmp_path / path)})
            assert expected in problem(up, "f") and up.call("f").status_code == 503
            up.stop()
    finally:
        launch.close()
    assert not (tmp_path / "ran").exists()
