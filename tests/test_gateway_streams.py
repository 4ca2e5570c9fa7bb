"""Streams, trailers, WebSockets and cancellation, for each client protocol on each transport."""

from __future__ import annotations

import hashlib
import json
import random
import signal
import subprocess
import threading
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest
import wsproto.connection
from websockets.sync.client import connect
from wsproto.events import BytesMessage, CloseConnection, TextMessage

from harness import DEADLINE, Launcher, Up, mirror, need, python_command
from http3_peer import Http3Peer
from tcp_peers import Http1Peer, Http2Peer

CHAT = python_command(Path(__file__).with_name("chat_function.py"))


def chat(**environment: str) -> dict:
    return {"fprocess": CHAT, "environment": {"mode": "http", **environment}}


@pytest.fixture(scope="module", params=["quic", "tls", "tcp"])
def up(request: pytest.FixtureRequest, launch_shared: Launcher):
    stack = {
        "mirror": mirror(),
        "chat": chat(),
        "deaf": {"fprocess": "echo done"},
        "cat": {"fprocess": "cat", "environment": {"exec_timeout": "5m"}},
    }
    up = launch_shared(stack, args=["--transport", request.param])
    yield up
    up.stop()


@pytest.fixture(params=[Http1Peer, Http2Peer, Http3Peer])
def peer(request: pytest.FixtureRequest, up: Up):
    with closing(request.param(up.addresses["https"], up.ca_file)) as peer:
        yield peer


class WebSocket:
    def __init__(self, peer, path: str) -> None:
        self.peer, self.read = peer, 0
        version = ("sec-websocket-version", "13")
        if isinstance(peer, Http1Peer):
            key = ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ==")
            upgrade = [("connection", "keep-alive, Upgrade"), ("upgrade", "WebSocket")]
            self.stream, self.opened = peer.start("GET", path, [*upgrade, key, version]), 101
        else:
            self.stream, self.opened = (
                peer.start("CONNECT", path, [(":protocol", "websocket"), version], False),
                200,
            )
        self.answer = peer.answers[self.stream]
        self.frames = wsproto.connection.Connection(wsproto.connection.CLIENT)
        peer.run_until(lambda: self.answer.headers)

    def send(self, event) -> None:
        self.peer.send(self.stream, self.frames.send(event))

    def receive(self):
        pieces = []
        while True:
            for event in self.frames.events():
                if isinstance(event, CloseConnection):
                    return event.code
                pieces.append(event.data)
                if event.message_finished:
                    return pieces[0][:0].join(pieces)
            answer = self.answer
            self.peer.run_until(lambda: len(answer.body) > self.read or answer.ended or answer.reset)  # noqa: B023
            self.frames.receive_data(answer.body[self.read :] or None)
            self.read = len(answer.body)


@pytest.mark.parametrize("kind", ["text/event-stream", "application/x-ndjson", "text/plain"])
def test_a_stream_of_any_type_arrives_as_written_and_its_cut_is_an_error(up: Up, peer, kind: str) -> None:
    name = uuid.uuid4().hex
    stream = peer.start("GET", f"/function/mirror/drip/{name}", [("accept", "*/*"), ("x-type", kind)])
    answer = peer.answers[stream]
    peer.run_until(lambda: answer.body == b"first\n")
    assert answer.values("content-type") == [kind]
    (up.folder / f"{name}.go").touch()
    assert peer.finish(stream).reset and not answer.ended


@pytest.mark.parametrize("trick", ["hold", "drip"])
def test_a_caller_who_leaves_cancels_the_work_before_and_during_the_answer(up: Up, peer, trick: str) -> None:
    name = uuid.uuid4().hex
    stream = peer.start("GET", f"/function/mirror/{trick}/{name}")
    peer.run_until(lambda: list(up.folder.glob(f"{name}.*.arrived")))
    peer.cancel(stream)
    peer.run_until((up.folder / f"{name}.left").exists)


@pytest.mark.parametrize("status", [204, 304])
def test_an_answer_that_has_no_body_gains_none(peer, status: int) -> None:
    # A 304 may give the length of the body that it stands for. aioquic would wait for that body.
    length = [("x-length", "7")] if status == 304 and not isinstance(peer, Http3Peer) else []
    answer = peer.request("GET", f"/function/mirror/status/{status}", length)
    assert (answer.status, answer.body, answer.ended, answer.values("etag")) == (status, b"", True, ['"v1"'])
    assert answer.values("transfer-encoding") == []
    assert answer.values("content-length") in ([[]] if status == 204 else [[], ["7"]])
    assert peer.request("GET", "/function/mirror").status == 200


