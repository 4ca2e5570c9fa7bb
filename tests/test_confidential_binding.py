"""The gateway's side of a confidential function: attesting, renewing, and following the policy."""

from __future__ import annotations

import datetime
import hashlib
import os
import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from guest_rig import MEASUREMENT, attest, simulated, write_policy
from harness import DEADLINE, Launcher, Up, eventually, mirror, need, python_command
from split_rig import Site, Wiretap, refusal, series
from up_fixtures import private_session, problem, steady_calls
from watchdog_rig import sh

OTHER = "33" * 48
SHOWN = f"simulated; measurement={MEASUREMENT}"
DAY = datetime.timedelta(days=1)


def sealed_mirror() -> dict[str, Any]:
    return simulated(mirror()["fprocess"], mode="http", QFAAS_FUNCTION_USER=str(os.geteuid()))


def attestations(up: Up, name: str, outcome: str = "simulated") -> float:
    return series(up, "qfaas_attestations_total")[f"{name}.openfaas-fn", outcome]


def wait_refused(up: Up, name: str) -> str:
    def answer() -> list[requests.Response]:
        return [it for it in [up.call(name)] if it.status_code == 503]

    [response] = eventually(answer, f"{name} to be refused")
    assert response.headers["X-Qfaas-Error"] == "attestation-failed"
    assert "X-Qfaas-Attestation" not in response.headers
    return response.text


def handler(up: Up) -> int:
    [pid] = [pid for pid, command in up.processes().items() if "qfaas-handler" in command]
    return pid


@pytest.mark.parametrize(("transport", "via"), [("quic", "quic-0rtt"), ("tls", "tls")])
def test_one_report_serves_every_connection_of_every_thread(
    launch: Launcher, transport: str, via: str
) -> None:
    settings = {"QFAAS_TRANSPORT": transport, "QFAAS_KEEPALIVE": "0s", "QFAAS_THREADS": "4"}
    keys = launch.folder / "keys.log"
    flags = write_policy(launch.folder, "vault")
    up = launch({"vault": simulated("cat")}, args=flags, env={**settings, "SSLKEYLOGFILE": str(keys)})

    def call(number: int) -> tuple[str, str, str]:
        with private_session() as session:
            answer = session.post(f"{up.url}/function/vault", data=str(number), timeout=DEADLINE)
        return answer.text, answer.headers["X-Qfaas-Transport"], answer.headers["X-Qfaas-Attestation"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(40))) == [(str(number), via, SHOWN) for number in range(40)]
    assert attestations(up, "vault") == 1 and not keys.exists()
    assert series(up, "qfaas_attested_workers")["simulated", "vault.openfaas-fn"] == 1
    status = up.functions()["vault"]["attestation"]
    assert (status["simulated"], status["measurement"]) == (True, MEASUREMENT)
    assert status["verifiedAt"] < status["expiresAt"]
    assert "simulated attestation, which protects nothing" in up.output

    assert up.delete("vault").ok
    eventually(lambda: not series(up, "qfaas_attestations_total"), "its series to go")


def test_no_other_function_can_claim_to_be_attested(launch: Launcher) -> None:
    server = r"""
        import os, socket
        listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
        while True:
            with listener.accept()[0] as connection:
                if connection.recv(65536):
                    connection.sendall(b"HTTP/1.0 200 OK\r\nX-Qfaas-Attestation: sev-snp\r\n\r\n")
    """
    poser = {**mirror(), "fprocess": python_command("server.py")}
    answer = launch({"poser": poser}, files={"server.py": server}).call("poser")
    assert answer.status_code == 200 and "X-Qfaas-Attestation" not in answer.headers


@pytest.mark.parametrize("transport", ["quic", "tls"])
def test_renewals_fail_no_call_and_carry_a_stream_past_its_first_record(
    launch: Launcher, transport: str
) -> None:
    flags = [*write_policy(launch.folder, "vault"), "--attestation-lifetime", "4s", "--transport", transport]
    up = launch({"vault": sealed_mirror()}, args=flags)
    with ThreadPoolExecutor(1) as pool, private_session() as session:
        held = pool.submit(session.get, f"{up.url}/function/vault/hold/long", timeout=DEADLINE)
        eventually(lambda: list(up.folder.glob("long.*.arrived")), "the long call to arrive")
        before = attestations(up, "vault")
        with steady_calls(up, "vault", callers=1):
            eventually(lambda: attestations(up, "vault") >= before + 4, "more than a lifetime of renewals")
        (up.folder / "long.go").touch()
        assert held.result().status_code == 200


