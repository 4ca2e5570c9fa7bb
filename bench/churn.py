"""One round of the soak: chained calls over every protocol, while workers come and go in every way.

front ─▶ elastic ─▶ updated ─▶ back        front, back and sink live through the whole soak
         sleeper, passing-N ─▶ back        sink takes the callbacks
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .gateway import ask_once, wait_until
from .model import BenchError
from .processes import children
from .rig import Rig, output_of

LONG_LIVED = ("front", "back", "sink")
RESTING_WORKERS = len(LONG_LIVED) + len(("elastic", "updated"))
CERTIFICATE_LIFETIME = "90s"
LOAD_SECONDS = 8
RATE = 15
"""Of each caller."""


class Churn:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.calls = 0
        sleepy = {"com.openfaas.scale.zero": "true", "com.openfaas.scale.zero-duration": "1s"}
        functions = {
            # A handler keeps what its busiest moment needed. A limit has that come in the warm-up.
            "front": self.function("front", CHAIN_NEXT="elastic", max_inflight="4"),
            "elastic": self.function("elastic", CHAIN_NEXT="updated", max_inflight="1"),
            "updated": self.function("updated", CHAIN_NEXT="back"),
            "back": self.function("back"),
            "sleeper": {**self.function("sleeper", CHAIN_NEXT="back"), "labels": sleepy},
        }
        forking = {"fprocess": "cat", "environment": {"max_inflight": "2"}}
        self.gateway = rig.up({"sink": forking}, QFAAS_CERTIFICATE_LIFETIME=CERTIFICATE_LIFETIME)
        (sink,) = self.gateway.handlers()
        for name, function in functions.items():
            self.gateway.deploy(name, function)
        self.gateway.call("front", "ready?")
        self.long_lived = {"front": self.handler_of("front"), "back": self.handler_of("back"), "sink": sink}

    def function(self, name: str, **environment: str) -> dict[str, Any]:
        return self.rig.native(SOAK_FUNCTION=name, **environment)

    def handler_of(self, name: str) -> int:
        marker = f"SOAK_FUNCTION={name}".encode()
        for handler in self.gateway.handlers():
            for function in children(handler):
                # Another worker's function may just have gone.
                with contextlib.suppress(OSError):
                    if marker in Path(f"/proc/{function}/environ").read_bytes().split(b"\0"):
                        return handler
        raise BenchError(f"{name} has no worker")

    def round(self, number: int) -> None:
        """Returns once all is at rest again, with as many workers as before."""
        plain, secure = self.gateway.url, f"https://{self.gateway.listeners['https']}"
        callback = f"--header=X-Callback-Url: {plain}/function/sink"
        callers = [
            (f"{plain}/function/front", "--http=1.1", "--size=1KiB"),
            (f"{secure}/function/front", "--http=1.1", "--size=64"),
            (f"{secure}/function/front", "--http=2", "--size=32KiB"),
            (f"{secure}/function/front", "--http=3", "--size=1KiB"),
            (f"{plain}/async-function/front", "--http=2", "--size=1KiB", callback),
        ]
        with ThreadPoolExecutor(len(callers) + 2) as pool:
            loads = [pool.submit(self.load, LOAD_SECONDS, *caller) for caller in callers]
            changes = [pool.submit(self.change_the_chain, number), pool.submit(self.pass_by, number)]
        for change in changes:
            change.result()
        for summary in (load.result() for load in loads):
            if summary["errors"]:
                raise BenchError(f"calls to {summary['url']} failed: {json.dumps(summary['error_kinds'])}")
            self.calls += summary["succeeded"]
        self.gateway.api("GET", "live")
        wait_until(lambda: not self.gateway.unfinished_async_calls(), "the async calls to end")
        wait_until(lambda: len(self.gateway.handlers()) == RESTING_WORKERS, "the extra workers to exit", 0.3)

    def load(self, seconds: int, url: str, *flags: str) -> Any:
        command = [str(self.rig.settings.qfaas), "loadtest", "run", url, *flags, "--json", "--warmup=0s"]
        command += [f"--rate={RATE}", "--concurrency=2", f"--duration={seconds}s", "--timeout=60s"]
        return json.loads(output_of([*command, f"--ca={self.gateway.data / 'ca.pem'}"]))

    def change_the_chain(self, number: int) -> None:
        """No call may fail by any of this."""
        self.gateway.call("sleeper", "wake up")
        self.gateway.scale("elastic", 3)
        time.sleep(LOAD_SECONDS / 4)
        self.gateway.deploy("updated", self.function("updated", CHAIN_NEXT="back", ROUND=str(number)), "PUT")
        time.sleep(LOAD_SECONDS / 4)
        self.gateway.scale("elastic", 1)

    def pass_by(self, number: int) -> None:
        """A new name, which is called, killed and deleted. The last two fail some of its calls."""
        name = f"passing-{number}"
        self.gateway.deploy(name, self.function(name, CHAIN_NEXT="back"))
        self.gateway.call(name, "first")
        ask_once(self.gateway.address, "POST", f"/async-function/{name}", "queued")
        wait_until(lambda: not self.gateway.unfinished_async_calls(name), "its async call to end")
        with ThreadPoolExecutor(1) as pool:
            url = f"{self.gateway.url}/function/{name}"
            load = pool.submit(self.load, LOAD_SECONDS * 3 // 4, url, "--size=64")
            time.sleep(LOAD_SECONDS / 4)
            handler = self.handler_of(name)
            os.kill(handler if number % 2 else children(handler)[0], signal.SIGKILL)
            time.sleep(LOAD_SECONDS / 4)
            self.gateway.api("DELETE", "functions", {"functionName": name})
        load.result()
