"""Clients of three protocols, through a real Envoy and its filter, to two real gateways."""

from __future__ import annotations

import hashlib
import hmac
import json
import random
import signal
import socket
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from envoy_rig import SECRETS, Envoy
from wsproto.events import CloseConnection, TextMessage

from harness import DEADLINE, Up, eventually, mirror
from http3_peer import Http3Peer
from peer import Answer, Peer
from split_rig import Site, Wiretap, series
from tcp_peers import Http1Peer, Http2Peer
from test_gateway_streams import WebSocket, chat

LIMIT = 2 << 20
SIGNATURE = {"header": "X-Hub-Signature-256", "prefix": "sha256=", "secret_env": "HOOK_SECRET"}
HOSTS = {
    "shop.test": {"function": "mirror"},
    "jobs.test": {"function": "mirror", "async": True},
    "*.fn.test": {"function": "*"},
    "faas.test": {"gateway": True},
    "hook.test": {
        "function": "hook",
        "signature": {**SIGNATURE, "previous_secret_env": "OLD_HOOK_SECRET", "max_body_bytes": LIMIT},
    },
}


@dataclass
class Edge:
    envoy: Envoy
    gateways: list[Up]
    provider: Up

    def started(self, function: str) -> float:
        """How many calls to it have reached a gateway."""
        counts = [series(one, "gateway_function_invocation_started_total") for one in self.gateways]
        return sum(count.get((f"{function}.openfaas-fn",), 0) for count in counts)


def start_gateway(site: Site, provider: Up, name: str = "gateway") -> Up:
    queue = str(site.folder / uuid.uuid4().hex)
    return site.gateway(provider.addresses["http"], "--tls-host", name, QFAAS_QUEUE_DIR=queue)


@pytest.fixture(scope="module")
def edge(site_shared: Site) -> Iterator[Edge]:
    provider = site_shared.provider({"mirror": mirror(exec_timeout="2m"), "hook": mirror(), "chat": chat()})
    gateways = [start_gateway(site_shared, provider) for _ in range(2)]
    addresses = [gateway.addresses["https"] for gateway in gateways]
    with closing(Envoy(site_shared.folder / "edge", addresses, provider.ca_file, HOSTS)) as envoy:
        envoy.wait_ready()
        envoy.wait_healthy(2)
        yield Edge(envoy, gateways, provider)


@contextmanager
def alone(edge: Edge, folder: Path, hosts: Mapping[str, Any], **more: int) -> Iterator[Envoy]:
    """Another Envoy, before the first gateway."""
    addresses = [edge.gateways[0].addresses["https"]]
    with closing(Envoy(folder / "edge", addresses, edge.provider.ca_file, hosts, **more)) as envoy:
        envoy.wait_ready()
        envoy.wait_healthy(1)
        yield envoy


def connect(envoy: Envoy, kind: type[Peer] = Http2Peer) -> closing[Peer]:
    return closing(kind(envoy.addresses["http3" if kind is Http3Peer else "https"], envoy.ca_file))


@pytest.fixture(params=[Http1Peer, Http2Peer, Http3Peer])
def peer(request: pytest.FixtureRequest, edge: Edge) -> Iterator[Peer]:
    with connect(edge.envoy, request.param) as client:
        yield client


def ask(peer: Peer, url: str, *headers: tuple[str, str], body: bytes = b"") -> Answer:
    """`url` is a host and a path."""
    peer.host, slash, path = url.partition("/")
    return peer.request("POST" if body else "GET", slash + path, headers, body)


def refusal(answer: Answer) -> tuple[int, list[str]]:
    return answer.status, answer.values("x-qfaas-error")


def signed(body: bytes, secret: str = SECRETS["HOOK_SECRET"]) -> tuple[str, str]:
    return "x-hub-signature-256", "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()


def test_a_host_leads_to_its_function_over_http3(edge: Edge, peer: Peer) -> None:
    for url in "shop.test", "MIRROR.fn.test:443", "faas.test/function/mirror":
        answer = ask(peer, f"{url}/a%2Fb//c?q=1%2B1&q", body=b"order 7")
        seen = json.loads(answer.body)
        assert (seen["target"], seen["sha256"]) == (
            "/a%2Fb//c?q=1%2B1&q",
            hashlib.sha256(b"order 7").hexdigest(),
        )
        assert answer.values("x-qfaas-transport")[0].startswith("quic")
        assert answer.values("alt-svc") == ['h3=":8443"; ma=86400']
    unknown = ask(peer, "other.test/")
    assert edge.envoy.logged(answer.values("x-call-id")[0])["gateway_protocol"] == "HTTP/3"
    assert refusal(unknown) == (404, ["unknown-host"])
    assert edge.envoy.logged(unknown.values("x-call-id")[0])["error"] == "unknown-host"


