"""Starts one small program in every way, in turns. `isolation.py` runs this inside the containers' rig.

A level's start is a whole call through the gateway, to a function at zero replicas. Memory is the
proportional set size of a replica's processes, among several replicas. The kernel's own is not counted.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Protocol

from image_builder import Image, layer  # type: ignore[import-not-found]

from .gateway import Gateway, ask, wait_until
from .model import PATIENCE_SECONDS, BenchError, Settings
from .processes import children
from .rig import Rig, free_port, open_rig, output_of, program
from .scaling import POLL_SECONDS

IMAGE = "localhost/tiny:1"
LEVELS = ["process", "sandbox", "container", "gvisor"]
TOGETHER = 8
SETTLING_SECONDS = 0.2
"""For the kernel to finish taking down the last contender's namespaces."""


def memory_by_process() -> dict[int, float]:
    """In MiB. A page that several processes share is divided among them."""
    found = {}
    for file in Path("/proc").glob("[0-9]*/smaps_rollup"):
        with contextlib.suppress(OSError, IndexError):
            found[int(file.parent.name)] = int(file.read_text().split("\nPss:")[1].split()[0]) / 1024
    return found


class Contender(Protocol):
    def start(self, count: int) -> float:
        """Seconds until one has answered, or until several are ready to."""

    def stop(self) -> None: ...


class Level:
    def __init__(self, gateway: Gateway, name: str) -> None:
        self.gateway, self.name = gateway, name

    def start(self, count: int) -> float:
        address, login = self.gateway.address, {"Authorization": self.gateway.authorization}
        with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:

            def are_ready() -> bool:
                status = json.loads(ask(connection, "GET", f"/system/function/{self.name}", **login))
                return bool(status.get("availableReplicas", 0) == count)

            connection.connect()
            began = time.perf_counter()
            if count == 1:
                ask(connection, "GET", f"/function/{self.name}")
            else:
                self.gateway.scale(self.name, count)
                wait_until(are_ready, f"replicas of {self.name}", 0.002)
            return time.perf_counter() - began

    def stop(self) -> None:
        self.gateway.scale(self.name, 0)


class Bare:
    """A runtime at its fastest: its bundle is ready, and it joins the network that is there."""

    def __init__(self, rig: Rig, root: Path, runtime: list[str]) -> None:
        self.rig, self.root, self.runtime = rig, root, runtime
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, count: int) -> float:
        ports: set[int] = set()
        while len(ports) < count:
            ports.add(free_port())
        commands = {port: self.command(port) for port in ports}
        began = time.perf_counter()
        for port, command in commands.items():
            self.running[f"bare-{port}"] = subprocess.Popen(
                command, env={**os.environ, "PORT": str(port)}, stdin=subprocess.DEVNULL
            )
        while ports:
            wait_until(lambda: self.answers(min(ports)), f"{self.runtime} to start", POLL_SECONDS)
            ports.remove(min(ports))
        return time.perf_counter() - began

    def answers(self, port: int) -> bool:
        if self.running[f"bare-{port}"].poll() is not None:
            raise BenchError(f"{self.runtime} has exited")
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) != 0:
                return False
            connection.settimeout(PATIENCE_SECONDS)
            connection.sendall(b"GET / HTTP/1.1\r\nHost: f\r\n\r\n")
            return connection.recv(4096).startswith(b"HTTP/1.1 200")

    def command(self, port: int) -> list[str]:
        if not self.runtime:
            return [str(self.root / "server")]
        bundle = self.rig.new_folder()
        output_of([program("runc"), "spec", "--bundle", bundle])
        spec = json.loads((bundle / "config.json").read_text())
        spec["root"]["path"] = str(self.root)
        spec["process"].update(terminal=False, args=["/server"], env=[f"PORT={port}"])
        spec["linux"]["namespaces"] = [it for it in spec["linux"]["namespaces"] if it["type"] != "network"]
        (bundle / "config.json").write_text(json.dumps(spec))
        return [*self.runtime, "run", "--bundle", str(bundle), f"bare-{port}"]

    def stop(self) -> None:
        while self.running:
            name, process = self.running.popitem()
            if self.runtime:
                output_of([*self.runtime, "kill", name, "KILL"])
            else:
                process.send_signal(signal.SIGKILL)
            process.wait(PATIENCE_SECONDS)


