"""Which queue a gateway uses, and what it says when it can't."""

from __future__ import annotations

import json
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from async_fixtures import ask, job, post, release, submit, wait_runs, wait_status
from harness import ROOT, Launcher, Up, eventually, need
from nats_server import JETSTREAM, NatsServer
from split_rig import Site, Wiretap, refusal

ECHO = {"echo": {"fprocess": "cat"}}


def as_openfaas(server: NatsServer) -> dict[str, str]:
    return {"faas_nats_address": "127.0.0.1", "faas_nats_port": str(server.port)}


def run_one(up: Up) -> str:
    call = submit(up, "echo")
    wait_status(up, call, state="succeeded")
    return call


def test_openfaass_variables_name_a_jetstream_server(site: Site, nats: NatsServer) -> None:
    provider = site.provider(ECHO).addresses["http"]
    call = run_one(site.gateway(provider, **as_openfaas(nats)))
    assert ask(site.gateway(provider, **nats.env), call).json()["state"] == "succeeded"
    assert ask(site.gateway(provider, "--nats-prefix=other", **nats.env), call).status_code == 404
    assert not (site.folder / "data/gateway").exists()


def test_a_server_without_jetstream(site: Site) -> None:
    """That is all that NATS Streaming is to a client which does not speak its protocol."""
    provider = site.provider(ECHO).addresses["http"]
    with closing(NatsServer(site.folder / "nats", "")) as old:
        assert "it has no JetStream" in refusal(site.gateway(provider, wait=False, **old.env))
        gateway = site.gateway(provider, **as_openfaas(old))
    assert "built-in queue" in gateway.output and "docs/queues.md#leaving-nats-streaming" in gateway.output
    assert "\n## Leaving NATS Streaming\n" in (ROOT / "docs/queues.md").read_text()
    call = run_one(gateway)
    gateway.stop()
    assert ask(site.gateway(provider), call).json()["state"] == "succeeded"


def test_nats_may_start_late_and_left_calls_are_named(launch: Launcher, nats: NatsServer) -> None:
    up = launch({"job": job()})
    left = [submit(up, "job/hold/left") for _ in range(3)]
    up.stop(signal.SIGKILL)
    nats.close()
    up = launch({"job": job()}, env=as_openfaas(nats))
    assert "3 async calls wait in" in up.output
    refused = post(up, "job")
    assert refused.status_code == 503 and nats.url in refused.text
    nats.start()
    eventually(lambda: post(up, "job").status_code == 202, "the queue to reach NATS")
    up.stop()
    release(up, "left")
    up = launch({"job": job()})
    for call in left:
        wait_status(up, call, state="succeeded")


def test_a_lone_gateway_has_a_folder_of_its_own(site: Site) -> None:
    provider = site.provider(ECHO).addresses["http"]
    run_one(site.gateway(provider))
    second = site.gateway(provider)
    assert "its own --queue-dir" in second.output
    assert post(second, "echo").status_code == 503 and second.call("echo").ok
    assert "is in use" in refusal(site.gateway(provider, "--queue-dir=data/gateway", wait=False))
    run_one(site.gateway(provider, "--queue-dir=elsewhere"))


def test_limits_and_retention_are_set_by_variables(launch: Launcher, either_queue: dict[str, str]) -> None:
    limits = {"MAX_CALLS": "1", "MAX_BYTES": "100Ki", "MAX_TOTAL_BYTES": "50Ki", "KEEP_FINISHED": "1s"}
    up = launch({"job": job()}, env=either_queue | {f"QFAAS_QUEUE_{name}": it for name, it in limits.items()})
    assert "--queue-max-bytes" in post(up, "job", data=bytes(200_000)).text
    assert "--queue-max-total-bytes" in post(up, "job", data=bytes(70_000)).text
    call = submit(up, "job/hold/one")
    assert "--queue-max-calls" in post(up, "job").text
    release(up, "one")
    eventually(lambda: ask(up, call).status_code == 404, "the call to be forgotten")