def test_a_host_can_queue_its_calls(edge: Edge) -> None:
    before = edge.started("mirror")
    with connect(edge.envoy) as peer:
        assert ask(peer, "jobs.test/", body=b"later").status == 202
        assert ask(peer, "jobs.test/").status == 405
    eventually(lambda: edge.started("mirror") == before + 1, "the queued call to run")


def test_a_queued_call_is_seen_at_its_location_and_calls_back_only_what_has_a_host(
    edge: Edge, tmp_path: Path
) -> None:
    hosts = {name: HOSTS[name] for name in ("jobs.test", "shop.test")}
    with alone(edge, tmp_path, hosts) as envoy, connect(envoy) as peer:

        def queue(receiver: str) -> Answer:
            url = f"http://gateway:8080/function/{receiver}"
            return ask(peer, "jobs.test/", ("x-callback-url", url), body=b"later")

        assert refusal(queue("hook")) == (403, ["callback-refused"])
        before = edge.started("mirror")
        (location,) = queue("mirror").values("location")
        eventually(lambda: edge.started("mirror") == before + 2, "the call and its callback")
        assert json.loads(ask(peer, f"jobs.test{location}").body)["id"] == location.rpartition("/")[2]


def test_the_api_stays_private_even_with_its_password(edge: Edge, peer: Peer) -> None:
    direct = edge.gateways[0].api("GET")
    login = ("authorization", direct.request.headers["Authorization"])
    assert direct.status_code == 200
    spellings = "system /system %73ystem ./system SYSTEM function//system function/%2fsystem ui"
    for path in spellings.split():
        answer = ask(peer, f"faas.test/{path}/functions", login)
        assert (refusal(answer), answer.values("x-served-by")) == ((404, ["no-such-route"]), []), path
    for url in "faas.test/function/mirror", "shop.test":
        for climb in "/../../", "/%2e%2e/%2E%2E/", "/..%2f..%2f":
            assert ask(peer, f"{url}{climb}system/functions", login).status == 400
    assert json.loads(ask(peer, "shop.test/system/functions", login).body)["target"] == "/system/functions"


def test_the_edge_alone_says_who_calls(peer: Peer) -> None:
    claims = "x-qfaas-caller x_qfaas_caller x-call-id x-request-id x-forwarded-for x-forwarded-host forwarded"
    claims += " x-forwarded-proto x-envoy-external-address x_envoy_internal"
    answer = ask(peer, "shop.test/", *((name, "forged") for name in claims.split()), ("x-own", "kept"))
    seen = dict(json.loads(answer.body)["headers"])
    assert [name for name, value in seen.items() if "forged" in value] == []
    assert answer.values("x-call-id") == [str(uuid.UUID(seen["x-call-id"]))]
    forwarded = [seen[f"x-forwarded-{part}"] for part in ("for", "host", "proto")]
    assert (forwarded, seen["x-own"]) == (["127.0.0.1", "shop.test", "https"], "kept")


def test_only_a_signed_body_reaches_a_gateway(edge: Edge, peer: Peer) -> None:
    body, before = random.Random(1).randbytes(100_000), edge.started("hook")
    for headers, sent in [
        ([], b"x"),
        ([signed(body, "a guess")], body),
        ([signed(body)], body + b"!"),
        ([signed(body)], b""),
        ([("x-hub-signature-256", "sha256=é")], b"x"),
    ]:
        assert refusal(ask(peer, "hook.test/", *headers, body=sent)) == (401, ["bad-signature"])
    for url in "hook.fn.test/", "faas.test/function/hook", "faas.test/chain/mirror,%68ook":
        assert ask(peer, url).status == 404
    callback = ("x-callback-url", "http://gateway:8080/function/hook")
    assert ask(peer, "jobs.test/", callback, body=b"x").status == 403
    assert edge.started("hook") == before
    for secret in SECRETS.values():
        assert ask(peer, "hook.test/echo", signed(body, secret), body=body).body == body
    assert ask(peer, "hook.test/", signed(b"")).status == 200
    assert edge.started("hook") == before + 3


