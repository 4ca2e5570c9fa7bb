"""Runs `qfaas-handler` without credentials, as a container runs `fwatchdog`."""

from __future__ import annotations

import http.client
import os
import re
import signal
import subprocess
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import requests

from harness import BIN_DIR, DEADLINE, eventually, mirror

HANDLER = BIN_DIR / "qfaas-handler"
FREE_PORTS = {"QFAAS_HANDLER_LISTEN": "127.0.0.1:0", "QFAAS_HANDLER_METRICS_LISTEN": "127.0.0.1:0"}
MIRROR = {"mode": "http", "fprocess": mirror()["fprocess"]}
WAITS_FOR_GO = "touch begun; until [ -e go ]; do sleep 0.02; done; echo done"


def sh(script: str) -> str:
    return f"sh -c '{script}'"


class Watchdog:
    """One handler on free loopback ports, with a folder of its own as working folder and TMPDIR."""

    def __init__(
        self, folder: Path, variables: dict[str, str], command: Sequence[str | Path], **streams: Any
    ) -> None:
        self.folder = folder
        self.lock = folder / ".lock"
        self.env = {"PATH": os.environ["PATH"], "TMPDIR": str(folder), **FREE_PORTS, **variables}
        self._files = [folder / f"{uuid.uuid4().hex[:8]}.{name}" for name in ("stdout", "stderr")]
        with self._files[0].open("wb") as stdout, self._files[1].open("wb") as stderr:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, **streams}
            self.process = subprocess.Popen(command, cwd=folder, env=self.env, **streams)
        self.ports: dict[str, int] = {}

    @property
    def stdout(self) -> str:
        return self._files[0].read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._files[1].read_text(errors="replace")

    def logged(self, pattern: str) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            match = re.search(pattern, self.stderr, re.MULTILINE)
            assert match or not ended, f"it exited without logging {pattern!r}:\n{self.stderr}"
            return match

        return eventually(found, f"{pattern!r} in the log")

    def port(self, announcement: str = "Listening") -> int:
        if announcement not in self.ports:
            self.ports[announcement] = int(self.logged(rf"{announcement} on port: (\d+)\n")[1])
        return self.ports[announcement]

    def call(
        self, target: str = "/", method: str = "GET", port: int = 0, **options: Any
    ) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://127.0.0.1:{port or self.port()}{target}"
            return session.request(method, url, **{"timeout": DEADLINE, "allow_redirects": False, **options})

    def raw(self, target: str) -> tuple[int, bytes]:
        """Sends the target as it is written."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port(), timeout=DEADLINE)) as connection:
            connection.request("GET", target)
            response = connection.getresponse()
            return response.status, response.read()

    def metrics(self) -> str:
        return self.call("/metrics", port=self.port("Metrics listening")).text

    def wait_healthy(self) -> Watchdog:
        eventually(lambda: self.call("/_/health").ok, "/_/health to pass")
        return self

    def wait_file(self, pattern: str) -> Path:
        return eventually(lambda: next(self.folder.glob(pattern), None), f"the file {pattern}")

    def wait_exit(self) -> int:
        return self.process.wait(DEADLINE)

    def healthcheck(self) -> int:
        return subprocess.run([HANDLER, "--run-healthcheck"], env=self.env, capture_output=True).returncode


class Starter:
    """`watchdog(fprocess="cat")` starts a handler. Whatever still runs at the end is stopped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._started: list[Watchdog] = []

    def __call__(
        self,
        command: Sequence[str | Path] = (HANDLER,),
        streams: dict[str, Any] | None = None,
        **variables: str,
    ) -> Watchdog:
        self._started.append(Watchdog(self.folder, variables, command, **(streams or {})))
        return self._started[-1]

    def close(self) -> None:
        for started in self._started:
            # pytest shows this only for a test that failed.
            print(started.stderr[-5000:])
            started.process.send_signal(signal.SIGKILL)
            started.process.wait()
