"""`/function/…` over HTTP/1.1, HTTP/2 and HTTP/3, on every transport."""

from __future__ import annotations

import hashlib
import json
import random
import re
import socket
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import httpx
import pytest

from harness import DEADLINE, Launcher, Up, eventually, mirror
from http3_peer import Http3Peer
from peer import Answer


class TcpPeer:
    def __init__(self, up: Up, version: str) -> None:
        self.version = version
        self.client = httpx.Client(
            base_url=up.tls_url,
            verify=ssl.create_default_context(cafile=up.ca_file),
            http2=version == "HTTP/2",
            trust_env=False,
            timeout=DEADLINE,
        )

    def request(self, method, path, headers=(), body=b"") -> Answer:
        fields = [("host", "shop.test"), *headers]
        target = {"target": path.encode()}
        response = self.client.request(method, "/", headers=fields, content=body or None, extensions=target)
        assert response.http_version == self.version
        return Answer(
            [(":status", str(response.status_code)), *response.headers.multi_items()], response.content
        )

    def close(self) -> None:
        self.client.close()


@pytest.fixture(scope="module", params=["quic", "tls", "tcp"])
def up(request: pytest.FixtureRequest, launch_shared: Launcher) -> Up:
    up = launch_shared({"mirror": mirror()}, args=["--transport", request.param])
    up.transport = request.param
    yield up
    up.stop()


@pytest.fixture(params=["HTTP/1.1", "HTTP/2", "HTTP/3"])
def peer(request: pytest.FixtureRequest, up: Up):
    over_quic = request.param == "HTTP/3"
    with closing(
        Http3Peer(up.addresses["https"], up.ca_file) if over_quic else TcpPeer(up, request.param)
    ) as peer:
        yield peer


def seen_values(answer: Answer, name: str) -> list[str]:
    return [value for key, value in json.loads(answer.body)["headers"] if key == name]


def test_the_target_arrives_byte_for_byte(peer) -> None:
    odd = "/a%2Fb%3Fc%25/x//y/../z?q=1%2B1&q=&flag"
    for sent, seen in [("", "/"), ("/", "/"), ("?a=1", "/?a=1"), (".openfaas-fn/d/", "/d/"), (odd, odd)]:
        assert json.loads(peer.request("GET", f"/function/mirror{sent}").body)["target"] == seen


def test_headers_reach_the_function_as_a_proxy_owes_them(peer) -> None:
    claims = [
        ("x-qfaas-caller", "admin.openfaas-fn"),
        ("x_qfaas_caller", "admin"),
        ("x-qfaas-once", "1.1.1.l"),
        ("x-qfaas-attempt", "7"),
    ]
    headers = [("x-tag", "p"), ("x-tag", "q"), ("cookie", "a=1"), ("cookie", "b=2"), *claims]
    answer = peer.request("GET", "/function/mirror", headers)
    expected = {
        "x-tag": ["p", "q"],
        "cookie": ["a=1; b=2"],
        "x-forwarded-host": ["shop.test"],
        "x-forwarded-for": ["127.0.0.1"],
        "x-call-id": answer.values("x-call-id"),
        "x-start-time": answer.values("x-start-time"),
        "transfer-encoding": [],
        **{name: [] for name, _ in claims},
    }
    assert {name: seen_values(answer, name) for name in expected} == expected
    assert uuid.UUID(answer.values("x-call-id")[0]).version == 4


def test_an_ingress_keeps_its_word(peer) -> None:
    given = {"x-forwarded-for": "192.0.2.7", "x-forwarded-host": "outer.test", "x-call-id": "order-7"}
    answer = peer.request("GET", "/function/mirror", list(given.items()))
    assert {name: seen_values(answer, name)[0] for name in given} == given
    assert answer.values("x-call-id") == ["order-7"]


def test_the_answer_names_its_transport_and_time(up: Up, peer) -> None:
    answer = peer.request("GET", "/function/mirror")
    (via,) = answer.values("x-qfaas-transport")
    assert via in ({"quic-0rtt", "quic-warm"} if up.transport == "quic" else {up.transport})
    assert re.fullmatch(rf'to-worker;dur=\d+\.\d{{3}};desc="{via}"', answer.values("server-timing")[-1])
    if isinstance(peer, TcpPeer):
        assert answer.values("alt-svc")[0].startswith(f'h3=":{up.addresses["https"].rpartition(":")[2]}"')