def test_a_signed_body_is_bounded_and_trailers_do_not_skip_its_check(edge: Edge) -> None:
    body = random.Random(2).randbytes(LIMIT)
    with connect(edge.envoy) as peer:
        assert ask(peer, "hook.test/echo", signed(body), body=body).body == body
        assert refusal(ask(peer, "hook.test/", signed(body + b"!"), body=body + b"!")) == (
            413,
            ["body-too-large"],
        )
        declared = peer.start("POST", "/", [signed(body), ("content-length", str(LIMIT + 1))], end=False)
        assert peer.finish(declared).status == 413
        for signature, status in (signed(b"event"), 200), (signed(b"another"), 401):
            stream = peer.start("POST", "/", [signature], end=False)
            peer.send(stream, b"event")
            peer.send_trailers(stream, [("x-sum", "1")])
            assert peer.finish(stream).status == status


def test_signed_bodies_that_never_end_hold_bounded_room_for_a_bounded_time(
    edge: Edge, tmp_path: Path
) -> None:
    def host(seconds: int) -> dict[str, Any]:
        limits = {"max_body_bytes": 1000, "body_timeout_seconds": seconds}
        return {"function": "hook", "signature": {**SIGNATURE, **limits}}

    def stall(peer: Peer, name: str) -> int:
        peer.host = name
        stream = peer.start("POST", "/", [signed(body)], end=False)
        peer.send(stream, body)
        return stream

    def call(peer: Peer) -> tuple[int, list[str]]:
        return refusal(ask(peer, "patient.test/", signed(body), body=body))

    body, hosts = bytes(600), {"patient.test": host(600), "hasty.test": host(1)}
    with alone(edge, tmp_path, hosts, max_held_bytes=1000) as envoy, connect(envoy) as peer:
        stalled = stall(peer, "patient.test")
        assert call(peer) == (503, ["rejected"])
        with connect(envoy, Http3Peer) as other:
            assert call(other) == (503, ["rejected"])
        peer.cancel(stalled)
        eventually(lambda: call(peer) == (200, []), "the cancelled body's room")
        assert refusal(peer.finish(stall(peer, "hasty.test"))) == (408, ["request-body"])
        assert call(peer) == (200, [])


def test_bodies_stream_both_ways_at_once(peer: Peer) -> None:
    stream = peer.start("POST", "/duplex", end=False)
    for sent in b"one", b"two":
        peer.send(stream, sent)
        peer.run_until(lambda sent=sent: peer.answers[stream].body.endswith(sent))
    peer.send(stream, b"", end=True)
    assert (peer.finish(stream).body, peer.answers[stream].reset) == (b"onetwo", False)


def test_an_answers_trailers_pass_beyond_http1_and_a_requests_do_not(peer: Peer) -> None:
    answer = ask(peer, "shop.test/trailers", ("te", "trailers"))
    assert (answer.body, answer.trailers) == (b"ok", [] if isinstance(peer, Http1Peer) else [("x-sum", "42")])
    stream = peer.start("POST", "/", [("trailer", "x-sum")], end=False)
    peer.send(stream, b"payload")
    peer.send_trailers(stream, [("x-sum", "42")])
    seen = json.loads(peer.finish(stream).body)
    assert (seen["sha256"], seen["trailers"]) == (hashlib.sha256(b"payload").hexdigest(), [])


def test_headers_beyond_ascii_pass_both_ways(peer: Peer) -> None:
    stream = peer.start("GET", f"/drip/{uuid.uuid4().hex}", [("x-type", "café")])
    peer.run_until(lambda: peer.answers[stream].headers)
    # The function reads UTF-8 as Latin-1, and writes UTF-8.
    assert peer.answers[stream].values("content-type") == ["café".encode().decode("latin-1")]
    peer.cancel(stream)


def test_a_body_larger_than_any_buffer_passes(edge: Edge) -> None:
    body = random.Random(3).randbytes(12 << 20)
    with connect(edge.envoy, Http1Peer) as peer:
        assert (
            json.loads(ask(peer, "shop.test/", body=body).body)["sha256"] == hashlib.sha256(body).hexdigest()
        )


def test_websockets_pass(peer: Peer) -> None:
    peer.host = "chat.fn.test"
    talk = WebSocket(peer, "/talk")
    assert talk.answer.status == talk.opened
    accept = ["s3pPLMBiTxaQ9kYGzzhZRbK+xOo="] if isinstance(peer, Http1Peer) else []
    assert talk.answer.values("sec-websocket-accept") == accept
    assert "x-call-id" in talk.receive().split()
    talk.send(TextMessage("héllo"))
    assert talk.receive() == "héllo"
    talk.send(CloseConnection(4001, "done"))
    assert talk.receive() == 4001


