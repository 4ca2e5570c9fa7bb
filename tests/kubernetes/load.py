"""Calls that go on while a test changes the cluster, and must all succeed."""

from __future__ import annotations

import threading
from collections.abc import Callable

import requests

from cluster import PATIENCE, until


class Load:
    """Each caller has a session, and so keeps its connection for as long as a gateway lets it."""

    def __init__(self, call: Callable[[requests.Session], requests.Response], callers: int = 4) -> None:
        self.answers: list[requests.Response] = []
        self._call = call
        self._failures: list[str] = []
        self._done = threading.Event()
        self._threads = [threading.Thread(target=self._run) for _ in range(callers)]

    def _run(self) -> None:
        with requests.Session() as session:
            session.trust_env = False
            for _ in range(int(PATIENCE * 100)):
                if self._done.wait(0.05):
                    return
                try:
                    answer = self._call(session)
                except requests.RequestException as error:
                    self._failures.append(repr(error))
                    continue
                if answer.ok:
                    self.answers.append(answer)
                else:
                    self._failures.append(f"{answer.status_code} {answer.text}")

    def wait_for(self, count: int) -> list[requests.Response]:
        """That many answers, to calls that all start after this."""
        first = len(self.answers) + 2 * len(self._threads)
        until(lambda: self._failures or len(self.answers) >= first + count, f"{count} more answers")
        self._check()
        return self.answers[first : first + count]

    def _check(self) -> None:
        assert not self._failures, f"{len(self._failures)} calls failed: {sorted(set(self._failures))[:5]}"

    def __enter__(self) -> Load:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join()
        if failure is None:
            self._check()