def line_up(rig: Rig, runtime: str) -> dict[str, Contender]:
    folder, root = rig.new_folder(), rig.new_folder()
    root.chmod(0o755)
    output_of(
        [program("cc"), "-O2", "-static", "-o", root / "server", Path(__file__).with_name("tiny_server.c")]
    )
    shutil.copy(root / "server", folder)
    Image([layer({"server": root / "server"})], cmd=["/server"]).write_archive(folder / "image.tar", IMAGE)
    environment = {"QFAAS_IMAGE_CACHE": str(folder / "images"), "QFAAS_CONTAINER_RUNTIME": runtime}
    # The runsc of 2022 can't start its own network stack on a later kernel.
    if "2022" in output_of([program("runsc"), "--version"]):
        environment["QFAAS_GVISOR_NETWORK"] = "host"
    output_of([rig.settings.qfaas, "image", "load", folder / "image.tar"], **environment)

    command, image = {"fprocess": "./server", "environment": {"mode": "http"}}, {"image": IMAGE}
    functions = {
        level: {**(command if level in LEVELS[:2] else image), "labels": {"com.qfaas.isolation": level}}
        for level in LEVELS
    }
    gateway = rig.up(functions, folder, QFAAS_IMAGE_PULL="never", **environment)
    runtimes = {name: [program(name)] for name in ("runc", runtime)}
    runtimes.update(runsc=[program("runsc"), "--network=host"], program=[])
    return {
        **{level: Level(gateway, level) for level in LEVELS},
        **{f"bare {name}": Bare(rig, root, command) for name, command in runtimes.items()},
    }


def measure(rig: Rig, runtime: str) -> dict[str, dict[str, float]]:
    contenders = line_up(rig, runtime)
    for contender in contenders.values():
        contender.stop()
    # This process, the rig's first, and qfaas.
    others = {os.getpid(), os.getppid(), *children(os.getpid())}

    def workers() -> dict[int, float]:
        return {pid: size for pid, size in memory_by_process().items() if pid not in others}

    def turn(contender: Contender, count: int) -> tuple[float, float]:
        wait_until(lambda: not workers(), "the last workers to exit", 0.05)
        time.sleep(SETTLING_SECONDS)
        seconds = contender.start(count)
        time.sleep(SETTLING_SECONDS)
        memory = sum(workers().values()) / count
        contender.stop()
        return seconds, memory

    def rounds(count: int, repeats: int) -> dict[str, list[float]]:
        turns = [{name: turn(it, count) for name, it in contenders.items()} for _ in range(repeats)]
        return {
            name: [statistics.median(column) for column in zip(*(it[name] for it in turns))]
            for name in contenders
        }

    rounds(1, 1)
    alone, together = rounds(1, rig.settings.repeats(25)), rounds(TOGETHER, rig.settings.repeats(5))
    return {
        name: {
            "start_ms": alone[name][0] * 1e3,
            "starts_per_second": TOGETHER / together[name][0],
            "memory_mib": together[name][1],
        }
        for name in contenders
    }


def main(qfaas: str, file: str, quick: str) -> None:
    runtime = "crun" if shutil.which("crun") else "runc"
    try:
        with open_rig(Settings(Path(qfaas), Path(file).parent, quick == "1")) as rig:
            Path(file).write_text(
                json.dumps({"runtime": runtime, "figures": measure(rig, runtime)}, indent=2)
            )
    except (BenchError, http.client.HTTPException) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
