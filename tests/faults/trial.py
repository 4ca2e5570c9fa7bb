"""Steady calls through a chain of three functions, and the record of what became of each."""

from __future__ import annotations

import itertools
import json
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import requests

from async_fixtures import Inbox
from faults.verdict import EXEC_TIMEOUT, TIME_LIMIT, WAIT_TIMEOUT, End, Run, breaches
from harness import DEADLINE, Up, eventually
from up_fixtures import private_session

SEED = os.environ.get("FAULT_SEED", "1")
SECONDS = float(os.environ.get("FAULT_SECONDS", "2"))
"""The least time for which a fault is kept up or repeated."""

PINNED = {"secret_mount_path": "data"}
"""With this, a gateway finds all that it needs in the provider's data folder."""
STEPS = ("front", "middle", "back")
SYNC_CALLERS = 3
BURST = 8
METHODS = ("POST", "PUT", "PATCH", "DELETE")
BODY_SIZES = (0, *[100] * 5, *[5_000] * 3, 100_000)
MOST_QUEUED = 6
"""Past this the async caller slows down, so that no trial depends on how fast a backlog drains."""
CALLS_IN_A_ROW = 12
"""So many right answers mean that the system serves."""
RETRIES = {"attempts": "1000", "codes": "424,500", "min_wait": "100ms", "max_wait": "500ms"}


