"""Clocks that disagree, and credentials that run out."""

import os
import signal
import time
from contextlib import closing

import pytest

from async_fixtures import attempts, job, release, submit, wait_runs
from doctor_rig import preloading
from faults.trial import PINNED, STEPS
from observe_fixtures import total
from split_rig import Wiretap
from test_up_certificates import public_certificate

LIFETIME = 6


def clock_lead(gateway):
    """In whole minutes."""
    stamp = gateway.call("back", "POST", params={"id": os.urandom(4).hex(), "nap": 0}).headers["X-Start-Time"]
    return round((int(stamp) / 1e9 - time.time()) / 60)


@pytest.mark.parametrize("shift", [60, -60])
def test_the_gateways_clock_is_a_minute_off_and_is_set_right(trial, site, tmp_path, shift):
    is_off = tmp_path / "clock-is-off"
    is_off.touch()
    clock = {**preloading("shifted_clock.c", tmp_path), "CLOCK_SHIFT": str(shift)}
    provider = site.provider(trial.stack(), QFAAS_KEEPALIVE="0s")
    gateway = site.gateway(
        provider.addresses["http"], QFAAS_KEEPALIVE="0s", CLOCK_SHIFT_AFTER=str(is_off), **clock, **PINNED
    )
    with trial.load(gateway):
        for _ in trial.rounds(lambda: clock_lead(gateway) == shift // 60, "a clock that is off"):
            is_off.unlink()
            trial.wait_serving()
            assert clock_lead(gateway) == 0
            is_off.touch()
            trial.wait_serving()
    assert trial.failures() == []
    assert {run.attempt for run in trial.runs()} == {None, 1}


@pytest.mark.parametrize("shift", [60, -60])
def test_the_providers_and_the_workers_clocks_are_a_minute_off(trial, site, tmp_path, shift):
    library = preloading("shifted_clock.c", tmp_path)
    along, against = ({**library, "CLOCK_SHIFT": str(seconds)} for seconds in (shift, -shift))
    provider = site.provider(trial.stack(front=along, middle=against), QFAAS_KEEPALIVE="0s", **along)
    gateway = site.gateway(provider.addresses["http"], QFAAS_KEEPALIVE="0s", **PINNED)
    with trial.load(gateway):
        trial.endure(lambda: total(gateway, "qfaas_zero_rtt_refusals_total"), "refused early data")
    assert trial.failures() == []


@pytest.mark.parametrize("keepalive", ["90s", "0s"])
def test_certificates_and_ticket_keys_are_renewed(trial, site, keepalive):
    provider = site.provider(
        trial.stack(), QFAAS_CERTIFICATE_LIFETIME=str(LIFETIME), QFAAS_KEEPALIVE=keepalive
    )
    gateway = site.gateway(provider.addresses["http"], QFAAS_KEEPALIVE=keepalive, **PINNED)
    seen = set()
    with trial.load(gateway):
        # By the fifth, the first has expired, and the ticket key that came with it is forgotten.
        for _ in trial.rounds(lambda: len(seen) >= 5, "renewals"):
            seen.add(public_certificate(gateway, provider.ca_file))
            time.sleep(0.2)
    assert trial.failures() == []
    assert len({run.handler for run in trial.runs()}) == len(STEPS)


@pytest.mark.parametrize("away", ["cut off", "frozen"])
def test_certificates_expire_while_the_provider_is_away(trial, site, away):
    """Cut off, it still renews the workers' certificates. Frozen, it renews none."""
    provider = site.provider(trial.stack(), QFAAS_CERTIFICATE_LIFETIME=str(LIFETIME))
    path = Wiretap(provider.addresses["http"])
    with closing(path), trial.load(site.gateway(path.address, **PINNED)):
        if away == "cut off":
            path.cut()
        else:
            provider.process.send_signal(signal.SIGSTOP)
        try:
            time.sleep(LIFETIME + 1)
            ends = len(trial.failures())
            trial.endure(lambda: len(trial.failures()) > ends + 3, "refused calls")
            answer = trial.gateways[0].call("back?id=late&nap=0", "POST")
            assert (answer.status_code, "expired" in answer.text) == (502, True)
            assert "late" not in {run.id for run in trial.runs()}
        finally:
            path.target = provider.addresses["http"]
            provider.process.send_signal(signal.SIGCONT)


def test_gateways_that_share_a_queue_are_a_minute_apart(trial, site, nats, tmp_path):
    provider, library = site.provider(trial.stack()), preloading("shifted_clock.c", tmp_path)
    gateways = [
        site.gateway(provider.addresses["http"], CLOCK_SHIFT=shift, **library, **nats.env, **PINNED)
        for shift in ("60", "0", "-60")
    ]
    assert [clock_lead(gateway) for gateway in gateways] == [1, 0, -1]
    with trial.load(*gateways):
        trial.endure(lambda: trial.count("accepted") > 30, "queued calls")
    assert trial.failures() == []
    assert {run.attempt for run in trial.runs()} == {None, 1}


def test_a_clock_that_is_set_back_holds_up_no_queued_call(launch, inbox, tmp_path):
    is_set_back = tmp_path / "set-back"
    clock = {"CLOCK_SHIFT": "-3600", "CLOCK_SHIFT_AFTER": str(is_set_back)}
    up = launch({"job": job()}, env={**preloading("shifted_clock.c", tmp_path), **clock, "max_inflight": "1"})
    running, waiting = (submit(up, "job/hold/gate", inbox.url) for _ in range(2))
    wait_runs(up, 1, running)
    is_set_back.touch()
    release(up, "gate")
    inbox.wait(waiting)
    assert attempts(up, running, waiting) == [1, 1]
