"""Starts `qfaas up` on the examples, calls the chain twice, shows every hop, and stops.

QFAAS_BIN_DIR names the folder of the binaries (default: target/release).
"""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
QFAAS = Path(os.environ.get("QFAAS_BIN_DIR", ROOT / "target" / "release")).resolve() / "qfaas"
CHAIN = ("extract", "redact", "tokenize", "sift", "stem", "rank")
PAGE = "examples/keywords/page.html"
WAIT_SECONDS = 60
TIMING = re.compile(r'to-(?:worker|gateway);dur=([\d.]+);desc="([^"]*)"')


class DemoError(Exception):
    pass


class Hop(NamedTuple):
    transport: str
    milliseconds: float


@contextlib.contextmanager
def running(folder: Path, *flags: str) -> Iterator[dict[str, str]]:
    """Yields the addresses of `qfaas up`, and stops everything afterwards."""
    ready, log = folder / "ready.json", folder / "output.log"
    command = [str(QFAAS), "up", *flags, "--data-dir", str(folder / "data")]
    for flag in ("--listen", "--tls-listen", "--worker-listen", "--metrics-listen", "--dashboard-listen"):
        command += [flag, "127.0.0.1:0"]
    with log.open("wb") as output:
        up = subprocess.Popen(
            [*command, "--ready-file", str(ready)],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        try:
            deadline = time.monotonic() + WAIT_SECONDS
            while not ready.exists():
                if up.poll() is not None or time.monotonic() > deadline:
                    raise DemoError(f"qfaas up exited, or was not ready within {WAIT_SECONDS} s")
                time.sleep(0.01)
            yield json.loads(ready.read_text())
        finally:
            up.terminate()
            try:
                up.wait(WAIT_SECONDS)
            finally:
                up.kill()
        if up.returncode != 0:
            raise DemoError(f"qfaas up exited with status {up.returncode}")
    except (DemoError, OSError, http.client.HTTPException, subprocess.TimeoutExpired) as error:
        raise DemoError(f"{error}\n\nThe output of qfaas up:\n{log.read_text(errors='replace')}") from None


def call_chain(gateway: http.client.HTTPConnection) -> tuple[str, list[Hop]]:
    """Returns the keywords, and the hops in the order in which the call took them."""
    gateway.request("POST", f"/function/{CHAIN[0]}", (ROOT / PAGE).read_bytes())
    response = gateway.getresponse()
    body = response.read().decode(errors="replace")
    if response.status != 200:
        raise DemoError(f"the chain answered {response.status}: {body}")
    timings = response.getheader("Server-Timing", "")
    hops = [Hop(transport, float(duration)) for duration, transport in reversed(TIMING.findall(timings))]
    if len(hops) != 2 * len(CHAIN) - 1:
        raise DemoError(f"Server-Timing does not hold every hop: {timings}")
    return ", ".join(f"{entry['word']} ({entry['count']})" for entry in json.loads(body)["keywords"]), hops


def own_times(hops: list[Hop]) -> list[Hop]:
    """A hop's time includes all those after it. This takes them out."""
    later = [hop.milliseconds for hop in hops[1:]] + [0.0]
    return [Hop(hop.transport, hop.milliseconds - rest) for hop, rest in zip(hops, later)]


def print_table(first: list[Hop], warm: list[Hop]) -> None:
    def row(label: str, *hops: Hop) -> None:
        print(
            f"  {label:<22}" + "    ".join(f"{hop.transport:<15}{hop.milliseconds:6.2f} ms" for hop in hops)
        )

    stops = [stop for function in CHAIN for stop in ("gateway", function)]
    print(f"  {'Hop':<22}{'First call':<28}Warm call")
    for source, target, *hops in zip(stops, stops[1:], own_times(first), own_times(warm)):
        row(f"{source:<8} -> {target}", *hops)
    row("Whole chain", Hop("", first[0].milliseconds), Hop("", warm[0].milliseconds))


def main() -> None:
    if not QFAAS.is_file():
        raise DemoError(f"{QFAAS} does not exist: run `make build`")
    print("Starting qfaas up -f examples/stack.yml", flush=True)
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="qfaas-demo-") as folder,
        running(Path(folder), "-f", "examples/stack.yml") as addresses,
    ):
        address = addresses["http"]
        print(f"Ready on http://{address} after {time.monotonic() - started:.1f} s.\n")
        print(f"Sending {PAGE} through {' -> '.join(CHAIN)}\n", flush=True)
        with contextlib.closing(http.client.HTTPConnection(address, timeout=WAIT_SECONDS)) as gateway:
            keywords, first = call_chain(gateway)
            _, warm = call_chain(gateway)
        print(f"  Keywords: {keywords}\n")
        print_table(first, warm)
        print("\nA hop to a function includes that function's own work.")
        print("quic-0rtt: the call went in a new connection's first flight, and waited for no handshake.\n")
    print(f"Stopped. To keep it serving: {os.path.relpath(QFAAS, ROOT)} up -f examples/stack.yml")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except DemoError as error:
        sys.exit(f"The demo failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