def test_the_public_listener_offers_no_early_data(edge: Edge) -> None:
    with connect(edge.envoy, Http3Peer) as peer:
        peer.run_until(lambda: peer.tickets)
        assert peer.tickets[0].max_early_data_size is None


def test_plain_http_redirects_and_the_probes_port_hides_the_admin_api(edge: Edge) -> None:
    moved = edge.envoy.probe("http", "/a?b")
    assert (moved.status_code, moved.headers["location"]) == (308, "https://shop.test:8443/a?b")
    paths = "/ready", "/stats/prometheus", "/config_dump", "/ready/../config_dump"
    assert [edge.envoy.probe("probes", path).status_code for path in paths] == [200, 200, 404, 404]


def test_a_gateway_that_dies_is_left_out_and_its_calls_do_not_run_again(
    edge: Edge, site_shared: Site
) -> None:
    doomed, sound = start_gateway(site_shared, edge.provider), edge.gateways[0]
    stranger = start_gateway(site_shared, edge.provider, "another-name")
    addresses = [gateway.addresses["https"] for gateway in (doomed, sound, stranger)]
    envoy = Envoy(site_shared.folder / "failing", addresses, edge.provider.ca_file, HOSTS)
    with closing(envoy):
        envoy.wait_ready()
        envoy.wait_healthy(2)
        with connect(envoy) as peer:
            before, name = edge.started("mirror"), uuid.uuid4().hex
            held = [peer.start("GET", f"/hold/{name}-{number}") for number in range(16)]
            eventually(lambda: len(list(site_shared.folder.glob(f"{name}-*.arrived"))) == 16, "the calls")
            survivors = edge.started("mirror") - before
            assert 0 < survivors < 16 and not any(
                series(stranger, "gateway_function_invocation_started_total").values()
            )
            doomed.stop(signal.SIGKILL)
            for number in range(16):
                (site_shared.folder / f"{name}-{number}.go").touch()
            statuses = [peer.finish(stream).status for stream in held]
            assert statuses.count(200) == survivors == edge.started("mirror") - before
            envoy.wait_healthy(1)
            assert {ask(peer, "shop.test/", body=b"x").status for _ in range(20)} == {200}


def test_a_gateway_that_only_udp_misses_costs_no_call_and_is_ejected(edge: Edge, tmp_path: Path) -> None:
    sound = edge.gateways[0].addresses["https"]
    with closing(Wiretap(sound)) as tcp_only, socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", int(tcp_only.address.split(":")[1])))
        with closing(
            Envoy(tmp_path / "edge", [tcp_only.address, sound], edge.provider.ca_file, HOSTS)
        ) as envoy:
            envoy.wait_ready()
            envoy.wait_healthy(2)
            before = edge.started("mirror")
            with connect(envoy) as peer:
                calls = [peer.start("POST", "/") for _ in range(64)]
                assert {peer.finish(stream).status for stream in calls} == {200}
            assert (edge.started("mirror") - before, envoy.counter("upstream_rq_retry") > 0) == (64, True)
            assert envoy.counter("outlier_detection.ejections_enforced_total") >= 1


def test_a_gateway_of_another_authority_gets_no_call(edge: Edge, tmp_path: Path) -> None:
    addresses = [edge.gateways[0].addresses["https"]]
    with closing(Envoy(tmp_path / "edge", addresses, edge.envoy.ca_file, None)) as envoy:
        envoy.wait_ready()
        with connect(envoy) as peer:
            assert ask(peer, "faas.example.com/function/mirror").status == 503
        assert envoy.counter("membership_healthy") == 0


def test_a_bad_configuration_keeps_envoy_from_starting(edge: Edge, tmp_path: Path) -> None:
    hosts = {"a.test": {"function": "a", "signature": {**SIGNATURE, "secret_env": "UNSET"}}, "b.test": {}}
    addresses = [edge.gateways[0].addresses["https"]]
    with closing(Envoy(tmp_path / "edge", addresses, edge.provider.ca_file, hosts)) as envoy:
        assert envoy.process.wait(2 * DEADLINE) == 1
        assert (
            'host "a.test": the variable UNSET is unset' in envoy.output and 'host "b.test"' in envoy.output
        )
