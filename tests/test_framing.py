"""A message whose end is in doubt is refused, and nothing in a request leads anywhere but to its function."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from async_fixtures import wait_status
from harness import Launcher, Up
from http3_peer import Http3Peer
from split_rig import Site
from stock_provider import StockProvider
from tcp_peers import Http2Peer
from watchdog_rig import Starter
from wire_rig import PEERS, WIRE, connected, exchange, get, received, statuses, wire

CLOSE = "Connection: close"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
NO_CHUNKS = b"\r\n0\r\n\r\n"
AMBIGUOUS = {
    "length, then chunks": b"Content-Length: 5\r\n" + CHUNKED + NO_CHUNKS,
    "chunks, then length": CHUNKED + b"Content-Length: 50\r\n" + NO_CHUNKS,
    "two lengths": b"Content-Length: 0\r\nContent-Length: 50\r\n\r\n",
    "a list of lengths": b"Content-Length: 0, 50\r\n\r\n",
    "a signed length": b"Content-Length: +0\r\n\r\n",
    "a length past 64 bits": b"Content-Length: 18446744073709551616\r\n\r\n",
    "a padded length": b"Content-Length:" + b" " * 100 + b"0\r\n\r\n",
    "another coding": b"Transfer-Encoding: gzip, chunked\r\n" + NO_CHUNKS,
    "a coding after the chunks": b"Transfer-Encoding: chunked, identity\r\n" + NO_CHUNKS,
    "chunks twice": CHUNKED * 2 + NO_CHUNKS,
    "an unknown coding": b"Transfer-Encoding: xchunked\r\n" + NO_CHUNKS,
    "a space before the colon": b"Transfer-Encoding : chunked\r\n" + NO_CHUNKS,
    "a folded line": b"Transfer-Encoding:\r\n chunked\r\n" + NO_CHUNKS,
    "a bare LF": b"X-A: b\nContent-Length: 0\r\n\r\n",
    "a bare LF at the end": b"X-A: b\r\n\n",
    "a bare CR": b"X-A: b\rContent-Length: 50\r\n\r\n",
    "a NUL": b"X-A: b\0\r\n\r\n",
    "two hosts": b"Host: y\r\n\r\n",
    "a chunk longer than it says": CHUNKED + b"\r\n1\r\nab\r\n0\r\n\r\n",
    "a chunk size with 0x": CHUNKED + b"\r\n0x0\r\n\r\n",
    "a chunk size past 64 bits": CHUNKED + b"\r\n10000000000000000\r\n\r\n",
    "a bare LF after a chunk size": CHUNKED + b"\r\n1\na\r\n0\r\n\r\n",
    "a bare LF in a chunk extension": CHUNKED + b"\r\n1;x\na\r\n0\r\n\r\n",
    "a bare LF after the last chunk": CHUNKED + b"\r\n0\r\n\n",
}
OK = b"HTTP/1.1 200 OK\r\n"
AMBIGUOUS_ANSWERS = [
    OK + b"Content-Length: 0\r\nContent-Length: 2\r\n\r\nab",
    OK + b"Content-Length: 2, 2\r\n\r\nab",
    OK + b"Content-Length: +2\r\n\r\nab",
    OK + b"Transfer-Encoding: gzip, chunked\r\n" + NO_CHUNKS,
    OK + b"Transfer-Encoding: gzip\r\n\r\nab",
    OK + b"Content-Length : 2\r\n\r\nab",
    OK + b"X-A: b\r\n Content-Length: 2\r\n\r\nab",
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
]
FORKING_MODES = ["streaming", "serializing", "classic"]


@dataclass
class Door:
    """A port that takes HTTP/1.1, and the path under which it has `wire_function.py`."""

    address: str
    prefix: str
    folder: Path

    def get(self, path: str) -> bytes:
        return exchange(self.address, get(self.prefix + path, CLOSE))


@pytest.fixture(scope="module")
def gateways(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, Up]]:
    stack = {"wire": wire("wire"), "other": wire("other")}
    stack |= {mode: {"fprocess": "env", "environment": {"mode": mode}} for mode in FORKING_MODES}
    launchers = {name: Launcher(tmp_path_factory.mktemp(name)) for name in ("quic", "tls", "tcp")}
    with closing(launchers["quic"]), closing(launchers["tls"]), closing(launchers["tcp"]):
        yield {name: launch(stack, args=["--transport", name]) for name, launch in launchers.items()}


@pytest.fixture(params=["quic", "tls", "tcp"])
def up(request: pytest.FixtureRequest, gateways: dict[str, Up]) -> Up:
    (gateways[request.param].folder / "requests").unlink(missing_ok=True)
    return gateways[request.param]


@pytest.fixture(params=["quic", "tls", "tcp", "watchdog", "QFAAS_GATEWAY_URL"])
def door(request: pytest.FixtureRequest, gateways: dict[str, Up], watchdog: Starter) -> Door:
    if request.param == "watchdog":
        handler = watchdog(mode="http", fprocess=WIRE, NAME="wire").wait_healthy()
        return Door(f"127.0.0.1:{handler.port()}", "", handler.folder)
    up = gateways.get(request.param, gateways["quic"])
    (up.folder / "requests").unlink(missing_ok=True)
    is_public = request.param in gateways
    url = urlsplit(
        up.url if is_public else re.findall("QFAAS_GATEWAY_URL=(.*)", up.call("streaming").text)[0]
    )
    return Door(url.netloc, f"{url.path}/function/wire", up.folder)


def lines(folder: Path) -> list[str]:
    return [request["line"].removesuffix(" HTTP/1.1") for request in received(folder)]


def test_an_ambiguous_request_runs_nothing_and_ends_its_connection(door: Door) -> None:
    start = f"POST {door.prefix}/first HTTP/1.1\r\nHost: x\r\n".encode()
    hidden = get(f"{door.prefix}/hidden", CLOSE)
    found = {
        name: statuses(exchange(door.address, start + rest + hidden)) for name, rest in AMBIGUOUS.items()
    }
    assert found == {name: [400] for name in AMBIGUOUS}
    assert statuses(door.get("/last")) == [200]
    assert lines(door.folder) == ["GET /last"]


def test_a_body_that_looks_like_a_request_stays_a_body(door: Door) -> None:
    inner = get("/hidden") + b"\n\n"
    length, chunks = (
        b"Content-Length: %d\r\n" % len(inner),
        b"%x;a=b\r\n%b\r\n0\r\n\r\n" % (len(inner), inner),
    )
    framings = [
        length + b"\r\n" + inner,
        length * 2 + b"\r\n" + inner,
        length + b"Connection: content-length\r\n\r\n" + inner,
        length + b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n" + inner,
        length + b"Transfer_Encoding: chunked\r\n\r\n" + inner,
        CHUNKED + b"Connection: transfer-encoding\r\n\r\n" + chunks,
    ]
    start = f"GET {door.prefix}/outer HTTP/1.1\r\nHost: x\r\n".encode()
    answers = exchange(door.address, b"".join(start + rest for rest in framings) + start + b"X-A: b\n\r\n")
    assert statuses(answers) == [200] * len(framings) + [400]
    assert b"LF without CR. The call did not run" in answers
    seen = [(request["line"], request["body"]) for request in received(door.folder)]
    assert seen == [("GET /outer HTTP/1.1", inner.decode())] * len(framings)


def test_an_ambiguous_answer_is_an_error_and_answers_nobody_else(door: Door) -> None:
    for answer in AMBIGUOUS_ANSWERS:
        refusal = door.get(f"/say/{quote(answer)}")
        assert statuses(refusal) == [500] and b"may have run" in refusal, answer
    both = door.get("/say/" + quote(OK + b"Content-Length: 1\r\n" + CHUNKED + b"\r\n2\r\nab" + NO_CHUNKS))
    assert both.endswith(b"2\r\nab" + NO_CHUNKS) and b"content-length" not in both.lower()
    twice = OK + b"Content-Length: 2\r\nContent-Length: 2\r\n\r\nab" + OK + b"Content-Length: 5\r\n\r\nstale"
    answer = door.get(f"/say/{quote(twice)}")
    assert answer.endswith(b"\r\n\r\nab") and answer.lower().count(b"content-length") == 1
    assert b"GET /next" in door.get("/next")


def raw_stream(peer, fields: list[tuple[str, str]], body: bytes | None) -> bool:
    """Whether the request was refused, by a 400 or by the end of its stream or its connection."""
    encoded = [(name.encode(), value.encode()) for name, value in fields]
    if isinstance(peer, Http2Peer):
        peer.http.config.validate_outbound_headers = peer.http.config.normalize_outbound_headers = False
        stream = peer.http.get_next_available_stream_id()
    else:
        stream = peer.quic.get_next_available_stream_id()
    peer.http.send_headers(stream, encoded, body is None)
    if body is not None:
        peer.http.send_data(stream, body, True)
    if isinstance(peer, Http2Peer):
        peer.flush()
    try:
        answer = peer.finish(stream)
    except AssertionError as error:
        return "closed the connection" in str(error)
    return answer.reset or answer.status == 400


def pseudo(method: str = "POST", path: str = "/function/wire/first") -> list[tuple[str, str]]:
    return [(":method", method), (":scheme", "https"), (":authority", "x"), (":path", path)]


@pytest.mark.parametrize("protocol", [Http2Peer, Http3Peer])
def test_http2_and_http3_carry_nothing_that_http1_would_read_otherwise(up: Up, protocol: type) -> None:
    hidden = get("/hidden")
    bad_fields = [
        ("content-length", "5"),
        ("content-length", "500"),
        ("content-length", f"+{len(hidden)}"),
        ("transfer-encoding", "chunked"),
        *[(name, "close") for name in ("connection", "keep-alive", "proxy-connection", "upgrade", "te")],
        *[("x-a", f"b{mark}content-length: 0") for mark in ("\r\n", "\n", "\r", "\0")],
        ("x-a: b\r\nx-c", "d"),
        ("Content-Length", "0"),
        (":path", "/function/other"),
        (":authority", "y"),
    ]
    requests = [[*pseudo(), field] for field in bad_fields]
    requests += [[*pseudo(), ("content-length", str(len(hidden))), ("content-length", "0")]]
    requests += [[("x-a", "b"), *pseudo()]]
    requests += [pseudo(path=f"/function/wire/a{mark}b") for mark in (" HTTP/1.1\r\nX-A: ", "\n", "\0", " ")]
    requests += [pseudo(method=method) for method in ("GET /hidden HTTP/1.1\r\nX-A:", "GET\0", "")]
    # A function that answers this at once would wait for the body, and take the next call for it.
    requests += [
        [*pseudo("CONNECT", "/function/wire/hasty"), (":protocol", "websocket"), ("content-length", "43")]
    ]
    for fields in requests:
        with connected(protocol, up) as peer:
            assert raw_stream(peer, fields, hidden), fields
    with connected(protocol, up) as peer:
        # This call may run before its body is found to be too long, and then it has none.
        raw_stream(peer, [*pseudo(path="/function/wire/empty"), ("content-length", "0")], hidden)
        assert not raw_stream(peer, pseudo(path="/function/wire/last"), hidden)
    seen = {(request["line"], request["body"]) for request in received(up.folder)}
    assert seen - {("POST /empty HTTP/1.1", "")} == {("POST /last HTTP/1.1", hidden.decode())}


CLIMBS = ["../other", "%2e%2e/other", "..%2Fother", "%2E%2E%2f..%2ffunction/other", "a%2Fb/../../other"]


def test_only_the_first_name_in_the_path_chooses_the_function(up: Up) -> None:
    def reached(target: str, *fields: str) -> tuple[str, str] | int:
        answer = exchange(up.addresses["http"], get(target, *fields, CLOSE))
        if statuses(answer) != [200]:
            return statuses(answer)[0]
        seen = json.loads(answer.partition(b"\r\n\r\n")[2])
        return seen["function"], seen["line"].split(" ")[1]

    for path in [*CLIMBS, "/function/other", "..\\other", "..;/other", "%0d%0aHost:%20other"]:
        assert reached(f"/function/wire/{path}") == ("wire", f"/{path}")
        assert reached(f"/chain/wire{quote('/' + path, safe='')}") == ("wire", f"/{path}")
    assert reached("http://other/function/wire/a") == ("wire", "/a")
    assert reached("/function/wire", "X-Original-Url: /function/other") == ("wire", "/")
    assert reached("/chain/wire/%20HTTP/1.1%0D%0A") == ("wire", "/%20HTTP/1.1%0D%0A")
    names = ["wire%2F..%2Fother", "../function/other", "./other", "/other", "%6Fther", "other.elsewhere"]
    for name in [*names, "wire.openfaas-fn.other", "other;", "other%00", "wire@other"]:
        assert reached(f"/function/{name}") == 404, name
    assert reached("//function/other") == reached("/healthz/../function/other") == 404
    for path in CLIMBS:
        wait_status(up, queued(up, f"wire/{path}"), state="succeeded")
    assert lines(up.folder)[-len(CLIMBS) :] == [f"POST /{path}" for path in CLIMBS]
    assert {request["function"] for request in received(up.folder)} == {"wire"}


def queued(gateway: Up, target: str) -> str:
    request = get(f"/async-function/{target}", CLOSE).replace(b"GET", b"POST", 1)
    return re.findall("x-qfaas-async-id: (.*)\r", exchange(gateway.addresses["http"], request).decode())[0]


def test_a_stock_provider_is_sent_no_path_that_it_could_clean_into_another(site: Site) -> None:
    with closing(StockProvider()) as provider:
        provider.add("echo")
        provider.add("other")
        gateway = site.gateway(provider.address, basic_auth="true", secret_mount_path="secrets")
        for path in CLIMBS:
            step = quote(f"echo/{path}", safe="")
            for target in f"/function/echo/{path}", f"http://x/function/echo/{path}", f"/chain/{step}":
                assert statuses(exchange(gateway.addresses["http"], get(target, CLOSE))) == [400], target
            wait_status(gateway, queued(gateway, f"echo/{path}"), lastStatus=400)
        for name in "..", "%2e%2e", "echo%2F..%2Fother", "other%3Fnamespace=x", "echo.x&namespace=y":
            assert statuses(exchange(gateway.addresses["http"], get(f"/function/{name}/a", CLOSE))) == [404]
        assert provider.seen("/function/") == []
        # A call that comes before the provider's lists has its function looked up.
        assert set(provider.seen("/system/function/")) == set(
            provider.seen("/system/function/echo?namespace=openfaas-fn&")
        )
        assert gateway.call("echo/a%2Fb").ok


PROXY_HEADERS = [
    "proxy",
    "PROXY",
    "pRoXy",
    "http-proxy",
    "HTTP_PROXY",
    "_proxy",
    "-proxy",
    "proxy_",
    "proxy.",
]


def proxies(environment: str) -> list[str]:
    assert "Http_X_Seen=1" in environment
    return re.findall(r"(?im)^(?:https?|all|no)_proxy=.*", environment)


@pytest.mark.parametrize("mode", FORKING_MODES)
def test_no_header_or_path_sets_a_forked_functions_proxy(
    gateways: dict[str, Up], watchdog: Starter, mode: str
) -> None:
    fields = [("x-seen", "1"), *[(name, "http://proxy.invalid") for name in PROXY_HEADERS]]
    for protocol in PEERS:
        with connected(protocol, gateways["quic"]) as peer:
            answer = peer.request("GET", f"/function/{mode}", [(name.lower(), it) for name, it in fields])
            assert proxies(answer.body.decode()) == []
            assert peer.request("GET", f"/function/{mode}/%00HTTP_PROXY=a").status == 400
    handler = watchdog(mode=mode, fprocess="env")
    request = get("/", CLOSE, *[f"{name}: {value}" for name, value in fields])
    assert proxies(exchange(f"127.0.0.1:{handler.port()}", request).decode()) == []