@pytest.mark.parametrize(
    ("accepted", "in_url", "flags"),
    [
        ('user: me, password: "s3c/ret"', "me:s3c%2Fret", ["--nats-user=me", "--nats-password-file=secret"]),
        ('token: "s3c/ret"', "s3c%2Fret", ["--nats-token-file=secret"]),
    ],
)
def test_logins(launch: Launcher, accepted: str, in_url: str, flags: list[str]) -> None:
    with closing(NatsServer(launch.folder / "nats", f"{JETSTREAM}\nauthorization {{ {accepted} }}")) as nats:
        wrong = launch(ECHO, files={"secret": "guess"}, args=flags, env=nats.env, wait=False)
        assert "refuses the login" in refusal(wrong)
        for args in [flags, [f"--nats-url=nats://{in_url}@127.0.0.1:{nats.port}"]]:
            up = launch(ECHO, files={"secret": "\ufeffs3c/ret\r\n"}, args=args, env=nats.env)
            run_one(up)
            assert up.stop() == 0 and "s3c/" not in up.output and "s3c%" not in up.output


def certify(folder: Path, name: str, *more: str) -> None:
    command = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}".split()
    files = ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
    subprocess.run([need("openssl"), *command, *files, *more], cwd=folder, check=True, capture_output=True)


def test_tls_is_checked_and_never_dropped(launch: Launcher, nats: NatsServer) -> None:
    folder = launch.folder
    certify(folder, "ca")
    certify(folder, "stranger")
    leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
    certify(folder, "leaf", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    tls = {"cert_file": "../leaf.pem", "key_file": "../leaf.key", "ca_file": "../ca.pem", "verify": True}
    own = ["--nats-cert=leaf.pem", "--nats-key=leaf.key"]
    with closing(NatsServer(folder / "secure", f"{JETSTREAM}\ntls: {json.dumps(tls)}")) as secure:
        for server, authority in [(secure, "stranger"), (nats, "ca")]:
            refused = launch(ECHO, args=[*own, f"--nats-ca={authority}.pem"], env=server.env, wait=False)
            assert "cannot use the NATS server" in refusal(refused)
        up = launch(ECHO, args=[*own, "--nats-ca=ca.pem"], env=secure.env)
        run_one(up)
        assert up.stop() == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--nats-url=http://me:s3cret@127.0.0.1", "write nats://HOST"),
        ("--faas-nats-address=127.0.0.1:1", "faas_nats_port"),
        ("--faas-nats-port=0", "--faas-nats-port"),
        ("--nats-prefix=a.>", "letters, digits"),
        ("--nats-replicas=7", "1..=5"),
        ("--nats-user=me", "--nats-password-file"),
        ("--nats-url={url} --nats-token-file=/dev/null", "is empty"),
        ("--nats-url={url} --nats-ca=stack.yml", "is not PEM"),
        ("--queue-keep-dead=0", "more than 0s"),
        ("--queue-max-bytes=lots", "16Mi"),
    ],
)
def test_a_bad_setting_stops_the_start(launch: Launcher, nats: NatsServer, flags: str, cause: str) -> None:
    output = refusal(launch(ECHO, args=flags.format(url=nats.url).split(), wait=False))
    assert cause in output and "s3cret" not in output


def test_stored_calls_keep_their_password_while_the_provider_is_away(site: Site) -> None:
    site.provider(ECHO).stop()
    with closing(Wiretap()) as nowhere:
        gateway = site.gateway(nowhere.address)
        assert gateway.api("GET", "/system/async/calls", auth=None).status_code == 401
        assert gateway.api("GET", "/system/async/calls").json()["calls"] == []


def test_a_providers_restart_costs_queued_calls_no_attempt(site: Site) -> None:
    functions = {"job": job({"retry.attempts": "1"}, max_inflight="2")}
    provider = site.provider(functions)
    with closing(Wiretap()) as path:
        path.target = provider.addresses["http"]
        gateway = site.gateway(path.address)
        calls = [submit(gateway, "job/hold/restart") for _ in range(20)]
        wait_runs(gateway, 2, *calls)
        provider.process.terminate()
        eventually(
            lambda: gateway.call("job", "POST").headers.get("X-Qfaas-Error") == "not-ready", "its stop"
        )
        release(gateway, "restart")
        provider.wait_exit()
        path.target = site.provider(functions).addresses["http"]
        for call in calls:
            wait_status(gateway, call, state="succeeded", attempts=1)
