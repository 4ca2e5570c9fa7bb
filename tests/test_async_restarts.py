"""No accepted call is lost, and only a crash repeats one. On both queues."""

from __future__ import annotations

import signal
import time
from collections import Counter

import requests

from async_fixtures import (
    QUICK,
    Inbox,
    ask,
    attempts,
    backlog,
    job,
    release,
    runs,
    submit,
    wait_runs,
    wait_status,
)
from harness import Launcher, Up, eventually

SHORT_LEASE = {**QUICK, "ack_wait": "2s"}


def crash(up: Up) -> None:
    up.processes()
    up.stop(signal.SIGKILL)
    eventually(lambda: not up.processes(), "the workers to follow")


def test_a_call_may_outlast_its_lease(launch: Launcher, either_queue: dict[str, str], inbox: Inbox) -> None:
    up = launch({"nap": {**job(), "labels": {"com.openfaas.scale.min": "2"}}}, env=either_queue | SHORT_LEASE)
    calls = [submit(up, "nap/hold/nap", inbox.url) for _ in range(8)]
    wait_runs(up, 8, *calls)
    time.sleep(5)
    release(up, "nap")
    for call in calls:
        wait_status(up, call, state="succeeded", callback="delivered")
    assert attempts(up, *calls) == [1] * 8 and len(inbox.callbacks) == 8


def test_calls_and_callbacks_survive_a_crash(
    launch: Launcher, either_queue: dict[str, str], inbox: Inbox
) -> None:
    functions, env = {"job": job({"retry.attempts": "1"})}, either_queue | SHORT_LEASE | {"max_inflight": "8"}
    up = launch(functions, env=env)
    inbox.status = 503
    unheard = submit(up, "job", inbox.url, data=b"stored answer")
    inbox.wait(unheard)
    calls = [submit(up, "job/hold/crash") for _ in range(100)]
    wait_runs(up, 8, *calls)
    crash(up)
    interrupted = [run["headers"]["x-call-id"] for run in runs(up, *calls)]
    assert len(interrupted) == 8

    inbox.status = 200
    release(up, "crash")
    up = launch(functions, env=env)
    eventually(lambda: len(runs(up, *calls)) >= 108 and backlog(up, "job") == (0, 0, 0), "the calls")
    assert Counter(run["headers"]["x-call-id"] for run in runs(up, *calls)) == Counter(calls + interrupted)
    assert [attempts(up, call) for call in interrupted] == [[1, 2]] * 8
    wait_status(up, unheard, callback="delivered")
    assert inbox.of(unheard)[-1].body == b"stored answer" and attempts(up, unheard) == [1]


def test_sigterm_repeats_and_loses_nothing(
    launch: Launcher, either_queue: dict[str, str], inbox: Inbox
) -> None:
    def is_closed() -> bool:
        try:
            return ask(up, calls[0]).status_code == 503
        except requests.ConnectionError:
            return True

    functions, env = {"job": job()}, either_queue | SHORT_LEASE | {"max_inflight": "2"}
    up = launch(functions, env=env)
    calls = [submit(up, "job/hold/drain", inbox.url) for _ in range(6)]
    wait_runs(up, 2, *calls)
    up.process.send_signal(signal.SIGTERM)
    eventually(is_closed, "the gateway to drain")
    release(up, "drain")
    assert up.wait_exit() == 0 and len(runs(up, *calls)) == 2

    up = launch(functions, env=env)
    for call in calls:
        wait_status(up, call, state="succeeded", callback="delivered")
    assert attempts(up, *calls) == [1] * 6 and len(inbox.callbacks) == 6


def test_a_call_that_keeps_meeting_a_crash_is_set_aside(launch: Launcher) -> None:
    functions = {"job": job({"retry.attempts": "1"})}
    up = launch(functions)
    call = submit(up, "job/hold/never")
    for count in range(1, 5):
        wait_runs(up, count, call)
        crash(up)
        up = launch(functions)
    wait_status(up, call, state="dead", lastError="may-have-run")
    assert attempts(up, call) == [1, 2, 3, 4]