def test_a_worker_that_gives_no_new_report_gets_no_call_until_it_does(launch: Launcher) -> None:
    flags = [*write_policy(launch.folder, "vault"), "--attestation-lifetime", "2s"]
    up = launch({"vault": simulated("echo served")}, args=flags)
    frozen = handler(up)
    os.kill(frozen, signal.SIGSTOP)
    try:
        up.wait_output("its attestation has expired")
        assert "expired" in wait_refused(up, "vault") and "expired" in problem(up, "vault")
        assert series(up, "qfaas_attested_workers")["simulated", "vault.openfaas-fn"] == 0
    finally:
        os.kill(frozen, signal.SIGCONT)
    eventually(lambda: up.call("vault").text == "served\n", "it to be attested again")
    assert handler(up) == frozen


@pytest.mark.parametrize("transport", ["quic", "tls"])
def test_an_edit_to_the_policy_applies_at_once_to_the_functions_that_it_concerns(
    launch: Launcher, transport: str
) -> None:
    flags = [*write_policy(launch.folder, "vault", "other"), "--transport", transport]
    up = launch({"vault": sealed_mirror(), "other": simulated("cat")}, args=flags)
    policy = Path(flags[1])
    sound, listed = policy.read_text(), f'"{MEASUREMENT}"'
    with private_session() as session:
        stream = session.get(f"{up.url}/function/vault/drip/stream", stream=True, timeout=DEADLINE)
        chunks = stream.iter_content(None)
        assert next(chunks) == b"first\n"

        with steady_calls(up, "vault", callers=1):
            policy.write_text(sound.replace(listed, f'{listed}, "{OTHER}"', 1))
            eventually(lambda: attestations(up, "vault") == 2, "a report under the wider policy")
        assert not (up.folder / "stream.left").exists()

        policy.write_text(sound.replace(listed, f'"{OTHER}"', 1))
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            next(chunks)
    cause = wait_refused(up, "vault")
    assert "measurement" in cause and OTHER not in cause and OTHER in problem(up, "vault")
    assert up.call("other").ok and attestations(up, "other") == 1

    policy.write_text(sound)
    eventually(lambda: up.call("vault").ok, "the worker to be accepted again")


def test_a_broken_policy_is_reported_and_changes_nothing(launch: Launcher) -> None:
    flags = write_policy(launch.folder, "vault", "wrong")
    up = launch(
        {"vault": simulated("cat"), "wrong": simulated("cat", QFAAS_SIMULATED_MEASUREMENT=OTHER)}, args=flags
    )
    policy = Path(flags[1])
    sound = policy.read_text()
    for damage in (lambda: policy.write_text(sound.replace("measurements", "measurement")), policy.unlink):
        damage()
        eventually(lambda: series(up, "qfaas_attestation_policy_valid") == {(): 0}, "the gauge to fall")
        assert up.call("vault").ok and wait_refused(up, "wrong")
        assert "cannot use --attestation-policy" in refusal(launch(args=flags, wait=False))
        policy.write_text(sound)
        eventually(lambda: series(up, "qfaas_attestation_policy_valid") == {(): 1}, "the gauge to rise")
    assert len(re.findall(r"policy is broken.*policy\.toml", up.output)) == 2
    assert attestations(up, "vault") == 1


