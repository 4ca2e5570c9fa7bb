"""Rate limits, and what keeps one function's trouble from the others."""

from __future__ import annotations

import resource
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness import Launcher, eventually
from http3_peer import Http3Peer
from split_rig import Site
from stock_provider import StockProvider
from tcp_peers import Http2Peer
from traffic_rig import MAX_WAITING, THREADS, Call, held, metric, nap, nap_spec, ran, releasing, waiting

REFUSED = "qfaas_calls_refused_total"
LIMIT, PERIOD, BURST = (f"com.qfaas.rate-{word}" for word in ("limit", "period", "burst"))
FIVE_AN_HOUR = {LIMIT: "5", PERIOD: "1h"}


def test_threads_share_one_bucket_and_other_functions_have_their_own(launch: Launcher) -> None:
    up = launch({"f": nap(FIVE_AN_HOUR), "g": nap(FIVE_AN_HOUR)}, env=THREADS)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda number: Call(up, f"f/run/{number}").outcome(), range(40)))
    assert Counter(answer.error for answer in answers) == {(200, None): 5, (429, "rate-limited"): 35}
    assert (len(ran(up)), metric(up, REFUSED, "f", "rate-limit")) == (5, 35)
    refused = up.call("f")
    assert 600 < int(refused.headers["Retry-After"]) <= 720 and LIMIT in refused.text
    assert up.call("g").status_code == 200
    step = up.session.post(f"{up.url}/chain/g,f")
    assert (step.status_code, step.headers["X-Qfaas-Failed-Step"]) == (429, "2")


def test_tokens_come_back_and_an_update_changes_the_rate(launch: Launcher) -> None:
    up = launch()
    up.deploy("f", **nap_spec({LIMIT: "1", PERIOD: "24h"})).raise_for_status()
    assert [up.call("f").status_code for _ in range(2)] == [200, 429]
    up.update("f", **nap_spec({LIMIT: "1", PERIOD: "24h"}, VERSION="2")).raise_for_status()
    assert up.call("f").status_code == 429
    up.update("f", **nap_spec({LIMIT: "5", BURST: "1"})).raise_for_status()
    assert up.call("f").status_code == 200
    eventually(lambda: up.call("f").status_code == 200, "the next token")


def test_callers_that_are_not_allowed_take_no_token(launch: Launcher) -> None:
    private = {**nap(FIVE_AN_HOUR), "annotations": {"com.qfaas.callers": "g"}}
    up = launch({"f": private})
    assert {up.call("f").status_code for _ in range(10)} == {403}


def test_a_wrong_label_is_refused_at_deploy(launch: Launcher) -> None:
    up = launch()
    for label, value in [(LIMIT, "10/s"), (PERIOD, "1m"), (BURST, "0"), (MAX_WAITING, "many")]:
        refused = up.deploy("f", **nap_spec({label: value}))
        assert (refused.status_code, label in refused.text) == (400, True)
    assert up.functions() == {}


def test_the_limits_hold_in_front_of_a_stock_provider(site: Site) -> None:
    with closing(StockProvider()) as provider:
        limited = provider.add("limited", labels=FIVE_AN_HOUR)
        cold = [provider.add(name, starting=True, labels={MAX_WAITING: "2"}) for name in ("f", "g")]
        gateway = site.gateway(provider.address, basic_auth="true", secret_mount_path="secrets")
        assert [Call(gateway, "limited").outcome().status for _ in range(7)] == [200] * 5 + [429] * 2
        assert limited.runs == 5
        calls = [waiting(gateway, name, "") for name in "ffg"]
        assert Call(gateway, "f").outcome().error == (503, "not-ready")
        for function in cold:
            function.starting = False
        assert [call.outcome().status for call in calls] == [200] * 3


@pytest.mark.parametrize(("protocol", "uploads"), [(Http2Peer, 3), (Http3Peer, 14)])
def test_uploads_that_wait_stall_no_other_on_their_connection(
    launch: Launcher, protocol, uploads: int
) -> None:
    """They are more than the connection's window would be by its library's default."""
    up = launch({"full": nap(max_inflight="1"), "other": nap()})
    body = bytes(950_000)
    length = [("content-length", str(len(body)))]
    with closing(protocol(up.addresses["https"], up.ca_file)) as peer:
        with releasing(up):
            first = held(up, "full", "first")
            streams = [peer.start("POST", "/function/full/run/late", length, False) for _ in range(uploads)]
            for stream in streams:
                peer.send(stream, body, end=True)
            peer.run_until(lambda: metric(up, "qfaas_calls_waiting", "full") == uploads)
            if protocol is Http3Peer:
                peer.run_until(lambda: all(peer.quic._streams[it].sender.is_finished for it in streams))
            assert peer.request("POST", "/function/other/run/other", length, body).status == 200
            assert ran(up) == ["first", "other"]
        assert [peer.finish(stream).status for stream in streams] == [200] * uploads
    assert first.outcome().status == 200


def test_a_function_that_hangs_leaves_descriptors_for_the_others(launch: Launcher) -> None:
    up = launch({"hangs": nap(), "other": nap()}, env=THREADS)
    resource.prlimit(up.process.pid, resource.RLIMIT_NOFILE, (300, 300))
    with releasing(up):
        calls = [Call(up, f"hangs/hold/{number}") for number in range(150)]
        eventually(lambda: len(ran(up)) + metric(up, REFUSED, "hangs", "too-many-calls") == 150, "every call")
        assert 90 <= len(ran(up)) <= 103
        for _ in range(300):
            assert Call(up, "hangs/hold/more").outcome().error == (429, "too-many-calls")
        assert Call(up, "other").outcome().status == 200
    assert {call.outcome().status for call in calls} == {200, 429}
    assert Call(up, "hangs").outcome().status == 200