class Trial:
    def __init__(self, folder: Path, inbox: Inbox) -> None:
        self.random = random.Random(SEED)
        self.gateways: list[Up] = []
        """Each call goes to one of these."""
        self.gateway_was_killed = False
        self._inbox = inbox
        self._ledger = folder / "ledger.jsonl"
        self._ledger.touch()
        self._reader = self._ledger.open("rb")
        self._runs: list[Run] = []
        self._inner_ends: list[End] = []
        self._sync_ends: list[End] = []
        self._async_ends: list[End] = []
        self._async_answers: dict[str, bytes] = {}
        self._pool = ThreadPoolExecutor(SYNC_CALLERS + 1 + BURST)
        self._callers: list[Future[None]] = []
        self._done = threading.Event()
        self._unpaused = threading.Event()

    def stack(self, replicas: int = 1, **variables: Mapping[str, str]) -> dict[str, Any]:
        """The chain's functions. `variables` are further ones, by step."""
        common = {"LEDGER": str(self._ledger), "exec_timeout": f"{EXEC_TIMEOUT}s"}
        scale = {f"com.openfaas.scale.{bound}": str(replicas) for bound in ("min", "max")}
        return {
            step: {
                "lang": "python3-http",
                "handler": str(Path(__file__).with_name("step")),
                "environment": {**common, "STEP": step, "CALLEE": callee, **variables.get(step, {})},
                "labels": {**scale, "com.qfaas.wait-timeout": f"{WAIT_TIMEOUT}s"},
                "annotations": {f"com.openfaas.retry.{name}": value for name, value in RETRIES.items()},
            }
            for step, callee in itertools.zip_longest(STEPS, STEPS[1:], fillvalue="")
        }

    @contextmanager
    def load(self, *gateways: Up) -> Iterator[None]:
        """Calls flow while the block runs. Afterwards the system must serve, and the verdict must hold."""
        self.gateways = list(gateways)
        self._unpaused.set()
        names = [f"sync{number}" for number in range(SYNC_CALLERS)] + ["async"]
        with self._reader:
            self._callers += [self._pool.submit(self._keep_calling, name) for name in names]
            try:
                self.wait_serving()
                yield
                self.wait_serving()
            finally:
                self._done.set()
                self._unpaused.set()
                self._pool.shutdown()
                print(f"FAULT_SEED={SEED}", dict(Counter(end.code for end in self.ends())))
                print(*{end.code: end for end in self.failures()}.values(), sep="\n")
            for caller in self._callers:
                caller.result()
            self._judge()

    def rounds(self, until: Callable[[], object], what: str) -> Iterator[int]:
        """Goes on for the trial's time, and then until the fault has shown its effect."""
        end = time.monotonic() + SECONDS
        for number in itertools.count():
            yield number
            if time.monotonic() > end and until():
                return
            if time.monotonic() > end + DEADLINE:
                pytest.fail(f"the fault did not bite: no sign of {what}")

    def endure(self, until: Callable[[], object], what: str) -> None:
        """The same, for a fault that lasts by itself."""
        for _ in self.rounds(until, what):
            time.sleep(0.1)

    def wait_serving(self) -> None:
        # Each caller may have a call open that began before now.
        first_sync, first_async = len(self._sync_ends) + SYNC_CALLERS, len(self._async_ends) + 1

        def serves() -> bool:
            latest = [end.code for end in self._sync_ends[first_sync:][-CALLS_IN_A_ROW:]]
            queued = [end.code for end in self._async_ends[first_async:][-1:]]
            return latest == ["right"] * CALLS_IN_A_ROW and queued == ["accepted"]

        eventually(serves, "the chain to serve")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """No new call starts."""
        self._unpaused.clear()
        try:
            yield
        finally:
            self._unpaused.set()

    def burst(self) -> None:
        """Starts more slow calls at once than any hop has connections for."""

        def call_once(call: str) -> None:
            with private_session() as session:
                self._sync_ends.append(self._call(session, call, random.Random(f"{SEED} {call}"), nap=0.3))

        for _ in range(BURST):
            self._callers.append(self._pool.submit(call_once, f"burst-{len(self._callers)}"))

    def next_run(self, step: str) -> Run:
        """A call that the step has only just begun."""
        seen = len(self.runs())
        fresh = eventually(lambda: [run for run in self.runs()[seen:] if run.step == step], step, pause=0.002)
        return fresh[-1]

    def runs(self) -> list[Run]:
        self._read_ledger()
        return self._runs

    def ends(self) -> list[End]:
        """Of all hops."""
        self._read_ledger()
        return self._sync_ends + self._async_ends + self._inner_ends

    def failures(self) -> list[End]:
        return [end for end in self.ends() if end.code not in ("right", "accepted")]

    def count(self, *codes: str) -> int:
        return sum(end.code in codes for end in self.ends())

    def _read_ledger(self) -> None:
        while not self._reader.closed and (line := self._reader.readline()):
            if not line.endswith(b"\n"):
                self._reader.seek(-len(line), os.SEEK_CUR)
                return
            entry = json.loads(line)
            if entry.pop("kind") == "run":
                self._runs.append(Run(**entry))
            else:
                self._inner_ends.append(End(**entry))

    def _keep_calling(self, name: str) -> None:
        chance, give_up = random.Random(f"{SEED} {name}"), time.monotonic() + 2 * SECONDS + 5 * DEADLINE
        is_async = name == "async"
        with private_session() as session:
            for number in itertools.count():
                self._unpaused.wait()
                if self._done.wait(chance.uniform(0.02, 0.2 if is_async else 0.06)):
                    return
                assert time.monotonic() < give_up
                if is_async and len(self._unfinished()) >= MOST_QUEUED:
                    time.sleep(1)
                # One caller always needs a new connection, and the others seldom do.
                if name == "sync0":
                    session.close()
                end = self._call(session, f"{name}-{number}", chance, chance.uniform(0, 0.02), is_async)
                (self._async_ends if is_async else self._sync_ends).append(end)

    def _call(
        self, session: requests.Session, call: str, chance: random.Random, nap: float, is_async: bool = False
    ) -> End:
        body, query = chance.randbytes(chance.choice(BODY_SIZES)), f"id={call}&nap={nap:.3f}"
        right = f"front {call}\n".encode() + body
        method, route, headers = chance.choice(METHODS), "function", {}
        if is_async:
            method, route, headers = "POST", "async-function", {"X-Callback-Url": self._inbox.url}
            self._async_answers[call] = right
        url, started = f"{chance.choice(self.gateways).url}/{route}/front?{query}", time.monotonic()
        headers["X-Call-Id"] = call
        try:
            answer = session.request(method, url, data=body, headers=headers, timeout=TIME_LIMIT + 1)
        except requests.exceptions.ChunkedEncodingError as error:
            code, text = "cut", repr(error)
        except requests.RequestException as error:
            code = "connection-refused" if "Connection refused" in str(error) else "connection-lost"
            text = repr(error)
        else:
            code, text = (
                answer.headers.get("X-Qfaas-Error", str(answer.status_code)),
                repr(answer.content[:400]),
            )
            if is_async and code == "202":
                code = "accepted"
            elif code == "200" and answer.content == right:
                code, text = "right", answer.headers["X-Qfaas-Transport"]
        return End(call, code, text, time.monotonic() - started)

    def _unfinished(self) -> set[str]:
        """The accepted calls whose callback has not brought the right answer."""
        accepted = {end.id for end in self._async_ends if end.code == "accepted"}
        answers = [(callback.headers["x-call-id"], callback.body) for callback in self._inbox.callbacks]
        return accepted - {call for call, body in answers if body == self._async_answers[call]}

    def _judge(self) -> None:
        give_up = time.monotonic() + TIME_LIMIT
        while self._unfinished() and time.monotonic() < give_up:
            time.sleep(0.05)
        # The ends come first: the ledger then has the run of each.
        ends = self.ends()
        found = list(breaches(self.runs(), ends, self._unfinished(), self.gateway_was_killed))
        assert not found, "\n".join(found[:20])
