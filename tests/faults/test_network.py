"""Faults of the network between gateway and workers."""

import random
from contextlib import closing

import pytest

from faults.bad_link import BadLink
from faults.trial import SEED
from harness import DEADLINE, eventually
from observe_fixtures import total
from test_link_metrics import WALL
from test_networks import own_network, run
from up_fixtures import private_session

__all__ = ["own_network"]
pytestmark = pytest.mark.usefixtures("own_network")


@pytest.fixture
def link(own_network):
    with closing(BadLink(random.Random(SEED))) as link:
        yield link
        print(link.counts)


@pytest.mark.parametrize("keepalive", ["90s", "0s"])
def test_datagrams_are_lost_reordered_and_copied(link, trial, launch, keepalive):
    up = launch(trial.stack(), args=["--keepalive", keepalive])
    with trial.load(up):
        link.rate = 0.05
        trial.endure(lambda: min(link.counts[fate] for fate in ("lost", "reordered", "copied")) > 200, "loss")
        trial.wait_serving()
        assert total(up, "qfaas_quic_packets_lost_total") > 0
    assert trial.failures() == []


@pytest.mark.parametrize("is_announced", [False, True])
def test_the_mtu_shrinks(link, trial, launch, is_announced):
    up = launch(trial.stack())
    with trial.load(up):
        eventually(lambda: link.counts["large"] > 500, "datagrams to grow")
        if is_announced:
            link.announce_mtu(1280)
        else:
            link.mtu = 1280
        passed = link.counts["passed"]
        trial.endure(lambda: link.counts["passed"] > passed + 2000, "QUIC on the smaller link")
        assert is_announced or link.counts["too large"] > 0
    assert trial.failures() == []


@pytest.mark.parametrize("verdict", ["drop", "reject"])
def test_udp_is_cut_off_and_restored(trial, launch, verdict):
    run("nft", WALL)
    up = launch(trial.stack(), args=["--threads", "1"])

    def links_on_tls():
        return total(up, "qfaas_links_on_fallback")

    with trial.load(up):
        for _ in trial.rounds(lambda: any(end.text == "tls" for end in trial.ends()), "a call over TLS"):
            trial.next_run("back")
            run("nft", f"add rule inet wall in meta l4proto udp {verdict}")
            trial.wait_serving()
            assert links_on_tls() > 0
            run("nft", "flush chain inet wall in")
            eventually(lambda: links_on_tls() == 0, "every link to use QUIC again", pause=0.1)


def test_an_upload_outlives_a_short_cut(launch):
    """Its link moves to TLS, where the resend is refused. So the rest must follow on the first connection."""
    run("nft", WALL)
    counter = {"fprocess": "sh -c 'echo run >> runs; wc -c'", "environment": {"mode": "streaming"}}
    up = launch({"count": counter})

    def upload():
        yield b"before"
        eventually((up.folder / "runs").exists, "the call to arrive")
        run("nft", "add rule inet wall in meta l4proto udp drop")
        eventually(lambda: total(up, "qfaas_links_on_fallback"), "the move to TLS")
        run("nft", "flush chain inet wall in")
        yield b"after"

    with private_session() as session:
        answer = session.post(f"{up.url}/function/count", data=upload(), timeout=DEADLINE)
    assert (answer.text.strip(), (up.folder / "runs").read_text()) == ("11", "run\n")
