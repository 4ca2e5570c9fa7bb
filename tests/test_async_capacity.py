"""Queued calls and functions that have no room for them."""

from __future__ import annotations

import pytest

from api_fixtures import scale
from async_fixtures import QUICK, ask, attempts, job, release, runs, submit, wait_runs, wait_status
from harness import Launcher, Up, eventually
from split_rig import series
from up_fixtures import wait_no_workers

ONCE = {"retry.attempts": "1"}


def test_a_refusal_costs_no_attempt(launch: Launcher) -> None:
    up = launch({"job": job(ONCE)}, env={**QUICK, "scale_from_zero": "false"})
    assert scale(up, "job", 0).ok
    wait_no_workers(up)
    call = submit(up, "job")
    refusals = ("no-room", "faas-request")
    eventually(lambda: series(up, "qfaas_async_attempts_total").get(refusals, 0) >= 2, "two refusals")
    assert ask(up, call).json()["lastError"] == "not-ready"
    assert scale(up, "job", 1).ok
    wait_status(up, call, state="succeeded")
    assert attempts(up, call) == [1]


def test_calls_wake_a_function_and_follow_its_replicas(launch: Launcher) -> None:
    up = launch({"job": job(ONCE, max_inflight="2")})
    assert scale(up, "job", 0).ok
    wait_no_workers(up)
    calls = [submit(up, "job/hold/room") for _ in range(10)]
    wait_runs(up, 2, *calls)
    assert states(up, calls).count("queued") == 8
    assert scale(up, "job", 3).ok
    wait_runs(up, 6, *calls)
    assert states(up, calls).count("queued") == 4
    release(up, "room")
    for call in calls:
        wait_status(up, call, state="succeeded", attempts=1)


def test_a_function_that_answers_429_gets_fewer_calls_at_once(launch: Launcher) -> None:
    up = launch({"job": job(ONCE), "other": job()})
    wait_status(up, submit(up, "job/status/429"), state="dead")
    calls = [submit(up, "job/hold/narrow") for _ in range(4)]
    wait_runs(up, 1, *calls)
    wait_status(up, submit(up, "other"), state="succeeded")
    assert states(up, calls) == ["running", "queued", "queued", "queued"]

    release(up, "narrow")
    calls = [submit(up, "job/hold/wider") for _ in range(3)]
    wait_runs(up, 3, *calls)
    release(up, "wider")
    assert len(runs(up, *calls)) == 3


def test_large_bodies_hold_memory_only_while_they_may_be_sent_again(launch: Launcher) -> None:
    up = launch({"job": job(), "other": job()}, env={"QFAAS_ASYNC_MEMORY": "16Mi"})
    sent = [submit(up, "job/hold/memory", data=bytes(5 << 20)) for _ in range(4)]
    wait_runs(up, 4, *sent)
    kept = [submit(up, "job/hold/memory", data=bytes(900 << 10)) for _ in range(4)]
    wait_runs(up, 2, *kept)
    wait_status(up, submit(up, "other", data=bytes(900 << 10)), state="succeeded")
    assert len(runs(up, *kept)) == 2
    release(up, "memory")
    for call in sent + kept:
        wait_status(up, call, state="succeeded", attempts=1)


def test_a_stop_does_not_wait_for_the_rate_limit(launch: Launcher) -> None:
    rate = {"com.qfaas.rate-limit": "1", "com.qfaas.rate-limit.period": "1h"}
    up = launch({"job": {**job(ONCE), "labels": rate}})
    wait_status(up, submit(up, "job"), state="succeeded")
    call = submit(up, "job")
    wait_status(up, call, state="running")
    up.stop()
    assert "cut off" not in up.output and runs(up, call) == []

    up = launch({"job": job(ONCE)})
    wait_status(up, call, state="succeeded")
    assert attempts(up, call) == [1]


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("ack_wait", "10ms", "at least 1s"),
        ("backoff", "linear", "exponential, full or equal"),
        ("retry_http_codes", "5xx", "such as 429,503"),
        ("QFAAS_ASYNC_MAX_BODY", "lots", "16Mi"),
        ("QFAAS_ASYNC_MEMORY", "256", "from 1Mi"),
        ("QFAAS_ASYNC_QUEUES", "slow", "slow-queue=5"),
    ],
)
def test_a_bad_setting_stops_the_start(launch: Launcher, variable: str, value: str, remedy: str) -> None:
    up = launch(env={variable: value}, wait=False)
    assert up.wait_exit() != 0 and remedy in up.output


def states(up: Up, calls: list[str]) -> list[str]:
    return [ask(up, call).json()["state"] for call in calls]
