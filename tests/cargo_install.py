"""`cargo install --git`, which compiles everything again. Only `make test-release` runs it."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import pytest

from harness import ROOT, need
from release_rig import check_programs, commit_checkout, run


@pytest.mark.timeout(3 * 3600)
def test_cargo_installs_both_programs_from_git(tmp_path: Path) -> None:
    """CARGO_INSTALL_FLAGS may hold `--debug`, or a warm `--target-dir`, whose programs cargo replaces."""
    flags = shlex.split(os.environ.get("CARGO_INSTALL_FLAGS", ""))
    url = commit_checkout(tmp_path)
    install = [need("cargo"), "install", "--locked", "--git", url, "qfaas", "qfaas-handler"]
    # From the checkout, for its choice of toolchain. With --git, cargo reads no settings from there.
    run(*install, "--root", tmp_path, *flags, folder=ROOT, CARGO_TARGET_DIR=str(tmp_path / "target"))
    (tmp_path / "project").mkdir()
    check_programs(tmp_path / "bin", tmp_path / "project")
