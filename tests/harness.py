"""Runs the real binaries for the black-box tests."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pytest
import requests

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
BIN_DIR = Path(os.environ.get("QFAAS_BIN_DIR", ROOT / "target" / "debug")).resolve()
QFAAS = BIN_DIR / "qfaas"
DEADLINE = 60.0
"""Seconds for anything to happen. Generous, since only a failing test waits it out."""

FREE_PORTS = dict.fromkeys(
    (f"QFAAS_{port}LISTEN" for port in ("", "TLS_", "WORKER_", "METRICS_", "DASHBOARD_")), "127.0.0.1:0"
)


def unavailable(reason: str) -> None:
    """Skips the test, except in CI, where nothing may go untested."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def need(tool: str) -> str:
    """Returns the path of a program that the test cannot run without."""
    path = shutil.which(tool)
    if path is None:
        unavailable(f"{tool} is not installed")
    return str(path)


def eventually(check: Callable[[], T | None], what: str, timeout: float = DEADLINE, pause: float = 0.02) -> T:
    """Polls until `check` gives a true value, and returns it."""
    deadline = time.monotonic() + timeout
    while True:
        value = check()
        if value:
            return value
        if time.monotonic() > deadline:
            pytest.fail(f"waited {timeout:g} s for {what}")
        time.sleep(pause)


def python_command(script: str | Path) -> str:
    """An `fprocess` that runs a script with the tests' own interpreter."""
    return shlex.join([sys.executable, str(script)])


def mirror(**environment: str) -> dict[str, Any]:
    """A stack file's entry for `mirror_function.py`."""
    command = python_command(Path(__file__).with_name("mirror_function.py"))
    return {"fprocess": command, "environment": {"mode": "http", **environment}}


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Writes each text, dedented. One that starts with `#!` is made executable."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        if text.lstrip().startswith("#!"):
            path.chmod(0o755)


