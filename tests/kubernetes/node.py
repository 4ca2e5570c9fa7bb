"""A pretend machine for one cluster: namespaces of its own, which take all that ran in them when they end."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import ROOT, eventually

TOOLS = ROOT / ".venv" / "kubernetes"
ADDRESS = "10.88.0.1"
POD_RANGE, SERVICE_RANGE = "10.244.0.0/24", "10.96.0.0/24"
CLONE_NEWNET = 0x40000000


class Node:
    """All that is known of it is in `folder`, so a later process can find it again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.variables = {"PATH": f"{TOOLS}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder)}

    @property
    def _rig(self) -> int | None:
        """The id of the process that holds it, if that lives."""
        with contextlib.suppress(OSError):
            pid = int((self.folder / "rig.pid").read_text())
            if Path(f"/proc/{pid}/cwd").samefile(self.folder):
                return pid
        return None

    @property
    def pid(self) -> int | None:
        """Of a process on its network, once it is up."""
        if not (self._rig and (self.folder / "commands").exists()):
            return None
        return int(Path(f"/proc/{self._rig}/task/{self._rig}/children").read_text())

    def start(self, stay: bool) -> None:
        """Without `stay` it ends with this process, however that ends."""
        reader, writer = os.pipe()
        with (self.folder / "node.log").open("wb") as log:
            process = subprocess.Popen(
                [
                    sys.executable,
                    ROOT / "tests" / "containers" / "rig.py",
                    Path(__file__).with_name("node.sh"),
                ],
                cwd=self.folder,
                env={**self.variables, "NODE_ADDRESS": ADDRESS, "SERVICE_RANGE": SERVICE_RANGE},
                stdin=reader,
                stdout=log,
                stderr=log,
                pass_fds=[writer] if stay else [],
                start_new_session=True,
            )
        os.close(reader)
        (self.folder / "rig.pid").write_text(str(process.pid))
        eventually(lambda: self.pid or process.poll() is not None, "the node's namespaces")
        assert self.pid, (self.folder / "node.log").read_text()

    def run(self, program: str, *args: str) -> None:
        """Starts a server, which writes to `PROGRAM.log`."""
        self._tell(f"serve {shlex.join([program, *args])} &")

    def kill(self, program: str) -> None:
        self._tell(f"kill -9 $(<{program}.pid)")
        ended = self.folder / f"{program}.ended"
        eventually(ended.exists, f"{program} to end")
        ended.unlink()

    def is_sound(self) -> bool:
        """Fails the test if a server has ended."""
        for ended in self.folder.glob("*.ended"):
            pytest.fail(ended.with_suffix(".log").read_text()[-4000:])
        return True

    def _tell(self, line: str) -> None:
        with open(os.open(self.folder / "commands", os.O_WRONLY | os.O_NONBLOCK), "w") as commands:
            commands.write(f"{line}\n")

    @contextlib.contextmanager
    def network(self) -> Iterator[None]:
        """Puts this thread on the node's network, with the threads and processes that it starts."""

        def move(namespace) -> None:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns")

        with open("/proc/thread-self/ns/net") as outside, open(f"/proc/{self.pid}/ns/net") as inside:
            move(inside)
            try:
                yield
            finally:
                move(outside)

    def stop(self) -> None:
        if rig := self._rig:
            os.kill(rig, signal.SIGTERM)
            eventually(lambda: not self._rig, "the node to end")
