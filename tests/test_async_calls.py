"""From the 202 to the callback, on both queues: retries, cancellation and dead letters."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise

import pytest

from api_fixtures import refusal
from async_fixtures import (
    QUICK,
    Inbox,
    ask,
    attempts,
    backlog,
    job,
    listed,
    post,
    release,
    runs,
    submit,
    wait_runs,
    wait_status,
)
from harness import DEADLINE, Launcher, Up, eventually
from split_rig import series

MIB = 1 << 20


@pytest.fixture(scope="module")
def up(tmp_path_factory: pytest.TempPathFactory, shared_queue: dict[str, str]) -> Iterator[Up]:
    functions = {
        "job": job({"retry.attempts": "3"}),
        "picky": job({"retry.codes": "418", "retry.min_wait": "200ms", "retry.max_wait": "1s"}),
        "patient": job({"retry.min_wait": "1h", "retry.attempts": "many"}),
        "single": job({"retry.attempts": "1"}, max_inflight="1"),
        "first": job({"queue": "narrow"}),
        "second": job({"queue": "narrow"}),
        "doomed": job({"retry.attempts": "2", "queue": "own"}, max_inflight="1"),
    }
    with closing(Launcher(tmp_path_factory.mktemp("async"))) as launch:
        yield launch(functions, env={**shared_queue, **QUICK, "QFAAS_ASYNC_QUEUES": "narrow=2"})


@pytest.mark.parametrize("size", [0, 5 * MIB, 16 * MIB])
def test_a_body_reaches_the_callback_intact(up: Up, inbox: Inbox, size: int) -> None:
    body = os.urandom(size)
    headers = {"X-Call-Id": "mine", "Authorization": "Bearer a", "Answer-Content-Type": "image/png"}
    call = submit(up, "job", inbox.url, data=body, headers=headers)
    callback = inbox.wait(call)
    assert callback.body == body and "authorization" not in callback.headers
    wanted = {"x-call-id": "mine", "x-function-name": "job", "x-function-status": "200", "x-retry": "0"}
    assert {**wanted, "content-type": "image/png"}.items() <= callback.headers.items()
    assert float(callback.headers["x-duration-seconds"]) > 0
    wait_status(up, call, state="succeeded", callback="delivered")
    assert len(runs(up, call)) == len(inbox.of(call)) == 1


def test_an_answer_past_the_cap_is_left_out_and_not_run_again(up: Up, inbox: Inbox) -> None:
    call = submit(up, f"job/zeros/{16 * MIB + 1}", inbox.url)
    callback = inbox.wait(call)
    assert (callback.body, callback.headers["x-qfaas-error"]) == (b"", "answer-too-large")
    wait_status(up, call, state="succeeded", attempts=1, lastStatus=200)


def test_a_call_is_retried_until_it_succeeds(up: Up, inbox: Inbox) -> None:
    call = submit(up, "job/status/429,429,200", inbox.url)
    wait_status(up, call, state="succeeded", attempts=3, callback="delivered")
    [callback] = inbox.of(call)
    assert attempts(up, call) == [1, 2, 3] and callback.body == b"attempt 3"
    assert (callback.headers["x-call-id"], callback.headers["x-function-status"]) == (call, "200")


def test_an_answer_that_breaks_off_is_no_success(up: Up) -> None:
    wait_status(up, submit(up, "job/short"), state="succeeded", attempts=2)


def test_the_annotations_choose_codes_and_waits(up: Up) -> None:
    unlisted, call = submit(up, "picky/status/500"), submit(up, "picky/status/418,418,418,200")
    wait_status(up, unlisted, state="dead", attempts=1)
    wait_status(up, call, state="succeeded")
    waits = [later["time"] - earlier["time"] for earlier, later in pairwise(runs(up, call))]
    assert all(wait >= least for wait, least in zip(waits, [0.199, 0.399, 0.799], strict=True))

    call = submit(up, "job/status/503,200", headers={"Answer-Retry-After": "1"})
    wait_status(up, call, state="succeeded")
    first, second = runs(up, call)
    assert second["time"] - first["time"] >= 0.999


def test_a_dead_letter_is_listed_inspected_replayed_and_deleted(up: Up, inbox: Inbox) -> None:
    headers = {"Authorization": "Bearer hush", "Cookie": "a=hush", "X-Api-Key": "hush", "X-Order": "7"}
    call = submit(up, "job/until/repaired?v=2", inbox.url + "?token=hush", data=b"hush", headers=headers)
    path = f"/system/async/calls/{call}"
    told = inbox.wait(call).headers
    assert (told["x-call-id"], told["x-function-status"]) == (call, "500")
    assert told["x-retry"] == told["x-retry-max"] == "2"
    status = wait_status(up, call, state="dead", attempts=3, lastStatus=500, callback="delivered")
    assert status in listed(up, state="dead", function="job") and status not in listed(up, function="picky")
    up.wait_output(f"async call {call} of job.openfaas-fn is a dead letter")

    shown = up.api("GET", path)
    request = shown.json()["request"]
    assert (request["path"], request["headers"]["x-order"]) == ("/until/repaired?v=2", ["7"])
    assert "hush" not in shown.text + ask(up, call).text + up.output and "request" not in status
    assert up.api("GET", f"{path}/body").content == b"hush"
    for method, suffix in [("GET", ""), ("GET", "/body"), ("POST", "/replay"), ("DELETE", "")]:
        assert up.session.request(method, up.url + path + suffix, timeout=DEADLINE).status_code == 401
    assert refusal(ask(up, call, "DELETE")) == (409, "call-finished")

    release(up, "repaired")
    assert up.api("POST", f"{path}/replay").status_code == 202
    wait_status(up, call, state="succeeded", attempts=1, callback="delivered")
    assert [found.headers["x-function-status"] for found in inbox.of(call)] == ["500", "200"]
    assert runs(up, call)[-1]["headers"]["authorization"] == "Bearer hush"
    assert refusal(up.api("POST", f"{path}/replay")) == (409, "not-dead")
    assert refusal(up.api("GET", f"{path}/body")) == (409, "call-finished")
    assert up.api("DELETE", path).status_code == 204
    assert refusal(ask(up, call)) == (404, "call-not-found")


def test_queued_retrying_and_running_calls_are_cancelled(up: Up, inbox: Inbox) -> None:
    retrying = submit(up, "patient/status/503", inbox.url)
    assert "nextAttemptAt" in wait_status(up, retrying, state="retrying", lastStatus=503)
    assert "com.openfaas.retry.attempts" in up.output
    running = submit(up, "single/hold/cancelled", inbox.url)
    wait_runs(up, 1, running)
    queued, after = submit(up, "single", inbox.url), submit(up, "single", inbox.url)
    assert [ask(up, call).json()["state"] for call in (queued, running)] == ["queued", "running"]
    assert refusal(up.api("DELETE", f"/system/async/calls/{queued}")) == (409, "call-not-finished")

    for call in (retrying, queued, running, running):
        answer = ask(up, call, "DELETE")
        assert (answer.status_code, answer.json()["state"]) == (202, "cancelled")
    eventually((up.folder / "cancelled.left").exists, "the function to see its caller leave")
    inbox.wait(after)
    assert runs(up, queued) == [] and inbox.of(retrying, queued, running) == []


def test_a_backlog_and_a_hanging_receiver_hold_up_nobody_else(up: Up, inbox: Inbox) -> None:
    with closing(Inbox()) as hanging:
        hanging.answering.clear()
        stuck = [submit(up, "single/hold/backlog") for _ in range(30)]
        unheard = [submit(up, "job", hanging.url) for _ in range(40)]
        wait_status(up, unheard[-1], state="succeeded", callback="pending")
        inbox.wait(submit(up, "job", inbox.url))
        eventually(lambda: backlog(up, "single") == (29, 1, 0), "the backlog to show")
        assert ask(up, unheard[0]).json()["callback"] == "pending"

        hanging.answering.set()
        release(up, "backlog")
        for call in stuck:
            wait_status(up, call, state="succeeded", attempts=1)
        for call in unheard:
            wait_status(up, call, callback="delivered")
        assert len(hanging.callbacks) == 40


def test_a_named_queue_limits_its_functions_together(up: Up) -> None:
    calls = [submit(up, f"{name}/hold/narrow") for name in ("first", "second") * 3]
    wait_runs(up, 2, *calls)
    wait_status(up, submit(up, "job"), state="succeeded")
    assert len(runs(up, *calls)) == 2
    release(up, "narrow")
    wait_runs(up, 6, *calls)


def test_a_callback_is_retried_until_it_is_taken_or_refused(up: Up, inbox: Inbox) -> None:
    inbox.status = 503
    call = submit(up, "job", inbox.url, data=b"kept")
    inbox.wait(call)
    inbox.status = 200
    wait_status(up, call, callback="delivered")
    assert (inbox.of(call)[-1].body, attempts(up, call)) == (b"kept", [1])

    inbox.status = 404
    call = submit(up, "job", inbox.url + "?token=hush")
    wait_status(up, call, state="succeeded", callback="failed")
    assert (
        len(inbox.of(call)) == 1 and f"callback of async call {call}" in up.output and "hush" not in up.output
    )


def test_the_calls_of_a_deleted_function_become_dead_letters(up: Up, inbox: Inbox) -> None:
    def metric(name: str, *labels: str) -> float | None:
        return series(up, name).get(labels)

    lane, began = ("doomed.openfaas-fn", "own"), time.monotonic()
    running = submit(up, "doomed/hold/doomed")
    wait_runs(up, 1, running)
    waiting = [submit(up, "doomed", inbox.url) for _ in range(3)]
    eventually(lambda: metric("queue_worker_pending_messages", *lane) == 3, "the depth to show")
    assert metric("queue_worker_function_invocation_inflight", *lane) == 1
    assert 0 < (metric("qfaas_async_oldest_seconds", *lane) or 0) <= time.monotonic() - began + 0.01

    assert up.delete("doomed").ok
    eventually(lambda: up.call("doomed").status_code == 404, "the function to go")
    assert post(up, "doomed").status_code == 404
    release(up, "doomed")
    wait_status(up, running, state="succeeded")
    for call in waiting:
        assert inbox.wait(call).headers["x-function-status"] == "404"
        wait_status(up, call, state="dead", attempts=2, lastError="function-not-found")
    eventually(lambda: metric("qfaas_async_dead_letters", *lane) == 3, "the dead letters to show")
    assert metric("queue_worker_messages_submitted_total", "own") == 4
    assert metric("queue_worker_messages_processed_total", "own") == 4
    assert metric("qfaas_async_attempts_total", "retried", "own") == 3

    for call in waiting:
        assert up.api("DELETE", f"/system/async/calls/{call}").ok
    eventually(lambda: metric("qfaas_async_dead_letters", *lane) is None, "its series to go")
