"""Runs a command in namespaces and cgroups of its own: `python tests/containers/rig.py COMMAND...`.

Inside there is loopback and no other link, so nothing leaves the machine. Links, firewall rules, mounts and
processes end with the command. Its cgroups are children of the caller's, whose limits still hold.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "memory", "pids")
MARK = "QFAAS_RIG"


def is_inside() -> bool:
    return os.environ.get(MARK) == "1"


def hierarchies() -> dict[str, Path]:
    """The caller's cgroup in each hierarchy, by the name of its mount. Pure version 2 has one, named ""."""
    found = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        unified = "" if (CGROUPS / "cgroup.controllers").exists() else "unified"
        name = controllers.removeprefix("name=") or unified
        mount = CGROUPS / name
        # A container without a cgroup namespace has its own cgroup mounted at the top.
        own = next((it for it in (mount / path.lstrip("/"), mount) if (it / "cgroup.procs").exists()), None)
        if own:
            found[name] = own
    return found


def make_cgroup(name: str, parent: Path) -> Path:
    if name == "":
        # Version 2 gives controllers only to the children of a cgroup that holds no process.
        while parent != CGROUPS and not {*CONTROLLERS} <= {*read(parent / "cgroup.subtree_control").split()}:
            parent = parent.parent
        enable_controllers(parent)
    folder = parent / f"rig-{os.getpid()}"
    folder.mkdir()
    if "cpuset" in name.split(","):
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (folder / setting).write_text(read(parent / setting))
    return folder


def read(file: Path) -> str:
    return file.read_text().strip()


def enable_controllers(folder: Path) -> None:
    (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in CONTROLLERS))


def remove_cgroup(folder: Path) -> None:
    for _ in range(100):
        with contextlib.suppress(OSError):
            for below, _, _ in os.walk(folder, topdown=False):
                os.rmdir(below)
            return
        time.sleep(0.1)
    print(f"cannot remove {folder}", file=sys.stderr)


def run(command: Sequence[str]) -> int:
    """Returns the command's exit status."""
    if os.geteuid() != 0:
        sys.exit("Containers need root: run this with sudo.")
    with contextlib.ExitStack() as undo:
        cgroups = {}
        for name, parent in hierarchies().items():
            cgroups[name] = make_cgroup(name, parent)
            undo.callback(remove_cgroup, cgroups[name])

        def join() -> None:
            for folder in cgroups.values():
                (folder / "cgroup.procs").write_text("0")

        namespaces = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]
        unshare = ["unshare", *namespaces, "--fork", "--kill-child", "--mount-proc"]
        environment = {**os.environ, MARK: "1", "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
        inner = [sys.executable, __file__, "--as-init", ":".join(cgroups), *command]
        rig = subprocess.Popen([*unshare, *inner], preexec_fn=join, env=environment)
        undo.callback(rig.wait)
        undo.callback(rig.kill)
        if "" in cgroups:
            vacate(cgroups[""], rig)
        return rig.wait()


def vacate(folder: Path, rig: subprocess.Popen[bytes]) -> None:
    """Moves `unshare`, which the rig can't see, out of the root of its version 2 tree."""
    while rig.poll() is None and not (folder / "init").exists():
        time.sleep(0.01)
    (folder / "init" / "cgroup.procs").write_text(str(rig.pid))


def mount(kind: str, place: Path | str, options: str = "defaults") -> None:
    subprocess.run(["mount", "-t", kind, "-o", options, kind, str(place)], check=True)


def furnish(names: Sequence[str]) -> None:
    mount("tmpfs", "/run")
    subprocess.run(["umount", "--lazy", "/sys"], check=True)
    mount("sysfs", "/sys")
    if names == [""]:
        mount("cgroup2", CGROUPS)
        (CGROUPS / "init").mkdir()
        (CGROUPS / "init" / "cgroup.procs").write_text("0")
        while read(CGROUPS / "cgroup.procs"):
            time.sleep(0.01)
        enable_controllers(CGROUPS)
        return
    mount("tmpfs", CGROUPS)
    for name in names:
        (CGROUPS / name).mkdir()
        if name == "unified":
            mount("cgroup2", CGROUPS / name)
        else:
            mount("cgroup", CGROUPS / name, "none,name=systemd" if name == "systemd" else name)
        for controller in name.split(",") if "," in name else ():
            (CGROUPS / controller).symlink_to(name)


def be_init(names: Sequence[str], command: Sequence[str]) -> int:
    furnish(names)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    child = os.posix_spawnp(command[0], list(command), os.environ, setsigdef=[signal.SIGPIPE])
    # A container whose runtime has exited is this process's to reap.
    while True:
        ended, status = os.wait()
        if ended == child:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    if sys.argv[1:2] == ["--as-init"]:
        sys.exit(be_init(sys.argv[2].split(":"), sys.argv[3:]))
    sys.exit(run(sys.argv[1:]) if sys.argv[1:] else __doc__)
