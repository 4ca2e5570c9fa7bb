"""A real `nats-server` on loopback."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import eventually, unavailable

JETSTREAM = "jetstream { store_dir: data }"


class NatsServer:
    """It keeps its port and its files from one start to the next."""

    def __init__(self, folder: Path, config: str = JETSTREAM) -> None:
        program = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin")
        if program is None:
            unavailable("nats-server is not installed")
        folder.mkdir(exist_ok=True)
        self._command = [str(program), "-c", "nats.conf", "-l", "nats.log"]
        self._folder, self._config = folder, config
        self.port = -1
        self.start()

    @property
    def url(self) -> str:
        return f"nats://127.0.0.1:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        return {"QFAAS_NATS_URL": self.url}

    def start(self) -> None:
        def port() -> int | None:
            assert self._process.poll() is None, (self._folder / "nats.log").read_text()
            with contextlib.suppress(OSError, ValueError):
                ports = (self._folder / f"nats-server_{self._process.pid}.ports").read_text()
                return int(json.loads(ports)["nats"][0].rpartition(":")[2])
            return None

        config = f'host: 127.0.0.1\nport: {self.port}\nports_file_dir: "."\n{self._config}\n'
        (self._folder / "nats.conf").write_text(config)
        self._process = subprocess.Popen(self._command, cwd=self._folder)
        self.port = eventually(port, "nats-server to listen")

    def close(self) -> None:
        """As a crash would."""
        self._process.kill()
        self._process.wait()
