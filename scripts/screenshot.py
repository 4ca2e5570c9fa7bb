"""Takes docs/dashboard.png: the dashboard of a real `qfaas up`, after five minutes of calls to the examples.

QFAAS_BIN_DIR names the folder of the binaries (default: target/release).
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import math
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from demo import PAGE, ROOT, WAIT_SECONDS, DemoError, running
from playwright.sync_api import sync_playwright

EXAMPLES = ROOT / "examples"
MAX_BYTES = 150_000
KEEPALIVE = "1s"
"""So short that connections close between calls, and the picture has hops in 0-RTT."""


class Load(NamedTuple):
    stack: str
    path: str
    per_second: float
    body: bytes = b""
    kind: str = "text/plain"


ORDER = json.dumps({"items": {"tea": 2, "mug": 1}, "card": "test-good"}).encode()
LOADS = [
    Load("shop/stack.yml", "/function/checkout", 6, ORDER, "application/json"),
    Load("stack.yml", "/function/extract", 2, (ROOT / PAGE).read_bytes()),
    Load("fan-out/stack.yml", "/function/quotes?kg=3", 0.5),
]


def joined_stack(folder: Path) -> Path:
    """The functions of all the loads in one stack file, with each `handler` made absolute."""
    lines = ["provider:", "  name: openfaas", "functions:"]
    for stack in (EXAMPLES / load.stack for load in LOADS):
        functions = stack.read_text().partition("\nfunctions:\n")[2]
        lines.append(functions.replace("handler: ./", f"handler: {stack.parent}/"))
    (folder / "stack.yml").write_text("\n".join(lines))
    return folder / "stack.yml"


def keep_calling(address: str, load: Load, stop: threading.Event) -> None:
    """At a rate that swells and ebbs, as a real one does."""
    headers = {"Content-Type": load.kind}
    with contextlib.closing(http.client.HTTPConnection(address, timeout=WAIT_SECONDS)) as gateway:
        while not stop.wait(random.expovariate(load.per_second * (1 + math.sin(time.monotonic() / 25) / 3))):
            gateway.request("POST", load.path, load.body, headers)
            response = gateway.getresponse()
            text = response.read()
            if response.status != 200:
                raise DemoError(f"{load.path} answered {response.status}: {text!r}")


@contextlib.contextmanager
def loaded(address: str) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(len(LOADS)) as pool:
        callers = [pool.submit(keep_calling, address, load, stop) for load in LOADS]
        try:
            yield
        finally:
            stop.set()
    for caller in callers:
        caller.result()


def photograph(address: str, password: str) -> bytes:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 600}, device_scale_factor=2)
        page.goto(f"http://{address}/")
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        for name in ("Hops", "Chains"):
            page.get_by_label(name, exact=True).get_by_role("link").first.wait_for()
        return page.screenshot(full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="how long the load runs first")
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "dashboard.png")
    options = parser.parse_args()
    if not (shutil.which("chromium") and shutil.which("pngquant")):
        raise DemoError("it needs chromium and pngquant: run `make screenshot`")
    with tempfile.TemporaryDirectory(prefix="qfaas-screenshot-") as name:
        folder = Path(name)
        flags = ["-f", str(joined_stack(folder)), "--keepalive", KEEPALIVE]
        with running(folder, *flags) as addresses, loaded(addresses["http"]):
            print(f"Calling the examples for {options.seconds:g} s.", flush=True)
            time.sleep(options.seconds)
            password = (folder / "data" / "basic-auth-password").read_text()
            picture = photograph(addresses["dashboard"], password.strip())
    quantise = ["pngquant", "--speed", "1", "--nofs", "--strip", "-"]
    small = subprocess.run(quantise, input=picture, stdout=subprocess.PIPE, check=True).stdout
    if len(small) > MAX_BYTES:
        raise DemoError(f"the picture takes {len(small)} bytes, and may take {MAX_BYTES}")
    options.output.write_bytes(small)
    print(f"Wrote {options.output}, {len(small) // 1000} KB.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except DemoError as error:
        sys.exit(f"No screenshot was taken: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
