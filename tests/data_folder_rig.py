"""Runs `qfaas up` on a stored data folder, at the place and the time that the folder expects."""

from __future__ import annotations

import os
import shlex
import subprocess
from pathlib import Path

from doctor_rig import preloading
from harness import BIN_DIR, QFAAS, Launcher, need, unavailable, write_files

FIXTURES = Path(__file__).with_name("data_folders")
SITE = "/srv"
"""A database holds its functions' absolute paths. So qfaas sees their folder here, wherever it is."""


def site_launcher(site: Path, clock_shift: int = 0) -> Launcher:
    """qfaas gets mounts of its own. It and its handlers live `clock_shift` seconds from now."""
    unshare = [need("unshare"), "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "mount", "--bind", site, SITE], check=False).returncode:
        unavailable(f"mounting a folder at {SITE} needs root or user namespaces")
    clock = f"env CLOCK_SHIFT={clock_shift} LD_PRELOAD={SITE}/shifted_clock.c.so"
    preloading("shifted_clock.c", site)
    # Handlers inherit no such variables, so qfaas finds this script beside itself.
    handler = f'#!/bin/sh\nexec {clock} {SITE}/bin/handler "$@"\n'
    write_files(site, {"bin/qfaas": "", "bin/handler": "", "bin/qfaas-handler": handler})
    steps = [
        shlex.join(["mount", "--bind", str(QFAAS), "bin/qfaas"]),
        shlex.join(["mount", "--bind", str(BIN_DIR / "qfaas-handler"), "bin/handler"]),
        f"mount --rbind . {SITE}",
        f"cd {SITE}",
        f'exec {clock} bin/qfaas "$@"',
    ]
    return Launcher(site, [*unshare, "sh", "-c", " && ".join(steps), "sh"])
