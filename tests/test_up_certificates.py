"""The authority, the operator's own certificates, and renewal."""

from __future__ import annotations

import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest

from harness import DEADLINE, Launcher, Up, need
from up_fixtures import steady_calls

LIFETIME = 6
CHAIN = {
    "front": {"lang": "python3-http", "handler": "front"},
    "back": {"lang": "python3-http", "handler": "back"},
}
FILES = {
    "front/handler.py": """
        import os, qfaas

        def handle(event, context):
            answer = qfaas.post("back", data=event.body)
            return {"statusCode": answer.status_code, "body": f"{os.getpid()} {answer.text}"}
    """,
    "back/handler.py": """
        import os

        def handle(event, context):
            return str(os.getpid())
    """,
}


def public_certificate(up: Up, trusted: Path) -> bytes | None:
    host, port = up.addresses["https"].split(":")
    context = ssl.create_default_context(cafile=trusted)
    plain = socket.create_connection((host, int(port)), DEADLINE)
    with context.wrap_socket(plain, server_hostname="localhost") as secured:
        return secured.getpeercert(binary_form=True)


def self_signed(folder: Path, name: str, key: list[str], *extensions: str) -> tuple[str, str]:
    certificate, private_key = str(folder / f"{name}.pem"), str(folder / f"{name}-key.pem")
    command = [
        need("openssl"),
        "req",
        "-x509",
        "-nodes",
        "-days",
        "90",
        "-subj",
        f"/CN={name}",
        "-newkey",
        *key,
    ]
    command += [word for extension in extensions for word in ("-addext", extension)]
    subprocess.run([*command, "-out", certificate, "-keyout", private_key], check=True, capture_output=True)
    return certificate, private_key


@pytest.mark.parametrize(("transport", "keepalive"), [("quic", "90s"), ("quic", "0s"), ("tls", "0s")])
def test_renewal_fails_no_call(launch: Launcher, transport: str, keepalive: str) -> None:
    flags = ["--certificate-lifetime", f"{LIFETIME}s", "--transport", transport, "--keepalive", keepalive]
    up = launch(CHAIN, files=FILES, args=flags)
    first = public_certificate(up, up.ca_file)
    with steady_calls(up, "front") as answers:
        time.sleep(LIFETIME + 2)
    assert len({answer.text for answer in answers}) == 1, "a worker was restarted"
    assert all(answer.headers["X-Qfaas-Transport"].startswith(transport) for answer in answers)
    assert public_certificate(up, up.ca_file) != first


def test_an_idle_worker_needs_no_handshake_after_renewals(launch: Launcher) -> None:
    up = launch(CHAIN, files=FILES, args=["--certificate-lifetime", f"{LIFETIME}s"])
    time.sleep(LIFETIME + 1)
    answer = up.call("front", "POST")
    assert (answer.status_code, answer.headers["X-Qfaas-Transport"]) == (200, "quic-0rtt")


@pytest.mark.parametrize(
    "key", [["rsa:2048"], ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"]], ids=["rsa", "ec"]
)
def test_the_operators_authority_signs_everything(launch: Launcher, key: list[str]) -> None:
    certificate, private_key = self_signed(launch.folder, "corp", key, "keyUsage=critical,keyCertSign")
    up = launch(CHAIN, files=FILES, args=["--ca-cert", certificate, "--ca-key", private_key])
    assert up.session.get(f"{up.tls_url}/function/front", verify=certificate, timeout=DEADLINE).ok
    assert not (up.data_dir / "ca-key.pem").exists()


def test_the_operators_certificate_is_served(launch: Launcher) -> None:
    certificate, key = self_signed(launch.folder, "site", ["rsa:2048"], "subjectAltName=DNS:localhost")
    up = launch(args=["--tls-cert", certificate, "--tls-key", key])
    assert public_certificate(up, Path(certificate)) == ssl.PEM_cert_to_DER_cert(
        Path(certificate).read_text()
    )


def test_an_authority_without_its_key_is_not_replaced_silently(launch: Launcher) -> None:
    up = launch()
    up.stop()
    trusted = up.ca_file.read_text()
    (up.data_dir / "ca-key.pem").unlink()
    up = launch(wait=False)
    assert up.wait_exit() == 1 and "delete ca.pem" in up.output
    assert up.ca_file.read_text() == trusted
    up.ca_file.unlink()
    assert launch().ca_file.read_text() != trusted