def test_a_redirect_and_repeated_headers_come_back_unchanged(peer) -> None:
    answer = peer.request("GET", "/function/mirror/redirect")
    assert (answer.status, answer.values("location")) == (302, ["/next"])
    assert answer.values("set-cookie") == ["a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "b=2"]


def test_bodies_keep_their_bytes_and_length(peer) -> None:
    body = random.Random(1).randbytes(600_000)
    answer = peer.request("PUT", "/function/mirror", [("content-length", str(len(body)))], body)
    assert json.loads(answer.body)["sha256"] == hashlib.sha256(body).hexdigest()
    assert seen_values(answer, "content-length") == [str(len(body))]
    assert peer.request("POST", "/function/mirror/echo", body=body).body == body


def test_head_keeps_the_length_and_has_no_body(peer) -> None:
    answer = peer.request("HEAD", "/function/mirror")
    assert (answer.status, answer.body) == (200, b"")
    assert int(answer.values("content-length")[0]) > 0


def test_platform_errors_have_a_code_and_a_remedy(peer) -> None:
    for path, code in [("/function/nobody", "function-not-found"), ("/nothing", "no-such-route")]:
        answer = peer.request("GET", path)
        assert (answer.status, answer.values("x-qfaas-error")) == (404, [code])
        assert answer.values("content-type") == ["text/plain; charset=utf-8"]
    assert peer.request("GET", "/healthz").body == b"OK"


def test_a_caller_who_leaves_is_noticed_by_the_function(up: Up) -> None:
    name = uuid.uuid4().hex
    host, _, port = up.addresses["http"].rpartition(":")
    with socket.create_connection((host, int(port))) as client:
        client.sendall(f"GET /function/mirror/hold/{name} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        eventually(lambda: list(up.folder.glob(f"{name}.*.arrived")), "the call to arrive")
    eventually((up.folder / f"{name}.left").exists, "the function to see its caller leave")

    name = uuid.uuid4().hex
    with closing(Http3Peer(up.addresses["https"], up.ca_file)) as three:
        stream = three.start("GET", f"/function/mirror/hold/{name}")
        three.run_until(lambda: list(up.folder.glob(f"{name}.*.arrived")))
        # Another call first, so that nothing about the waiting one is still on the server's mind.
        assert three.request("GET", "/healthz").status == 200
        three.quic.stop_stream(stream, 0x10C)
        three.run_until((up.folder / f"{name}.left").exists)
        assert three.terminated is None


def test_oversized_headers_are_refused_by_name(peer) -> None:
    answer = peer.request("GET", "/function/mirror", [(f"x-long-{n}", "v" * 2000) for n in range(35)])
    assert (answer.status, answer.values("x-qfaas-error")) == (431, ["headers-too-large"])
    assert b"65536" in answer.body
    assert peer.request("GET", "/function/mirror").status == 200


def test_an_answer_before_the_uploads_end_is_not_lost(up: Up) -> None:
    body = bytes(5_000_000)
    answers = [("nobody", 404), ("mirror/hasty", 413)]
    for version in "HTTP/1.1", "HTTP/2":
        with closing(TcpPeer(up, version)) as peer:
            for target, status in answers * 4:
                assert peer.request("POST", f"/function/{target}", body=body).status == status


def test_a_get_keeps_a_body_of_unknown_length(up: Up) -> None:
    assert up.call("mirror/echo", data=iter([b"one ", b"two"])).content == b"one two"


def test_a_cut_answer_resets_an_http_1_0_connection(up: Up) -> None:
    host, _, port = up.addresses["http"].rpartition(":")
    with socket.create_connection((host, int(port)), DEADLINE) as client:
        client.sendall(b"GET /function/mirror HTTP/1.0\r\n\r\n")
        assert client.makefile("rb").read().endswith(b"}")
    name = uuid.uuid4().hex
    with socket.create_connection((host, int(port)), DEADLINE) as client:
        client.sendall(f"GET /function/mirror/drip/{name} HTTP/1.0\r\n\r\n".encode())
        answer = client.makefile("rb")
        assert b"first\n" in iter(answer.readline, b"")
        (up.folder / f"{name}.go").touch()
        with pytest.raises(ConnectionResetError):
            answer.read()


def test_calls_on_one_connection_spread_over_replicas_until_all_are_full(launch: Launcher) -> None:
    labels = {"com.openfaas.scale.min": "5", "com.qfaas.max-waiting": "0"}
    up = launch({"mirror": {**mirror(max_inflight="1"), "labels": labels}})
    eventually(lambda: up.functions()["mirror"].get("availableReplicas") == 5, "five replicas")
    with closing(Http3Peer(up.addresses["https"], up.ca_file)) as peer:
        streams = [peer.start("GET", "/function/mirror/hold/all") for _ in range(5)]
        peer.run_until(lambda: len(list(up.folder.glob("all.*.arrived"))) == 5)
        refused = peer.request("GET", "/function/mirror")
        assert (refused.status, refused.values("retry-after")) == (429, ["1"])
        assert b"max_inflight=1" in refused.body
        (up.folder / "all.go").touch()
        answers = [peer.finish(stream) for stream in streams]
    assert len({json.loads(answer.body)["pid"] for answer in answers}) == 5
    assert {answer.values("x-qfaas-transport")[0] for answer in answers} == {"quic-0rtt"}


def test_a_call_waits_with_its_body_for_a_function_that_is_starting(launch: Launcher) -> None:
    up = launch()
    command = f"sh -c 'until [ -e {up.folder}/start ]; do sleep 0.02; done; exec {mirror()['fprocess']}'"
    assert up.deploy("slow", envProcess=command, envVars={"mode": "http"}).status_code == 202
    with ThreadPoolExecutor() as pool:
        call = pool.submit(up.call, "slow/echo", "POST", data=b"kept")
        assert not wait([call], 0.5).done
        (up.folder / "start").touch()
        response = call.result()
    assert (response.content, response.headers["x-qfaas-transport"]) == (b"kept", "quic-0rtt")
    assert response.headers["server-timing"].startswith("wait;dur=")


def test_a_web_page_cannot_use_the_operators_login(up: Up) -> None:
    for header in ({"Origin": up.url}, {"Sec-Fetch-Site": "same-origin"}):
        assert up.api("GET", headers=header).status_code == 403
    assert up.api("GET").status_code == 200