def test_a_revocation_list_applies_without_a_restart(launch: Launcher) -> None:
    flags = write_policy(launch.folder, "vault")
    with open(flags[1], "a") as policy:
        policy.write('[endorsements]\nfolder = "endorsements"\n')
    (launch.folder / "endorsements").mkdir()
    up = launch({"vault": simulated("cat")}, args=flags)
    assert up.call("vault").ok

    phrase = b"qfaas simulated, proves nothing: turin ARK"
    root = ec.derive_private_key(int.from_bytes(hashlib.sha384(phrase).digest(), "big"), ec.SECP384R1())
    now = datetime.datetime.now(datetime.timezone.utc)
    issuer = x509.RevokedCertificateBuilder().serial_number(2).revocation_date(now - DAY).build()
    name = x509.Name.from_rfc4514_string("CN=ARK")
    revoked = x509.CertificateRevocationListBuilder(name, now - DAY, now + DAY, revoked_certificates=[issuer])
    signed = revoked.sign(root, hashes.SHA384()).public_bytes(serialization.Encoding.DER)
    (up.folder / "endorsements/list.crl").write_bytes(signed)
    assert "revocation" in wait_refused(up, "vault")


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("none", "--attestation-policy"),
        ("others", "no rules for vault"),
        ("genuine", "root"),
        ("tcp", "plain text"),
    ],
)
def test_without_leave_from_a_policy_no_call_is_served(launch: Launcher, case: str, cause: str) -> None:
    flags = write_policy(launch.folder, "other" if case == "others" else "vault")
    if case == "genuine":
        Path(flags[1]).write_text(Path(flags[1]).read_text().replace("simulated = true", ""))
    flags = {"none": [], "tcp": [*flags, "--transport", "tcp"]}.get(case, flags)
    up = launch({"vault": simulated("touch ran", QFAAS_FUNCTION_USER=str(os.geteuid()))}, args=flags)
    answer = up.call("vault")
    assert answer.status_code == 503 and cause in answer.text and cause in problem(up, "vault")
    assert not (up.folder / "ran").exists()


def test_a_function_with_rules_but_no_label_is_pointed_out(launch: Launcher) -> None:
    stack = {"plain": {"fprocess": "cat"}, "unlisted": {"fprocess": "cat"}, "vault": simulated("cat")}
    up = launch(stack, args=write_policy(launch.folder, "plain", "vault", "absent"))
    up.wait_output("served without attestation")
    assert re.findall(r"function (\S+) is served without attestation", up.output) == ["plain.openfaas-fn"]


def test_an_unconfined_worker_is_refused_with_its_own_reason(launch: Launcher) -> None:
    up = launch({"vault": sealed_mirror()}, args=write_policy(launch.folder, "vault", allow=()))
    assert "confined" in wait_refused(up, "vault")
    [gap] = eventually(lambda: re.findall(r"policy allows that: (.{20})", up.output), "the handler's warning")
    assert gap in problem(up, "vault")


def chain() -> dict[str, Any]:
    """`vault` answers with what `whom` says of its caller."""
    relay = simulated(sh(f"{need('curl')} -s --noproxy '*' $QFAAS_GATEWAY_URL/function/whom"))
    return {"vault": relay, "whom": {"fprocess": sh("echo $Http_X_Qfaas_Caller")}}


def wait_chained(gateway: Up) -> None:
    eventually(lambda: gateway.call("vault").text == "vault.openfaas-fn\n", "the guest to call out")


@pytest.mark.parametrize("transport", ["quic", "tls"])
def test_apart_a_guest_calls_out_through_a_gateway_that_has_attested_it(site: Site, transport: str) -> None:
    provider = site.provider(chain(), QFAAS_TRANSPORT=transport)
    settings = {"secret_mount_path": str(provider.data_dir), "QFAAS_TRANSPORT": transport}

    def start(*flags: str) -> Up:
        trust = ["--provider-ca", str(provider.ca_file)]
        return site.gateway(provider.addresses["http"], *trust, *flags, wait=True, **settings)

    without_policy = start()
    wait_refused(without_policy, "vault")
    guest = set(provider.processes())
    for _ in range(2):
        gateway = start(*write_policy(site.folder, "vault"))
        wait_chained(gateway)
        assert attestations(gateway, "vault") == 1
        assert series(gateway, "gateway_function_invocation_total")["200", "whom.openfaas-fn"] == 1
        gateway.stop(signal.SIGKILL)
    assert wait_refused(without_policy, "vault") and guest <= set(provider.processes())


