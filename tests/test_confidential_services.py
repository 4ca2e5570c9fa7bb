"""Trustee and AMD's key service, as mocks on loopback, through the real binary."""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from guest_rig import HOST_DATA, MEASUREMENT, RECORDED, MockServer, attest, simulated, write_policy
from harness import Launcher, eventually, unavailable
from split_rig import series
from up_fixtures import problem


def encoded(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class Trustee(MockServer):
    def __init__(self) -> None:
        super().__init__()
        self.verdict, self.status = "affirming", 200
        self.answer = lambda _: (self.status, self.token())

    def use_new_key(self, file: Path) -> None:
        self.key = ec.generate_private_key(ec.SECP256R1())
        form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        file.with_suffix(".new").write_bytes(self.key.public_key().public_bytes(*form))
        file.with_suffix(".new").replace(file)

    def token(self) -> bytes:
        [request] = json.loads(self.last_body)["verification_requests"]
        seen = {
            "report_data": base64.urlsafe_b64decode(request["runtime_data"]["raw"] + "==").hex(),
            "init_data": HOST_DATA,
            "snp": {"measurement": MEASUREMENT, "chip_id": b"SIMULATE".ljust(64, b"\0").hex()},
        }
        cpu = {"ear.status": self.verdict, "ear.veraison.annotated-evidence": seen}
        claims = {"iss": "ours", "exp": int(time.time()) + 300, "submods": {"cpu0": cpu}}
        signed = b".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "ES256"}, claims))
        halves = utils.decode_dss_signature(self.key.sign(signed, ec.ECDSA(hashes.SHA256())))
        return signed + b"." + encoded(b"".join(half.to_bytes(32, "big") for half in halves))


@pytest.fixture
def trustee() -> Iterator[Trustee]:
    with closing(Trustee()) as server:
        yield server


def test_trustee_has_a_say_in_every_attestation(trustee: Trustee, launch: Launcher) -> None:
    def count(outcome: str) -> float:
        return series(up, "qfaas_attestations_total")["vault.openfaas-fn", outcome]

    flags, key = write_policy(launch.folder, "vault"), launch.folder / "trustee.pem"
    trustee.use_new_key(key)
    with open(flags[1], "a") as policy:
        policy.write(f'[trustee]\nurl = "http://{trustee.address}"\nkey = "{key.name}"\nissuer = "ours"\n')
    up = launch({"vault": simulated("cat")}, args=[*flags, "--attestation-lifetime=6s"])
    assert up.call("vault", "POST", data=b"affirmed").text == "affirmed"

    trustee.status = 500
    eventually(lambda: count("undecided"), "a renewal to fail")
    renewals, trustee.status = count("simulated"), 200
    eventually(lambda: count("simulated") > renewals, "a renewal")
    assert count("refused") == 0

    trustee.verdict = "contraindicated"
    eventually(lambda: count("refused"), "a refusal")
    assert "trustee_status" in problem(up, "vault")
    assert up.call("vault").headers["X-Qfaas-Error"] == "attestation-failed"

    trustee.verdict = "affirming"
    trustee.use_new_key(key)
    up.wait_output("policy.toml has changed")
    eventually(lambda: up.call("vault").ok, "the new key to count")


def test_a_certificate_is_fetched_once_and_then_comes_from_the_cache(tmp_path: Path) -> None:
    if not RECORDED.is_dir():
        unavailable(f"the genuine reports are not in {RECORDED}")
    certificate, asked = RECORDED / "genoa-v3/vcek.der", []
    saved = ["--report", RECORDED / "genoa-v3/report.bin", "--at=2026-06-01"]
    draft = attest("draft", *saved, "--cert", certificate, "--function=vault", "--allow=no-revocation-list")

    def answer(target: str) -> tuple[int, bytes]:
        asked.append(target)
        return (404, b"") if target.endswith("/crl") else (200, certificate.read_bytes())

    with closing(MockServer()) as service:
        service.answer, policy = answer, tmp_path / "policy.toml"
        policy.write_text(
            f'{draft.stdout}[endorsements]\nkey_service = "http://{service.address}"\ncache = "kept"'
        )
        for _ in range(2):
            verified = attest("verify", "--policy", policy, *saved, "--ignore-report-data")
            assert verified.returncode == 0, verified.stdout
    chip = json.loads((RECORDED / "expected.json").read_text())["genoa-v3"]["chip_id"]
    wanted = f"/vcek/v1/Genoa/{chip}?blSPL=10&teeSPL=0&snpSPL=23&ucodeSPL=84"
    assert [target for target in asked if not target.endswith("/crl")] == [wanted]
