"""How scripts/setup.sh gets Node, in a copy of the repository on a pretend machine with no network."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, ROOT, need, write_files
from test_setup import Machine

ARCHIVE = "node-v22.1.0-linux-arm64.tar.gz"
NPM_CI = "npm --prefix chainlib-node ci --ignore-scripts --no-audit --no-fund --loglevel error"


@pytest.fixture
def machine(tmp_path: Path) -> Machine:
    """Has Node 18, and a `curl` that serves the folder `site`."""
    machine = Machine(tmp_path)
    for name in ("cmp", "cp", "rm", "mkdir", "tar", "gzip", "sha256sum"):
        (machine.bin / name).symlink_to(need(name))
    machine.tool("uname", "echo Linux aarch64")
    machine.tool("node", "echo v18.20.0")
    machine.tool("npm", "exit 1")
    serve = f'cp "{tmp_path}/site/${{url##*/}}" "$to"'
    machine.tool("curl", f'to=/dev/stdout; for url; do [ "$last" = -o ] && to=$url; last=$url; done; {serve}')

    files = {
        "repo/Cargo.toml": 'rust-version = "1.89"',
        "repo/scripts/requirements.txt": "",
        "repo/.venv/requirements.txt": "",
        "repo/.venv/bin/pytest": "#!/bin/sh\n",
        "repo/chainlib-node/package-lock.json": "{}",
        "site/node/bin/node": "#!/bin/sh\necho v22.1.0\n",
        "site/node/bin/npm": f'#!/bin/sh\necho "npm $*" >> {tmp_path}/calls; mkdir -p "$2/node_modules"\n',
    }
    write_files(tmp_path, files)
    shutil.copy(ROOT / "scripts/setup.sh", tmp_path / "repo/scripts")
    site = tmp_path / "site"
    subprocess.run(["tar", "-czf", ARCHIVE, "node"], cwd=site, check=True)
    checksum = hashlib.sha256((site / ARCHIVE).read_bytes()).hexdigest()
    (site / "SHASUMS256.txt").write_text(f"0  node-v22.1.0-linux-x64.tar.gz\n{checksum}  {ARCHIVE}\n")
    return machine


def set_up(machine: Machine) -> subprocess.CompletedProcess[str]:
    env = {"PATH": str(machine.bin), "HOME": str(machine.folder), "LIBCLANG_PATH": str(machine.folder)}
    command = [machine.folder / "repo/scripts/setup.sh", "dist"]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE)


def test_an_old_node_gets_a_new_one_beside_it_and_the_tools_follow_the_lock_file(machine: Machine) -> None:
    first, second = set_up(machine), set_up(machine)
    assert (first.returncode, first.stderr, second.stdout, machine.calls()) == (0, "", "", [NPM_CI])
    (machine.folder / "repo/chainlib-node/package-lock.json").write_text("{ }")
    assert (set_up(machine).returncode, machine.calls()) == (0, [NPM_CI] * 2)


def test_a_download_with_another_checksum_is_not_unpacked(machine: Machine) -> None:
    with (machine.folder / "site" / ARCHIVE).open("ab") as archive:
        archive.write(b"more")
    done = set_up(machine)
    assert done.returncode == 1 and "published checksum" in done.stderr
    assert not (machine.folder / "repo/.node/bin").exists()