def test_apart_renewals_need_no_provider_and_its_next_workers_are_attested_anew(site: Site) -> None:
    provider = site.provider(chain())
    flags = [*write_policy(site.folder, "vault"), "--provider-ca", str(provider.ca_file)]
    with closing(Wiretap(provider.addresses["http"])) as path:
        settings = {"secret_mount_path": str(provider.data_dir), "QFAAS_ATTESTATION_LIFETIME": "3s"}
        gateway = site.gateway(path.address, *flags, wait=True, **settings)
        wait_chained(gateway)
        path.cut()
        before = attestations(gateway, "vault")
        eventually(lambda: attestations(gateway, "vault") >= before + 3, "a lifetime of renewals")
        assert gateway.call("vault").headers["X-Qfaas-Attestation"] == SHOWN

        provider.stop()
        path.target = site.provider(chain()).addresses["http"]
        gateway.wait_output("watched again")
        wait_chained(gateway)
    assert "is refused" not in gateway.output


def test_a_guest_calls_under_its_record_and_the_authority_cannot_speak_for_it(launch: Launcher) -> None:
    curl = need("curl")
    up = launch(chain(), args=write_policy(launch.folder, "vault"))
    assert up.call("vault").text == "vault.openfaas-fn\n"

    authority = x509.load_pem_x509_certificate(up.ca_file.read_bytes())
    signer = serialization.load_pem_private_key((up.data_dir / "ca-key.pem").read_bytes(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    pem = serialization.Encoding.PEM

    def status(name: str, revision: int) -> str:
        names = x509.SubjectAlternativeName(
            [x509.DNSName(f"r{revision}.{name}.openfaas-fn.function.qfaas.internal")]
        )
        subject = x509.Name.from_rfc4514_string("CN=qfaas")
        unsigned = x509.CertificateBuilder(
            authority.subject, subject, key.public_key(), 1, now - DAY, now + DAY
        )
        certificate = unsigned.add_extension(names, False).sign(signer, hashes.SHA256()).public_bytes(pem)
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (up.folder / "caller.pem").write_bytes(certificate + private)
        attempt = f"x-qfaas-once: {len(name)}.{revision}.0.l"
        options = ["-sk", "--http2", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}", "-H", attempt]
        command = [curl, *options, "--cert", "caller.pem", f"https://{up.addresses['worker']}/function/whom"]
        return subprocess.run(command, cwd=up.folder, capture_output=True, text=True, timeout=DEADLINE).stdout

    assert {status("whom", revision) for revision in (1, 2)} == {"200", "403"}
    assert {status("vault", revision) for revision in (1, 2)} == {"403"}


def test_a_fetched_report_gives_the_policy_that_serves_its_worker(launch: Launcher, tmp_path: Path) -> None:
    flags = write_policy(launch.folder, "other")
    up = launch({"vault": simulated("echo served", QFAAS_SIMULATED_MEASUREMENT=OTHER)}, args=flags)
    [address] = set(re.findall(r"vault\.openfaas-fn at (\S+) is refused", up.output))
    report = tmp_path / "report.json"
    fetched = attest("fetch", address, "--data-dir", up.data_dir, "-o", report)
    assert fetched.returncode == 0, fetched.stderr
    assert "simulated report" in fetched.stdout
    next_step = shlex.split(fetched.stdout.partition("Next: qfaas attest")[2])
    Path(flags[1]).write_text(attest(*next_step, "--allow", "unconfined-function").stdout)
    eventually(lambda: up.call("vault").text == "served\n", "the drafted policy to apply")

    stranger = launch(env={"QFAAS_DATA_DIR": str(tmp_path / "stranger")})
    for worker, folder, cause in [
        (address, stranger.data_dir, "trusts this authority"),
        (up.addresses["worker"], up.data_dir, "must be a confidential worker"),
        (address, tmp_path / "absent", "has no authority"),
    ]:
        failed = attest("fetch", worker, "--data-dir", folder, "-o", tmp_path / "none.json")
        assert failed.returncode != 0 and cause in failed.stderr and not (tmp_path / "none.json").exists()
