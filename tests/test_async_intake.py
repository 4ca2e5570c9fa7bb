"""What `/async-function/` accepts and refuses, and from whom."""

from __future__ import annotations

import hashlib
import secrets
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from api_fixtures import refusal
from async_fixtures import QUICK, Inbox, ask, job, listed, post, release, runs, submit, wait_runs, wait_status
from chain_fixtures import step
from harness import Launcher, Up, eventually
from http3_peer import Http3Peer
from otlp_collector import Collector
from split_rig import LOGIN, Site, connect, read_until
from stock_provider import StockProvider
from tcp_peers import Http1Peer, Http2Peer
from up_fixtures import private_session

MIB = 1 << 20


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    private = {**job(), "annotations": {"com.qfaas.callers": "front"}}
    functions = {"job": job(), "unused": job(), "private": private, "front": step(), "other": step()}
    return launch_shared(functions, env={**QUICK, "QFAAS_MAX_CHAIN_DEPTH": "3"})


@pytest.mark.parametrize("protocol", [Http1Peer, Http2Peer, Http3Peer])
def test_the_function_sees_what_a_synchronous_call_shows_it(up: Up, protocol: type) -> None:
    mark = secrets.token_hex()
    headers = [("x-mark", mark), ("authorization", "Bearer é"), ("x-qfaas-attempt", "7")]
    with closing(protocol(up.addresses["https"], up.ca_file)) as peer:
        answer = peer.request("POST", "/async-function/job/orders/7%2F8?v=2", headers, b"\0\xff")
    [call] = answer.values("x-qfaas-async-id")
    assert (answer.status, answer.body, answer.values("x-call-id")) == (202, b"", [call])
    assert answer.values("location") == [f"/async-function/{call}"] and answer.values("x-served-by")
    status = wait_status(up, call, state="succeeded")
    assert (status["function"], status["bodyBytes"], status["lastStatus"]) == ("job.openfaas-fn", 2, 200)

    [run] = runs(up, call)
    assert (run["method"], run["target"]) == ("POST", "/orders/7%2F8?v=2")
    assert run["sha256"] == hashlib.sha256(b"\0\xff").hexdigest()
    seen = run["headers"]
    assert (seen["x-mark"], seen["authorization"].encode("latin-1").decode()) == (mark, "Bearer é")
    assert (seen["x-call-id"], seen["x-qfaas-attempt"], seen["x-forwarded-for"]) == (call, "1", "127.0.0.1")
    assert [seen["x-start-time"]] == answer.values("x-start-time")


def test_what_cannot_run_is_refused_before_it_is_stored(up: Up) -> None:
    assert refusal(post(up, "missing")) == (404, "function-not-found")
    assert refusal(post(up, "private")) == (403, "caller-not-allowed")
    assert refusal(post(up, "unused", headers={"X-Callback-Url": "::"})) == (400, "bad-callback-url")
    assert refusal(post(up, "unused", headers={"X-Large": "a" * 65_000})) == (431, "headers-too-large")
    for method in ("GET", "PUT", "DELETE"):
        assert refusal(ask(up, "unused", method)) == (405, "bad-request")

    start = b"POST /async-function/unused HTTP/1.1\r\nHost: a\r\n"
    # It is not asked for the body.
    with connect(
        up, start + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % (16 * MIB + 1)
    ) as caller:
        assert read_until(caller, b"QFAAS_ASYNC_MAX_BODY").startswith(b"HTTP/1.1 413")
    assert refusal(post(up, "unused", data=(bytes(MIB) for _ in range(17)))) == (413, "body-too-large")
    with connect(up, start + b"Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\nbroken\r\n") as caller:
        assert read_until(caller, b"not queued").startswith(b"HTTP/1.1 400")
    assert listed(up, function="unused") == listed(up, function="missing") == []


def test_large_uploads_get_past_each_other_and_past_stalled_ones(up: Up) -> None:
    def upload(_: int) -> str:
        with private_session() as session:
            response = session.post(f"{up.url}/async-function/job/zeros/0", data=bytes(12 * MIB))
        assert response.status_code == 202, response.text
        return response.headers["X-Qfaas-Async-Id"]

    stalled = b"POST /async-function/unused HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\nfew" % (16 * MIB)
    with ExitStack() as callers, ThreadPoolExecutor(8) as pool:
        for _ in range(50):
            callers.enter_context(connect(up, stalled))
        for call in pool.map(upload, range(8)):
            wait_status(up, call, state="succeeded", bodyBytes=12 * MIB)


