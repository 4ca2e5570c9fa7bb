"""A `qfaas up` that runs images with one runtime, and what it may leave on the machine."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any

from harness import Up, eventually, need

PULLS = {"QFAAS_IMAGE_PULL": "always"}


def settings(runtime: str) -> dict[str, str]:
    need(runtime)
    if runtime == "runsc":
        # Debian 12's runsc can't start its own network stack on a current kernel.
        return {**PULLS, "QFAAS_ISOLATION": "gvisor", "QFAAS_GVISOR_NETWORK": "host"}
    return {**PULLS, "QFAAS_CONTAINER_RUNTIME": runtime}


def deploy(up: Up, name: str, image: str, **spec: Any) -> None:
    response = up.deploy(name, image=image, **spec)
    assert response.status_code == 202, response.text
    status = settled(up, name)
    assert status["condition"] == "ready", status


def settled(up: Up, name: str) -> dict[str, Any]:
    def check() -> dict[str, Any] | None:
        status = up.functions()[name]
        return status if status["condition"] not in ("starting", "updating") else None

    return eventually(check, f"{name} to start", 120)


def run(up: Up, name: str, script: str) -> str:
    """In a function of `stock_images.shell`. The result holds both of the script's streams."""
    response = up.call(name, "POST", data=f"exec 2>&1\n{script}\nexit 0\n")
    assert response.status_code == 200, response.text
    return response.content.decode().strip()


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def footprint() -> set[str]:
    """Every link, table, mount, cgroup and container process in the rig."""
    found = {f"link {link.name}" for link in Path("/sys/class/net").iterdir()}
    found |= {*output_of("nft", "list", "tables").splitlines()}
    found |= {*Path("/proc/self/mounts").read_text().splitlines()}
    for cgroup in [*Path("/sys/fs/cgroup").glob("qfaas-*"), *Path("/sys/fs/cgroup").glob("*/qfaas-*")]:
        found.add(f"cgroup {cgroup}")
    for process in Path("/proc").glob("[0-9]*"):
        try:
            found |= {f"process {process.name}"} if "/qfaas-" in (process / "cgroup").read_text() else set()
        except OSError:
            continue
    return found