def test_a_client_that_expects_100_continue_is_served(peer) -> None:
    stream = peer.start(
        "PUT", "/function/mirror", [("expect", "100-continue"), ("content-length", "7")], False
    )
    # hyper's HTTP/2 server has no way to send it, so there the client goes ahead by itself.
    interim = [] if isinstance(peer, Http2Peer) else [100]
    peer.run_until(lambda: peer.answers[stream].interim == interim)
    peer.send(stream, b"payload", end=True)
    answer = peer.finish(stream)
    seen = json.loads(answer.body)
    assert (answer.interim, seen["sha256"]) == (interim, hashlib.sha256(b"payload").hexdigest())
    assert "expect" not in dict(seen["headers"])


def test_a_refused_call_is_never_asked_for_its_body(peer) -> None:
    stream = peer.start(
        "PUT", "/function/nobody", [("expect", "100-continue"), ("content-length", "7")], False
    )
    answer = peer.finish(stream)
    assert (answer.interim, answer.status) == ([], 404)


def test_other_interim_answers_stop_at_the_handler(peer) -> None:
    answer = peer.request("GET", "/function/mirror/hints")
    assert (answer.interim, answer.status) == ([], 200)


def test_an_answers_trailers_arrive(peer) -> None:
    answer = peer.request("GET", "/function/mirror/trailers", [("te", "trailers")])
    assert (answer.body, answer.trailers) == (b"ok", [("x-sum", "42")])


def test_a_requests_trailers_arrive_except_from_http3(peer) -> None:
    stream = peer.start("POST", "/function/mirror", [("trailer", "x-sum, x-qfaas-caller")], False)
    peer.send(stream, b"payload")
    peer.send_trailers(stream, [("x-sum", "42"), ("x-qfaas-caller", "admin")])
    seen = json.loads(peer.finish(stream).body)
    assert seen["sha256"] == hashlib.sha256(b"payload").hexdigest()
    assert seen["trailers"] == ([] if isinstance(peer, Http3Peer) else ["x-sum: 42"])


def test_trailers_that_are_all_removed_cut_no_body(peer) -> None:
    stream = peer.start("POST", "/function/cat", [("trailer", "x-qfaas-sealed")], False)
    peer.send(stream, b"payload")
    peer.send_trailers(stream, [("x-qfaas-sealed", "1")])
    answer = peer.finish(stream)
    assert (answer.status, answer.body, answer.ended) == (200, b"payload", True)
    answer = peer.request(
        "GET", "/function/mirror/trailers", [("te", "trailers"), ("x-trailer", "x-qfaas-a")]
    )
    assert (answer.body, answer.trailers, answer.ended) == (b"ok", [], True)


def test_a_function_answers_while_the_request_still_streams(peer) -> None:
    stream = peer.start("POST", "/function/mirror/duplex", end=False)
    answer = peer.answers[stream]
    for word in b"one", b"two":
        peer.send(stream, word)
        peer.run_until(lambda word=word: answer.body.endswith(word))
    peer.send(stream, b"three", end=True)
    assert (peer.finish(stream).body, answer.ended) == (b"onetwothree", True)


def test_a_function_answers_without_reading_the_body(peer) -> None:
    stream = peer.start("POST", "/function/mirror/hasty", [("content-length", "1000000")], False)
    peer.send(stream, b"only the start")
    answer = peer.finish(stream)
    assert (answer.status, answer.body) == (413, b"too much")


def test_a_websocket_carries_text_bytes_and_the_clients_close_code(up: Up, peer) -> None:
    name = uuid.uuid4().hex
    socket = WebSocket(peer, f"/function/chat/{name}")
    assert socket.answer.status == socket.opened
    accept = ["s3pPLMBiTxaQ9kYGzzhZRbK+xOo="] if isinstance(peer, Http1Peer) else []
    assert (socket.answer.values("sec-websocket-accept"), socket.answer.values("x-qfaas-upgrade")) == (
        accept,
        [],
    )
    seen = socket.receive().split()
    assert "x-call-id" in seen and "x-qfaas-upgrade" not in seen
    large = random.Random(4).randbytes(300_000)
    for message in TextMessage("héllo"), BytesMessage(large), TextMessage("again"):
        socket.send(message)
        assert socket.receive() == message.data
    socket.send(CloseConnection(4001, "done"))
    assert socket.receive() == 4001
    peer.finish(socket.stream)
    peer.run_until((up.folder / f"{name}.4001").exists)


