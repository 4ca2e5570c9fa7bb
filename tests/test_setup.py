"""scripts/setup.sh on a pretend machine, whose tools only record how they are called."""

from __future__ import annotations

import os
import pty
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, ROOT, need, write_files

INSTALL = "env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends"


class Machine:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.bin = folder / "bin"
        write_files(folder, {"calls": "", "libclang.so": ""})
        for name in ("sudo", "apt-get", "rustup", "curl", "cc", "c++", "make", "cmake", "git", "cargo"):
            self.tool(name, f'echo "{name} $*" >> {folder}/calls')
        self.tool("id", "echo 1000")
        self.tool("rustc", "echo rustc 1.89.0")
        self.tool("python3", "true")
        for name in ("bash", "dirname", "sed", "env"):
            (self.bin / name).symlink_to(need(name))

    def tool(self, name: str, script: str) -> None:
        write_files(self.bin, {name: f"#!/bin/sh\n{script}\n"})

    def calls(self) -> list[str]:
        return (self.folder / "calls").read_text().splitlines()

    def setup(self, typed: str | None = None, **variables: str) -> subprocess.CompletedProcess[str]:
        env = {
            "PATH": str(self.bin),
            "HOME": str(self.folder),
            "LIBCLANG_PATH": str(self.folder),
            **variables,
        }
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, f"{typed}\n".encode())
            stdin = subprocess.DEVNULL if typed is None else terminal
            command = [str(ROOT / "scripts/setup.sh"), "build"]
            return subprocess.run(
                command, env=env, stdin=stdin, capture_output=True, text=True, timeout=DEADLINE
            )
        finally:
            os.close(keyboard)
            os.close(terminal)


@pytest.fixture
def machine(tmp_path: Path) -> Machine:
    """Lacks cmake and git."""
    machine = Machine(tmp_path)
    for name in ("cmake", "git"):
        (machine.bin / name).unlink()
    return machine


def test_a_complete_machine_is_left_alone(tmp_path: Path) -> None:
    machine = Machine(tmp_path)
    done = machine.setup()
    assert (done.returncode, done.stdout, done.stderr, machine.calls()) == (0, "", "", [])


def test_without_a_terminal_it_prints_the_line_and_stops(machine: Machine) -> None:
    done = machine.setup()
    assert (done.returncode, machine.calls()) == (1, [])
    assert f"sudo apt-get update && sudo {INSTALL} cmake git\n" in done.stderr


@pytest.mark.parametrize("typed", ["", "n"])
def test_only_a_yes_is_consent(machine: Machine, typed: str) -> None:
    assert (machine.setup(typed).returncode, machine.calls()) == (1, [])


@pytest.mark.parametrize(("typed", "variables"), [("y", {}), (None, {"CI": "true"})])
def test_it_installs_after_a_yes_or_in_ci(
    machine: Machine, typed: str | None, variables: dict[str, str]
) -> None:
    assert machine.setup(typed, **variables).returncode == 0
    assert machine.calls() == ["sudo apt-get update", f"sudo {INSTALL} cmake git"]


def test_root_needs_no_sudo(machine: Machine) -> None:
    machine.tool("id", "echo 0")
    assert machine.setup().returncode == 0
    assert machine.calls() == ["apt-get update", "apt-get install -y --no-install-recommends cmake git"]


def test_an_old_rust_is_replaced_for_this_folder_alone(tmp_path: Path) -> None:
    machine = Machine(tmp_path)
    machine.tool("rustc", f"[ -s {tmp_path}/calls ] && echo rustc 1.100.0 || echo rustc 1.9.0")
    assert machine.setup("y").returncode == 0
    assert machine.calls() == [
        "rustup toolchain install stable --profile minimal",
        "rustup override set stable",
    ]
