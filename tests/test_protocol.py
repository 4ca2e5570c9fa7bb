"""Version 1 of the handler protocol, from both sides, against peers that share no code with qfaas."""

from __future__ import annotations

import datetime
import json
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness import BIN_DIR, DEADLINE, QFAAS, Launcher, Up, eventually, write_files
from http3_peer import Http3Peer
from peer import Peer
from tcp_peers import Http2Peer

HANDLER = BIN_DIR / "qfaas-handler"
PEM = serialization.Encoding.PEM
NAMES_BOTH = ("speaks version 2-3 of the handler protocol", "speaks 1.", "deploy it again")


@pytest.fixture(scope="module")
def up(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Up]:
    """Today's qfaas, with `protocol_one.py` for its handler."""
    folder = tmp_path_factory.mktemp("released")
    script = Path(__file__).with_name("protocol_one.py")
    write_files(folder, {"qfaas-handler": f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"\n'})
    variables = {
        "one": {},
        "later": {"LATER": "1"},
        "strange-link": {"LINK_SPEAKS": "2-3"},
        "strange-control": {"CONTROL_SPEAKS": "2"},
    }
    with closing(Launcher(folder, [shutil.copy(QFAAS, folder)])) as launch:
        yield launch({name: {"fprocess": "cat", "environment": its} for name, its in variables.items()})
    (folder / "qfaas").unlink()


@pytest.mark.parametrize("name", ["one", "later"])
def test_a_handler_that_has_version_one_is_served(up: Up, name: str) -> None:
    seen = up.call(f"{name}/a%20b?c", headers={"X-Qfaas-Protocol": "9", "X-Call-Id": "mine"})
    assert (seen.status_code, seen.headers["X-Qfaas-Transport"][:4]) == (200, "quic"), seen.text
    assert seen.json().items() >= {":method": "GET", ":path": "/a%20b?c", "x-call-id": "mine"}.items()
    assert "X-Qfaas-Link-Report" not in seen.headers


@pytest.mark.parametrize(
    ("refusal", "code"), [("rejected", "rejected"), ("repeated", "may-have-run"), ("later", "may-have-run")]
)
def test_its_refusals_keep_their_meaning(up: Up, refusal: str, code: str) -> None:
    assert up.call(f"one/refuse/{refusal}").headers["X-Qfaas-Error"] == code


def test_a_caller_is_told_of_a_handler_with_no_version_in_common(up: Up) -> None:
    # This handler can't open a minted ticket, so the first call is sent twice, and can't be sure.
    first, second = up.call("strange-link"), up.call("strange-link")
    assert (second.status_code, second.headers["X-Qfaas-Error"]) == (502, "protocol-version")
    assert "did not run" in second.text
    assert all(part in answer.text for part in NAMES_BOTH for answer in (first, second)), first.text


def test_the_status_tells_of_a_handler_that_the_provider_cannot_understand(up: Up) -> None:
    problem = eventually(lambda: up.functions()["strange-control"].get("problem"), "its problem")
    for text in (problem, up.call("strange-control").text):
        assert "speaks version 2 of the handler protocol" in text and "speaks 1." in text


class Provider:
    """A provider and a gateway for the real handler, by the words of version 1."""

    worker = "r3.echo.shop.function.qfaas.internal"

    def __init__(self, folder: Path, **start: object) -> None:
        self.folder, self.key = folder, ec.generate_private_key(ec.SECP256R1())
        (folder / "ca.pem").write_text(self.certify("authority", self.key))
        gateway = self.credentials("gateway.qfaas.internal")
        (folder / "gateway.pem").write_text(gateway["certificate_pem"] + gateway["private_key_pem"])
        ours, theirs = socket.socketpair()
        ours.settimeout(DEADLINE)
        with ours, theirs:
            variables = {"fprocess": "sh -c 'echo >> runs; echo ran'", "PATH": "/usr/bin:/bin"}
            command = [HANDLER, "--control-fd", "0"]
            self.handler = subprocess.Popen(command, stdin=theirs, cwd=folder, env=variables)
            self.control = ours.makefile("rw")
        link = {"transport": "quic", "keepalive": {"secs": 90, "nanos": 0}, "post_quantum": False, "later": 1}
        place = {"listen": "127.0.0.1:0", "gateway": None, "runtime_dir": str(folder)}
        self.tell("earlier-than-the-start")
        self.tell("start", credentials=self.credentials(self.worker), link=link, **place, **start)

    def certify(self, name: str, key: ec.EllipticCurvePrivateKey) -> str:
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={it}") for it in ("authority", name))
        draft = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, now - day, now + day)
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
        draft = draft.add_extension(x509.BasicConstraints(key is self.key, None), True)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(PEM).decode()

    def credentials(self, name: str) -> dict:
        key = ec.generate_private_key(ec.SECP256R1())
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return {
            "authority_pem": (self.folder / "ca.pem").read_text(),
            "certificate_pem": self.certify(name, key),
            "private_key_pem": private.decode(),
            "ticket_key": [1] * 32,
            "reset_key": [2] * 32,
        }

    def tell(self, kind: str, **fields: object) -> None:
        print(json.dumps({"protocol": 1, "type": kind, "later": {}, **fields}), file=self.control, flush=True)

    def hear(self) -> dict:
        return json.loads(self.control.readline())

    def dial(self, address: str, transport: str) -> Peer:
        authority, own = self.folder / "ca.pem", self.folder / "gateway.pem"
        if transport == "quic":
            certificate = x509.load_pem_x509_certificate(own.read_bytes())
            key = serialization.load_pem_private_key(own.read_bytes(), None)
            return Http3Peer(address, authority, self.worker, certificate=certificate, private_key=key)

        class Certified(Http2Peer):
            def connect(self) -> None:
                self.context.check_hostname = False
                self.context.load_cert_chain(own)
                super().connect()

        return Certified(address, authority)

    def runs(self) -> int:
        return len((self.folder / "runs").read_text()) if (self.folder / "runs").exists() else 0

    def close(self) -> None:
        self.control.close()
        self.handler.wait(DEADLINE)


@pytest.mark.parametrize("transport", ["quic", "tls"])
def test_the_handler_serves_version_one_and_no_other(tmp_path_factory, transport: str) -> None:
    with closing(Provider(tmp_path_factory.mktemp("h"))) as provider:
        ready = provider.hear()
        assert ready.items() >= {"protocol": 1, "type": "ready"}.items()
        provider.tell("snapshot")
        provider.tell("ping")
        provider.tell("renew", **provider.credentials(provider.worker))
        assert [provider.hear()["type"] for _ in range(2)] == ["pong", "renewed"]

        with closing(provider.dial(ready["address"], transport)) as gateway:

            def call(attempt: str, *more: tuple[str, str]) -> tuple:
                answer = gateway.request("POST", "/", [("x-qfaas-once", attempt), *more])
                return answer.status, *answer.values("x-qfaas-refused"), *answer.values("x-qfaas-protocol")

            assert call("7.0.9.l") == (200,)
            assert call("7.1.9.l", ("x-qfaas-protocol", "1"), ("x-qfaas-later", "1")) == (200,)
            assert call("7.2.9.1") == (200,)
            assert call("7.0.9.1") == (503, "repeated")
            assert call("7.3.9.3600000000") == (503, "restarted")
            assert call("7.4.9") == (503, "unmarked")
            for version in ("2", "0", "one"):
                for attempt in ("7.5.9.l", "in another form"):
                    assert call(attempt, ("x-qfaas-protocol", version)) == (503, "version", "1")
            assert provider.runs() == 3
            # A later gateway steps down.
            assert call("7.5.9.l") == (200,)


def test_the_handler_tells_a_provider_of_another_version_and_exits(tmp_path: Path) -> None:
    with closing(Provider(tmp_path, protocol=2)) as provider:
        failure = provider.hear()
        assert (failure["type"], provider.handler.wait(DEADLINE), provider.runs()) == ("failed", 1, 0)
        assert "speaks version 2 of the handler protocol" in failure["reason"]
        assert "speaks 1." in failure["reason"]


def test_the_handler_shows_its_versions() -> None:
    assert subprocess.check_output([HANDLER, "--version"], text=True).endswith(" (protocol 1)\n")