@pytest.mark.parametrize(("order", "code"), [("close", 4002), ("crash", 1006)])
def test_the_client_learns_how_the_function_ended_a_websocket(peer, order: str, code: int) -> None:
    socket = WebSocket(peer, "/function/chat/ending")
    socket.receive()
    socket.send(TextMessage(order))
    assert socket.receive() == code


def test_a_function_learns_that_its_websockets_client_has_left(up: Up, peer) -> None:
    name = uuid.uuid4().hex
    socket = WebSocket(peer, f"/function/chat/{name}")
    socket.receive()
    peer.cancel(socket.stream)
    peer.run_until((up.folder / f"{name}.1006").exists)


def test_a_websocket_that_is_not_opened_gets_an_ordinary_answer(peer) -> None:
    refused = peer.finish(WebSocket(peer, "/function/chat/private").stream)
    assert (refused.status, refused.body) == (403, b"members only")
    assert peer.finish(WebSocket(peer, "/function/nobody").stream).status == 404
    for path in "/function/mirror", "/function/cat", "/healthz":
        ignored = peer.finish(WebSocket(peer, path).stream)
        expected = (200, []) if isinstance(peer, Http1Peer) else (501, ["no-websocket"])
        assert (ignored.status, ignored.values("x-qfaas-error")) == expected


def test_no_header_passes_for_an_upgrade(peer) -> None:
    answer = peer.request("GET", "/function/mirror", [("x-qfaas-upgrade", "websocket")])
    assert not {"upgrade", "x-qfaas-upgrade"} & dict(json.loads(answer.body)["headers"]).keys()


def test_an_open_websocket_is_work_in_flight_that_outlasts_exec_timeout(launch: Launcher) -> None:
    up = launch(
        {"chat": {**chat(exec_timeout="3s", max_inflight="1"), "labels": {"com.qfaas.max-waiting": "0"}}}
    )
    with connect(f"ws://{up.addresses['http']}/function/chat/long", ping_interval=None, proxy=None) as socket:
        socket.recv(DEADLINE)
        time.sleep(3.5)
        assert up.call("chat").status_code == 429
        up.process.send_signal(signal.SIGTERM)
        up.wait_output("Stopping")
        socket.send("still here")
        assert socket.recv(DEADLINE) == "still here"
    assert up.wait_exit() == 0


def test_a_huge_body_passes_in_flat_memory_while_small_calls_go_on(up: Up) -> None:
    piece, pieces = random.Random(5).randbytes(1 << 20), 256
    with closing(Http2Peer(up.addresses["https"], up.ca_file)) as small:
        command = [need("curl"), "-sSfN", "--noproxy", "*", "-T-", f"{up.url}/function/cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as curl:
            sent = []

            def upload() -> None:
                with curl.stdin:
                    for _ in range(pieces):
                        sent.append(curl.stdin.write(piece))

            threading.Thread(target=upload).start()
            assert curl.stdout.read(len(piece)) == piece
            # The reader pauses. If a hop buffered without bound, the upload would run to its end.
            for _ in range(20):
                assert small.request("GET", "/function/mirror").status == 200
                time.sleep(0.05)
            assert len(sent) < pieces // 2
            assert all(curl.stdout.read(len(piece)) == piece for _ in range(pieces - 1))
            assert curl.stdout.read() == b""
    assert curl.returncode == 0


def test_curl_sees_the_end_of_a_success_that_came_before_its_uploads(up: Up, tmp_path: Path) -> None:
    upload = tmp_path / "upload"
    upload.write_bytes(bytes(3 << 20))
    command = [need("curl"), "-sS", "--http2", "--noproxy", "*", "--cacert", str(up.ca_file)]
    command += ["--max-time", str(DEADLINE), "--data-binary", f"@{upload}", f"{up.tls_url}/function/deaf"]
    for _ in range(6):
        assert subprocess.run(command, capture_output=True, check=True).stdout == b"done\n"


def test_a_client_that_stops_its_upload_at_an_early_success_gets_the_end(up: Up, peer) -> None:
    stream = peer.start("POST", "/function/deaf", [("content-length", "1000000")], end=False)
    peer.send(stream, b"the start")
    answer = peer.finish(stream)
    assert (answer.status, answer.body, answer.ended) == (200, b"done\n", True)
