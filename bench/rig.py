"""Starts the processes that are measured, and loads them with wrk."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Union

from .gateway import FLAGS, READY_FILE, Gateway
from .model import PATIENCE_SECONDS, BenchError, Settings
from .processes import cpu_seconds

Command = Sequence[Union[str, Path]]

ROW_LIMIT_SECONDS = 900
PR_SET_PDEATHSIG = 1
PASSED_VARIABLES = ("QFAAS_THREADS", "QFAAS_POST_QUANTUM", "QFAAS_LOG")

WRK_SUMMARY = """
done = function(summary, latency)
  local e = summary.errors
  io.write(string.format('\\n[%d, %d, %d, %d, %d]\\n', summary.requests, summary.duration,
    latency:percentile(50), latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def program(name: str) -> str:
    # Debian keeps nginx in a folder that is not on a user's PATH.
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if path is None:
        raise BenchError(f"{name} is not installed: `make bench` installs it")
    return path


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def _environment(more: dict[str, str]) -> dict[str, str]:
    kept = (name for name in os.environ if not name.startswith("QFAAS_") or name in PASSED_VARIABLES)
    return {**{name: os.environ[name] for name in kept}, **more}


def output_of(command: Command, **environment: str) -> str:
    done = subprocess.run(
        command,
        env=_environment(environment),
        capture_output=True,
        text=True,
        timeout=ROW_LIMIT_SECONDS,
        preexec_fn=_end_with_parent,
    )
    if done.returncode != 0:
        raise BenchError(f"{shlex.join(map(str, command))}\n{done.stdout[-2000:]}{done.stderr}")
    return done.stdout


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class Load:
    requests_per_second: float
    p50_ms: float
    p99_ms: float
    cpu_us_per_request: float


class Rig:
    """A temporary folder, and processes that stop when it is left."""

    def __init__(self, settings: Settings, cleanup: contextlib.ExitStack) -> None:
        self.settings = settings
        self._cleanup = cleanup
        self._folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="qfaas-")))

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def start(self, command: Command, folder: Path, ready: Callable[[], bool], **environment: str) -> int:
        """Returns the process id once `ready` holds."""
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=_environment(environment),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=_end_with_parent,
            )
        self._cleanup.callback(_stop, process)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{command[0]} did not start:\n{(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.02)
        return process.pid

    def function(self) -> int:
        """Starts a native function by itself, and returns its port."""
        port = free_port()
        command: Command = [self.settings.qfaas, "loadtest", "function"]
        self.start(command, self.new_folder(), lambda: listens(port), PORT=str(port))
        return port

    def native(self, labels: Mapping[str, str] | None = None, /, **environment: str) -> dict[str, Any]:
        """A stack file's entry for the native function, on a loopback port."""
        fprocess = shlex.join([str(self.settings.qfaas), "loadtest", "function"])
        return {"fprocess": fprocess, "environment": {"mode": "http", **environment}, "labels": labels or {}}

    def up(
        self,
        functions: Mapping[str, object],
        folder: Path | None = None,
        qfaas: Command | None = None,
        /,
        **environment: str,
    ) -> Gateway:
        """Runs these entries of a stack file. `qfaas` is another command for the program."""
        folder = folder or self.new_folder()
        stack = {"provider": {"name": "openfaas"}, "functions": functions}
        (folder / "stack.yml").write_text(json.dumps(stack))
        command = [*(qfaas or [self.settings.qfaas]), "up", *FLAGS]
        return Gateway(self.start(command, folder, (folder / READY_FILE).exists, **environment), folder)

    def gateway(self, functions: int, **environment: str) -> Gateway:
        """Default settings, and native functions `f1`, `f2`, ..."""
        folder, names = self.new_folder(), [f"f{number + 1}" for number in range(functions)]
        gateway = self.up(dict.fromkeys(names, self.native()), folder, **environment)
        if (workers := len(gateway.handlers())) != functions:
            raise BenchError(f"{workers} of {functions} workers run:\n{(folder / 'log').read_text()[-2000:]}")
        return gateway

    def wrk(self, url: str, connections: int, seconds: int, watched: Sequence[int], script: str = "") -> Load:
        """The CPU time is that of the `watched` processes."""
        lua = self._folder / "wrk.lua"
        lua.write_text(script + WRK_SUMMARY)
        before = cpu_seconds(watched)
        text = output_of([program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "-s", lua, url])
        cpu = cpu_seconds(watched) - before
        requests, micros, p50, p99, errors = json.loads(text.splitlines()[-1])
        if errors or not requests:
            raise BenchError(f"requests to {url} failed:\n{text}")
        return Load(requests / micros * 1e6, p50 / 1e3, p99 / 1e3, cpu / requests * 1e6)


@contextlib.contextmanager
def open_rig(settings: Settings) -> Iterator[Rig]:
    with contextlib.ExitStack() as cleanup:
        yield Rig(settings, cleanup)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(PATIENCE_SECONDS)
    finally:
        process.kill()