def processes_under(folder: Path, parent: int | None = None, known: Container[int] = ()) -> dict[int, str]:
    """Command lines, by id, of the live processes that work under `folder`, have `parent` or are `known`."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            state, its_parent = (entry / "stat").read_bytes().rsplit(b")", 1)[1].split()[:2]
            related = int(entry.name) in known or int(its_parent) == parent
            if state != b"Z" and (related or Path(os.readlink(entry / "cwd")).is_relative_to(folder)):
                found[int(entry.name)] = (
                    os.fsdecode((entry / "cmdline").read_bytes()).replace("\0", " ").strip()
                )
    return found


class Up:
    """One `qfaas up` process on free loopback ports, working in `folder`."""

    def __init__(
        self,
        folder: Path,
        args: Sequence[str],
        env: Mapping[str, str],
        command: str = "up",
        program: Sequence[str] = (str(QFAAS),),
    ) -> None:
        run = uuid.uuid4().hex[:8]
        self.folder = folder
        self.data_dir = Path(env.get("QFAAS_DATA_DIR", folder / "data"))
        self.addresses: dict[str, str] = {}
        """`IP:PORT` of the `http`, `https`, `worker`, `metrics` and `dashboard` listeners, once ready."""
        self.session = requests.Session()
        self.session.trust_env = False
        self._processes: dict[int, str] = {}
        self._ready_file = folder / f"ready-{run}.json"
        self._output_file = folder / f"output-{run}.log"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("QFAAS_")}
        inherited["QFAAS_IMAGE_CACHE"] = str(folder / "images")
        # Most tests' images are only names, and no test may ask a registry on the internet.
        inherited["QFAAS_IMAGE_PULL"] = "never"
        with self._output_file.open("wb") as output:
            self.process = subprocess.Popen(
                [*program, command, "--ready-file", str(self._ready_file), *args],
                cwd=folder,
                env={**inherited, **FREE_PORTS, "QFAAS_DATA_DIR": str(self.data_dir), **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self) -> str:
        """All that it has written so far, on both streams."""
        return self._output_file.read_text(errors="replace")

    @property
    def url(self) -> str:
        return f"http://{self.addresses['http']}"

    @property
    def tls_url(self) -> str:
        return f"https://{self.addresses['https']}"

    @property
    def ca_file(self) -> Path:
        return self.data_dir / "ca.pem"

    @property
    def auth(self) -> tuple[str, str]:
        user, password = (self.data_dir / f"basic-auth-{part}" for part in ("user", "password"))
        return user.read_text().strip(), password.read_text().strip()

    def wait_ready(self) -> None:
        """Returns once every function is ready or has failed."""
        eventually(lambda: self._ready_file.exists() or self.process.poll() is not None, "qfaas up to start")
        assert self._ready_file.exists(), f"qfaas up exited with {self.process.returncode}:\n{self.output}"
        self.addresses = json.loads(self._ready_file.read_text())

    def wait_output(self, text: str) -> None:
        eventually(lambda: text in self.output, f"{text!r} in the output")

    def wait_exit(self) -> int:
        return self.process.wait(DEADLINE)

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        """Signals it, if it still runs, and returns its exit status."""
        self.session.close()
        self.process.send_signal(signal_number)
        try:
            return self.wait_exit()
        finally:
            self.process.kill()

    def call(self, target: str, method: str = "GET", **options: Any) -> requests.Response:
        """Calls `/function/<target>` over HTTP/1.1. The options are those of `requests`."""
        options = {"timeout": DEADLINE, "allow_redirects": False, **options}
        return self.session.request(method, f"{self.url}/function/{target}", **options)

    def api(self, method: str, path: str = "/system/functions", **options: Any) -> requests.Response:
        options = {"timeout": DEADLINE, "auth": self.auth, **options}
        return self.session.request(method, self.url + path, **options)

    def deploy(self, name: str, **spec: Any) -> requests.Response:
        return self.api("POST", json={"service": name, **spec})

    def update(self, name: str, **spec: Any) -> requests.Response:
        return self.api("PUT", json={"service": name, **spec})

    def delete(self, name: str) -> requests.Response:
        return self.api("DELETE", json={"functionName": name})

    def functions(self) -> dict[str, dict[str, Any]]:
        """The status of each function in the default namespace, by name."""
        response = self.api("GET")
        response.raise_for_status()
        return {status["name"]: status for status in response.json()}

    def processes(self) -> dict[int, str]:
        """Its handlers and functions, and itself."""
        # Only root sees where a handler works, so one that has lost its parent is known from before.
        self._processes = processes_under(self.folder, self.process.pid, self._processes)
        return dict(self._processes)


class Launcher:
    """Starts `qfaas up` in one folder, as often as a test likes, and stops whatever still runs."""

    def __init__(self, folder: Path, program: Sequence[str] = (str(QFAAS),)) -> None:
        self.folder = folder.resolve()
        self.program = program
        self._started: list[Up] = []

    def __call__(
        self,
        stack: str | Mapping[str, Any] | Path | None = None,
        *,
        files: Mapping[str, str] | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Up:
        """`stack` is a stack file's text, its `functions` mapping, or its path. `files` go beside it."""
        write_files(self.folder, files or {})
        if isinstance(stack, Mapping):
            stack = json.dumps({"provider": {"name": "openfaas"}, "functions": stack}, indent=2)
        if isinstance(stack, str):
            write_files(self.folder, {"stack.yml": stack})
            stack = Path("stack.yml")
        up = Up(self.folder, [*(["-f", str(stack)] if stack else []), *args], env or {}, program=self.program)
        self._started.append(up)
        if wait:
            up.wait_ready()
        return up

    def close(self) -> None:
        with contextlib.ExitStack() as stopping:
            for up in self._started:
                # pytest shows this only for a test that failed.
                print(up.output)
                stopping.callback(up.stop)