def test_a_chosen_call_id_gives_no_right_to_another_call(up: Up) -> None:
    first = submit(up, "job/hold/ids")
    second, third = (
        submit(up, "job/hold/ids", headers={"X-Call-Id": chosen}) for chosen in (first, "order-7")
    )
    wait_runs(up, 3, first, second, third)
    assert [ask(up, call).json()["callId"] for call in (first, second, third)] == [first, first, "order-7"]
    assert {call["id"] for call in listed(up, callId=first, limit=1)} == {first, second}
    for guess in ("order-7", str(uuid.uuid4())):
        assert refusal(ask(up, guess)) == refusal(ask(up, guess, "DELETE")) == (404, "call-not-found")

    assert ask(up, second, "DELETE").status_code == 202
    release(up, "ids")
    for call in (first, third):
        wait_status(up, call, state="succeeded")


def test_a_worker_queues_as_itself_and_without_its_deadline(up: Up) -> None:
    headers = {"X-Call-Id": "shared", "Send-X-Qfaas-Deadline": "50000", "Send-X-Qfaas-Caller": "forged"}
    answer = up.call("front/relay/async-function/private", "POST", headers=headers)
    call = answer.headers["Inner-X-Qfaas-Async-Id"]
    wait_status(up, call, state="succeeded", callId="shared")
    seen = runs(up, call)[0]["headers"]
    assert seen["x-qfaas-caller"] == seen["x-qfaas-chain"] == "front.openfaas-fn"
    assert int(seen["x-qfaas-deadline"]) > 100_000

    stranger = up.call("other/relay/async-function/private", "POST")
    assert stranger.headers["Inner-X-Qfaas-Error"] == "caller-not-allowed"


def test_a_loop_through_the_queue_ends(up: Up) -> None:
    submit(up, "other" + "/relay/async-function/other" * 10)
    [last] = eventually(lambda: listed(up, function="other", state="dead"), "the loop to end")
    assert last["lastStatus"] == 508 and len(listed(up, function="other")) == 4


def test_the_trace_continues_through_the_queue(launch: Launcher, inbox: Inbox) -> None:
    with closing(Collector()) as collector:
        endpoint = f"http://127.0.0.1:{collector.serve_http()}"
        up = launch(
            {"job": job()}, env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_BSP_SCHEDULE_DELAY": "30"}
        )
        trace = secrets.token_hex(16)
        call = submit(up, "job", inbox.url, headers={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
        assert trace in inbox.wait(call).headers["traceparent"]
        assert trace in runs(up, call)[0]["headers"]["traceparent"]
        names = ["POST /async-function/job.openfaas-fn", "run async job.openfaas-fn", "call job.openfaas-fn"]
        spans = {}

        def arrived() -> bool:
            spans.update({span.message.name: span.message for span in collector.trace(trace)})
            return spans.keys() >= set(names)

        eventually(arrived, "the spans")
        assert [spans[name].parent_span_id for name in names[1:]] == [spans[n].span_id for n in names[:2]]
        up.stop()


def test_nothing_for_a_confidential_function_is_stored(launch: Launcher) -> None:
    up = launch({"vault": {**job(), "labels": {"com.qfaas.confidential": "true"}}, "job": job()})
    assert refusal(post(up, "vault", data=b"for the guest alone")) == (403, "confidential")
    submit(up, "job/hold/stored", data=b"known to be stored")
    stored = b"".join(file.read_bytes() for file in up.data_dir.rglob("*") if file.is_file())
    assert b"known to be stored" in stored and b"for the guest alone" not in stored
    release(up, "stored")


def test_the_tcp_transport_shows_the_attempt_too(launch: Launcher) -> None:
    up = launch({"job": job()}, env={**QUICK, "QFAAS_TRANSPORT": "tcp"})
    wait_status(up, submit(up, "job/status/503,200"), state="succeeded", attempts=2)


def test_in_front_of_a_stock_provider(site: Site, inbox: Inbox) -> None:
    with closing(StockProvider()) as provider:
        gateway = site.gateway(provider.address, secret_mount_path="secrets", **QUICK)
        assert refusal(post(gateway, "late")) == (404, "function-not-found")
        function = provider.add("late", replicas=0, annotations={"com.openfaas.retry.attempts": "2"})
        assert inbox.wait(submit(gateway, "late/echo", inbox.url, data=b"woken")).body == b"woken"

        call = submit(gateway, "late/busy")
        wait_status(gateway, call, state="dead", attempts=2, lastStatus=503)
        assert function.runs == 3
        shown = gateway.session.get(f"{gateway.url}/system/async/calls/{call}", auth=LOGIN)
        assert shown.json()["request"]["path"] == "/busy"


def test_in_front_of_a_qfaas_provider(site: Site) -> None:
    provider = site.provider({"job": job({"retry.codes": "418"})})
    gateway = site.gateway(provider.addresses["http"], **QUICK)
    wait_status(gateway, submit(gateway, "job/status/418,200"), state="succeeded", attempts=2)
