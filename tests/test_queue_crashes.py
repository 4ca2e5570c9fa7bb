"""202 means stored: kill -9 in the thick of the work, and several gateways on one JetStream."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import requests

from async_fixtures import (
    QUICK,
    Inbox,
    ask,
    attempts,
    backlog,
    job,
    listed,
    release,
    runs,
    submit,
    wait_runs,
    wait_status,
)
from harness import DEADLINE, Launcher, Up, eventually
from nats_server import NatsServer
from split_rig import Site

CALLS = 1000
SENDERS = 8
AT_ONCE = 16


def two_gateways(site: Site, nats: NatsServer, **env: str) -> tuple[Up, Up]:
    provider = site.provider({"job": job()}).addresses["http"]
    first, second = (site.gateway(provider, **QUICK, **nats.env, **env) for _ in range(2))
    return first, second


def attempts_by_call(up: Up, calls: Sequence[str]) -> dict[str, list[int]]:
    found = defaultdict(list)
    for run in runs(up, *calls):
        found[run["headers"]["x-qfaas-async-id"]].append(int(run["headers"]["x-qfaas-attempt"]))
    return found


def test_a_thousand_accepted_calls_complete_across_a_kill(
    launch: Launcher, either_queue: dict[str, str], inbox: Inbox
) -> None:
    """The kill meets calls that are being stored, run and reported, with no gate to tidy the moment."""
    env = {**either_queue, **QUICK, "ack_wait": "5s", "max_inflight": str(AT_ONCE)}
    up = launch({"job": job()}, env=env)
    accepted: dict[str, bytes] = {}
    enough = threading.Event()

    def send(sender: int) -> None:
        with requests.Session() as session, contextlib.suppress(requests.ConnectionError):
            session.trust_env = False
            for number in range(CALLS):
                body, headers = b"%d/%d" % (sender, number), {"X-Callback-Url": inbox.url}
                answer = session.post(f"{up.url}/async-function/job", body, headers=headers, timeout=DEADLINE)
                assert answer.status_code == 202, answer.text
                accepted[answer.headers["X-Qfaas-Async-Id"]] = body
                if len(accepted) >= CALLS:
                    enough.set()

    with ThreadPoolExecutor(SENDERS) as pool:
        senders = pool.map(send, range(SENDERS))
        enough.wait(2 * DEADLINE)
        up.stop(signal.SIGKILL)
        list(senders)
    assert len(accepted) >= CALLS

    def answers() -> dict[str, bytes]:
        return {found.headers["x-qfaas-async-id"]: found.body for found in list(inbox.callbacks)}

    up = launch({"job": job()}, env=env)
    eventually(lambda: accepted.keys() <= answers().keys(), "every callback", 2 * DEADLINE)
    assert accepted.items() <= answers().items()
    repeated = [numbers for numbers in attempts_by_call(up, list(accepted)).values() if numbers != [1]]
    assert len(repeated) <= AT_ONCE and all(numbers in ([2], [1, 2]) for numbers in repeated), repeated
    # Not by the counts: on NATS those include what the kill left half written, until that is swept up.
    unfinished = ("queued", "running", "retrying")
    eventually(lambda: not any(listed(up, state=state) for state in unfinished), "an empty queue")


def test_two_gateways_share_the_calls_and_run_each_once(site: Site, nats: NatsServer, inbox: Inbox) -> None:
    first, second = two_gateways(site, nats, max_inflight="3")
    calls = [submit(first, "job/hold/shared", inbox.url) for _ in range(60)]
    # Neither has room for six.
    wait_runs(first, 6, *calls)
    eventually(lambda: backlog(first, "job") == backlog(second, "job") == (54, 6, 0), "one view of the queue")
    release(first, "shared")
    for call in calls:
        wait_status(second, call, state="succeeded", callback="delivered")
    assert attempts_by_call(first, calls) == {call: [1] for call in calls} and len(inbox.callbacks) == 60

    body = os.urandom(16 << 20)
    assert inbox.wait(submit(second, "job", inbox.url, data=body)).body == body


def test_a_gateway_takes_over_from_one_that_was_killed(site: Site, nats: NatsServer) -> None:
    first, second = two_gateways(site, nats, max_inflight="2", ack_wait="4s")
    calls = [submit(first, "job/hold/over") for _ in range(10)]
    wait_runs(first, 4, *calls)
    first.stop(signal.SIGKILL)
    release(second, "over")
    for call in calls:
        wait_status(second, call, state="succeeded")
    assert sorted(attempts_by_call(second, calls).values()) == [[1]] * 8 + [[1, 2]] * 2


def test_either_gateway_cancels_the_calls_of_both(site: Site, nats: NatsServer) -> None:
    first, second = two_gateways(site, nats, max_inflight="1")
    calls = [submit(first, f"job/hold/{gate}") for gate in "ab"]
    wait_runs(first, 2, *calls)
    assert [ask(second, call, "DELETE").status_code for call in calls] == [202, 202]
    eventually(lambda: all((site.folder / f"{gate}.left").exists() for gate in "ab"), "both calls to end")


def test_calls_outlive_a_kill_of_nats(launch: Launcher, nats: NatsServer) -> None:
    up = launch({"job": job()}, env={**nats.env, "max_inflight": "2"})
    calls = [submit(up, "job/hold/away") for _ in range(10)]
    wait_runs(up, 2, *calls)
    nats.close()
    refused = up.session.post(f"{up.url}/async-function/job", timeout=DEADLINE)
    assert (refused.status_code, refused.headers["X-Qfaas-Error"]) == (503, "queue-unavailable")
    assert up.call("job", "POST", data=b"synchronous").content == b"synchronous"
    release(up, "away")
    up.wait_output("cannot record the result")
    nats.start()
    up.wait_output("again")
    for call in calls:
        wait_status(up, call, state="succeeded")
    assert attempts(up, *calls) == [1] * 10


def test_a_stop_does_not_wait_for_ever_for_nats(launch: Launcher, nats: NatsServer) -> None:
    env = {**nats.env, "ack_wait": "1s"}
    up = launch({"job": job()}, env=env)
    call = submit(up, "job/hold/gone")
    wait_runs(up, 1, call)
    nats.close()
    release(up, "gone")
    assert up.stop() == 0 and "is left to the queue" in up.output
    nats.start()
    wait_status(launch({"job": job()}, env=env), call, state="succeeded", attempts=2)
