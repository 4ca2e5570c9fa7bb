"""`kill -9` of each kind of process, and a gateway that only stops."""

import os
import signal

import pytest

from faults.trial import PINNED, STEPS
from harness import eventually, processes_under
from observe_fixtures import total
from test_networks import own_network

__all__ = ["own_network"]

BROKEN = ("may-have-run", "cut", "connection-lost")


@pytest.mark.parametrize(
    ("victim", "replicas", "transport"), [("handler", 1, "quic"), ("pid", 2, "quic"), ("handler", 2, "tls")]
)
def test_workers_are_killed(trial, launch, victim, replicas, transport):
    up = launch(trial.stack(replicas), args=["--transport", transport])
    order = trial.random.sample(STEPS, len(STEPS))
    with trial.load(up):
        killed = []
        for number in trial.rounds(
            lambda: len(killed) >= len(STEPS) and trial.count(*BROKEN), "a broken call"
        ):
            step = order[number % len(STEPS)]
            killed.append(getattr(trial.next_run(step), victim))
            os.kill(killed[-1], signal.SIGKILL)
            trial.wait_serving()


# A process that starts again takes its old ports, which only a private network keeps free for it.
@pytest.mark.usefixtures("own_network")
def test_the_provider_is_killed(trial, site):
    provider = site.provider(trial.stack())
    address = provider.addresses["http"]

    def kill(provider):
        trial.next_run(trial.random.choice(STEPS))
        refused = trial.count("unreachable")
        provider.stop(signal.SIGKILL)
        workers = {pid for run in trial.runs() for pid in (run.pid, run.handler)}
        eventually(lambda: not workers & processes_under(site.folder).keys(), "its workers to end")
        eventually(lambda: trial.count("unreachable") > refused, "a call that surely did not run")

    with trial.load(site.gateway(address, **PINNED)):
        for _ in trial.rounds(lambda: trial.count(*BROKEN), "a broken call"):
            kill(provider)
            provider = site.provider(trial.stack(), QFAAS_LISTEN=address)
            trial.wait_serving()


@pytest.mark.usefixtures("own_network")
def test_one_of_two_gateways_is_killed(trial, site, either_queue):
    provider = site.provider(trial.stack())

    def start(number):
        ports = {"QFAAS_LISTEN": f"127.0.0.1:808{number}", "QFAAS_WORKER_LISTEN": f"127.0.0.1:844{number}"}
        queue = {"QFAAS_QUEUE_DIR": f"queue-{number}", "ack_wait": "3s", **either_queue}
        return site.gateway(provider.addresses["http"], **PINNED, **ports, **queue)

    trial.gateway_was_killed = True
    gateways = [start(0), start(1)]
    with trial.load(*gateways):
        for number in trial.rounds(lambda: trial.count(*BROKEN), "a broken call"):
            # The older one carries the calls between functions.
            victim, survivor = gateways[number % 2], gateways[1 - number % 2]
            assert total(victim, "gateway_function_invocation_total", function_name="back.openfaas-fn")
            trial.next_run(trial.random.choice(STEPS))
            victim.stop(signal.SIGKILL)
            trial.gateways = [survivor]
            trial.wait_serving()
            gateways[number % 2] = start(number % 2)
            trial.gateways = gateways.copy()
            trial.wait_serving()


def test_one_of_two_gateways_is_frozen(trial, site):
    provider = site.provider(trial.stack())
    older, younger = (
        site.gateway(provider.addresses["http"], **PINNED, QFAAS_QUEUE_DIR=f"queue-{number}")
        for number in (0, 1)
    )
    with trial.load(younger):
        older.process.send_signal(signal.SIGSTOP)
        try:
            trial.endure(trial.failures, "a failed call")
            trial.wait_serving()
            provider.wait_output(f"workers now call {younger.addresses['worker']}")
        finally:
            older.process.send_signal(signal.SIGCONT)


@pytest.mark.usefixtures("own_network")
def test_qfaas_up_is_killed(trial, launch):
    ports = {"QFAAS_LISTEN": "127.0.0.1:8080", "QFAAS_WORKER_LISTEN": "127.0.0.1:8444"}
    up = launch(trial.stack(), env=ports)
    trial.gateway_was_killed = True
    with trial.load(up):
        for _ in trial.rounds(lambda: trial.count("connection-lost"), "a broken call"):
            trial.next_run(trial.random.choice(STEPS))
            up.stop(signal.SIGKILL)
            up = launch(trial.stack(), env=ports)
            trial.wait_serving()
