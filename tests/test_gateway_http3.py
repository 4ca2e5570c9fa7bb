"""The public HTTP/3 listener, with independent clients and with `qfaas invoke`."""

from __future__ import annotations

import json
import os
import random
import signal
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from harness import DEADLINE, QFAAS, Launcher, Up, eventually, mirror, need
from http3_peer import Http3Peer


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    # One thread, so that a ticket goes back to the listener that gave it.
    return launch_shared({"mirror": mirror(), "fail": {"fprocess": "false"}}, args=["--threads", "1"])


def invoke(up: Up, *arguments: str, body: bytes = b"", **env: str) -> subprocess.CompletedProcess[bytes]:
    env = {**os.environ, "QFAAS_GATEWAY": up.tls_url, "QFAAS_DATA_DIR": str(up.data_dir), **env}
    return subprocess.run(
        [QFAAS, "invoke", *arguments], input=body, env=env, capture_output=True, timeout=DEADLINE
    )


def test_ngtcp2_calls_a_function(up: Up, tmp_path: Path) -> None:
    host, _, port = up.addresses["https"].rpartition(":")
    body = random.Random(2).randbytes(300_000)
    (tmp_path / "body").write_bytes(body)
    quiet = ["--no-quic-dump", "--no-http-dump", "--exit-on-all-streams-close"]
    call = [
        "-m",
        "POST",
        "-d",
        "body",
        "--download",
        ".",
        host,
        port,
        "https://localhost/function/mirror/echo",
    ]
    done = subprocess.run(
        [need("gtlsclient"), *quiet, *call], cwd=tmp_path, capture_output=True, timeout=DEADLINE
    )
    # It exits with 0 even when the handshake fails.
    assert b"[:status: 200]" in done.stdout + done.stderr
    assert (tmp_path / "echo").read_bytes() == body


def test_sessions_resume_but_offer_no_early_data(up: Up) -> None:
    with closing(Http3Peer(up.addresses["https"], up.ca_file)) as first:
        first.run_until(lambda: first.tickets)
    assert first.tickets[0].max_early_data_size is None
    with closing(Http3Peer(up.addresses["https"], up.ca_file, session_ticket=first.tickets[0])) as second:
        assert second.handshake.session_resumed and not second.handshake.early_data_accepted


@pytest.mark.parametrize(
    ("path", "headers", "body"),
    [
        ("/function/mirror", [("content-length", "5")], b""),
        ("/function/mirror", [("content-length", "9")], b"short"),
        ("/function/mirror", [("content-length", "1"), ("content-length", "2")], b"x"),
        ("/function/mirror", [("x-split", "a\r\nx-smuggled: b")], b""),
        ("/function/mirror/a b", [], b""),
        ("function/mirror", [], b""),
    ],
)
def test_a_malformed_request_fails_alone(up: Up, path: str, headers: list, body: bytes) -> None:
    with closing(Http3Peer(up.addresses["https"], up.ca_file)) as peer:
        assert peer.request("POST", path, headers, body).status == 400
        assert peer.request("GET", "/function/mirror").status == 200


def test_the_worker_port_is_closed_to_a_client_with_no_certificate(up: Up) -> None:
    with closing(Http3Peer(up.addresses["worker"], up.ca_file, "gateway.qfaas.internal")) as peer:
        stream = peer.start("GET", "/function/mirror")
        peer.run_until(lambda: peer.terminated)
        assert peer.answers[stream].headers == []
        certificate_required = 0x100 + 116
        assert peer.terminated.error_code == certificate_required


def test_a_stop_lets_an_open_call_finish(launch: Launcher) -> None:
    up = launch({"mirror": mirror()})
    with closing(Http3Peer(up.addresses["https"], up.ca_file)) as peer:
        stream = peer.start("GET", "/function/mirror/hold/last")
        peer.run_until(lambda: list(up.folder.glob("last.*.arrived")))
        up.process.send_signal(signal.SIGTERM)
        while (late := peer.request("GET", "/healthz")).status == 200:
            pass
        assert (late.status, late.values("x-qfaas-error")) == (503, ["rejected"])
        (up.folder / "last.go").touch()
        assert peer.finish(stream).status == 200
    assert up.wait_exit() == 0


def test_invoke_streams_standard_input_to_standard_output(up: Up) -> None:
    body = random.Random(3).randbytes(5_000_000)
    done = invoke(up, "mirror/echo", body=body)
    assert (done.returncode, done.stderr, done.stdout == body) == (0, b"", True)


def test_invoke_sends_what_it_is_told_and_shows_the_head(up: Up) -> None:
    done = invoke(up, "mirror/a?b=1", "-X", "PUT", "-H", "X-Tag: p", "-d", "héllo", "-i")
    head, _, body = done.stdout.decode().partition("\n\n")
    assert head.startswith("HTTP/3 200 OK\n") and "\nx-qfaas-transport: quic-" in head
    seen = json.loads(body)
    assert (seen["method"], seen["target"]) == ("PUT", "/a?b=1")
    assert ["x-tag", "p"] in seen["headers"] and ["content-length", "6"] in seen["headers"]


def test_interrupting_invoke_cancels_the_call(up: Up) -> None:
    command = [QFAAS, "invoke", "mirror/hold/bye", "-d", "", "-g", up.tls_url, "--ca", up.ca_file]
    with subprocess.Popen(command) as process:
        eventually(lambda: list(up.folder.glob("bye.*.arrived")), "the call to arrive")
        process.send_signal(signal.SIGINT)
    assert process.returncode == 1
    eventually((up.folder / "bye.left").exists, "the function to see its caller leave")


def test_invoke_explains_each_failure(up: Up, tmp_path: Path) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as elsewhere:
        # A connected socket holds its port, and still bounces everyone else's datagrams.
        elsewhere.bind(("127.0.0.1", 0))
        elsewhere.connect(elsewhere.getsockname())
        closed = f"https://127.0.0.1:{elsewhere.getsockname()[1]}"
        for arguments, expected in [
            (["nobody"], "404 Not Found (function-not-found)"),
            (["fail"], "500 Internal Server Error"),
            (["a b"], "percent-encode"),
            (["mirror", "--gateway", up.url], "--tls-listen"),
            (["mirror", "--gateway", closed], "nothing listens"),
            (["mirror", "--data-dir", str(tmp_path)], "with --ca"),
            (["mirror", "--ca", str(tmp_path / "missing.pem")], "cannot read --ca"),
        ]:
            done = invoke(up, *arguments)
            code = {"--tls-listen": 2, "nothing listens": 3, "with --ca": 3}.get(expected, 1)
            assert done.returncode == code and expected in done.stderr.decode(), done
    assert invoke(up, "mirror", "--insecure", "--data-dir", str(tmp_path)).returncode == 0
