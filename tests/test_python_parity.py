"""The same calls through `requests` and `qfaas`: what arrives, and what returns."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Callable
from typing import Any

import pytest
import requests

import qfaas
from python_fixtures import CHUNKED, Arrival, Fence, StandIn, last, redirect

URL = "http://gateway:8080/function/echo"
Client = Any


class Rig:
    """`requests` reaches `gateway:8080` over TCP. So does `qfaas`, unless there is a handler."""

    def __init__(self, gateway: StandIn, ours: StandIn) -> None:
        self._servers = {requests: gateway, qfaas: ours}

    def compare(self, use: Callable[[Client], object], script: Any = ()) -> Any:
        outcomes = []
        for client, server in self._servers.items():
            server.calls, server.script = [], list(script)
            try:
                result = use(client)
            except requests.RequestException as error:
                result = {kind.__name__ for kind in type(error).__mro__ if kind.__module__[:8] == "requests"}
            outcomes.append((result, [comparable(call) for call in server.calls]))
        assert outcomes[1] == outcomes[0]
        assert outcomes[0][1], "no call arrived"
        return outcomes[0][0]


def comparable(call: Arrival) -> object:
    headers = {name.lower(): call.headers.get_all(name) for name in call.headers}
    for name in ("user-agent", "connection"):
        headers.pop(name, None)
    if "gzip" in headers.get("accept-encoding", [""])[0]:
        del headers["accept-encoding"]  # `requests` adds brotli and zstd where they are installed.
    return re.sub(
        "[0-9a-f]{32}", "BOUNDARY", repr((call.method, call.target, sorted(headers.items()), call.body))
    )


@pytest.fixture(params=["handler", "http"])
def rig(request: pytest.FixtureRequest, fence: Fence) -> Rig:
    gateway = fence.server(("gateway", 8080))
    return Rig(gateway, request.getfixturevalue("handler") if request.param == "handler" else gateway)


def sign(request: Any) -> Any:
    request.headers["X-Signature"] = (
        f"{request.method} {request.path_url} {request.headers['Content-Length']}"
    )
    request.url += "&signed=1"
    return request


def named_file() -> io.BytesIO:
    file = io.BytesIO(b"\x00\xff")
    file.name = '/some/where/r"é.bin'
    return file


ARGUMENTS: list[Callable[[], dict[str, Any]]] = [
    lambda: {},
    lambda: {"params": {"a": [1, 2], "b": None, "c": "é &+%20~*", "d": True, "e[]": b"\xff"}},
    lambda: {"params": [("a", "1"), ("a", b"2")]},
    lambda: {"params": "raw=a b&c[]=%7e"},
    lambda: {"data": "tëxt"},
    lambda: {"data": ""},
    lambda: {"data": b"\x00\xff" * 100_000},
    lambda: {"data": bytearray(b"array")},
    lambda: {"data": {"a": ["1", "2"], "b": None, "c": "é ="}},
    lambda: {"data": [("a", 1), ("a", 2.5)]},
    lambda: {"data": io.BytesIO(b"from a file")},
    lambda: {"data": (piece for piece in [b"a", b"", "bç"])},
    lambda: {"json": {"é": [1.5, None]}},
    lambda: {"json": {}, "data": {}},
    lambda: {"json": False, "headers": {"content-type": "application/x-flag", "X-Tag": b"p"}},
    lambda: {"json": 1, "data": "wins"},
    lambda: {"headers": {"Accept": None, "X-Latin": "é", "X-Empty": "", "Host": "shop.test"}},
    lambda: {"files": {"upload": named_file(), "text": "plain", "nothing": None}},
    lambda: {"files": [("a", ("a.csv", "1,2", "text/csv", {"Expires": "0"})), ("a", (None, b"field"))]},
    lambda: {"files": {"a": io.BytesIO(b"1")}, "data": {"tags": ["x", 2], "é": b"y", "no": None}},
    lambda: {"cookies": {"a": "1", "b": "two"}},
    lambda: {"cookies": requests.cookies.cookiejar_from_dict({"a": "1"})},
    lambda: {"cookies": {"a": "1"}, "headers": {"Cookie": "mine=1"}},
    lambda: {"auth": ("usér", "pass:word")},
    lambda: {"auth": requests.auth.HTTPBasicAuth("a", b"b"), "headers": {"Authorization": "loses"}},
    lambda: {"auth": sign, "json": [1]},
]


@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_arguments(rig: Rig, arguments: Callable[[], dict[str, Any]]) -> None:
    assert rig.compare(lambda client: client.post(f"{URL}?q=1", **arguments()).status_code) == 200


def test_verbs(rig: Rig) -> None:
    verbs = ("get", "post", "put", "patch", "delete", "head", "options")
    rig.compare(lambda client: [getattr(client, verb)(URL).request.method for verb in verbs])
    rig.compare(lambda client: client.request("put", URL, data="a").text)
    rig.compare(lambda client: (client.get(URL, {"a": 1}).url, client.post(URL, None, [1]).json()))


@pytest.mark.parametrize(
    "url",
    [
        f"{URL}/a%2Fb c/é?q=1%2b1&q=&flag#fragment",
        f"{URL}/%7euser/%41/[x]/a|b^c\\d?x=[1]&y={{2}}",
        f"{URL}/a/./b/../c//d/..?dots=/../",
        f"{URL}/100%/x",
        "  HTTP://us%65r:p%40ss@GATEWAY:8080/function/echo",
    ],
)
def test_urls(rig: Rig, url: str) -> None:
    assert rig.compare(lambda client: client.get(url).ok) is True


def raw_deflate(data: bytes) -> bytes:
    return zlib.compress(data)[2:-4]


def view(response: Any) -> object:
    try:
        parsed = response.json()
    except requests.JSONDecodeError as error:
        parsed = str(error)
    try:
        response.raise_for_status()
    except requests.HTTPError as error:
        parsed = parsed, str(error)
    names = "status_code reason ok url content text encoding is_redirect is_permanent_redirect links"
    lines = list(response.iter_lines()), list(response.iter_lines(decode_unicode=True))
    plain = [getattr(response, name) for name in names.split()], dict(response.headers), bool(response)
    return plain, parsed, lines, list(response.iter_content(3)), response.cookies.get_dict(), repr(response)


@pytest.mark.parametrize(
    "answer",
    [
        last('{"a": "é"}'.encode(), "Content-Type: application/json"),
        last('{"a": "é"}'.encode("utf-16")),
        last("é\r\nb\n\nc".encode("latin-1"), "Content-Type: text/plain"),
        last("é\n".encode(), 'Content-Type: text/html; charset="UTF-8"', status="201 Created"),
        last(b"\xff", "Content-Type: text/plain; charset=ascii", status="404 Not Found"),
        last("Grüße aus Köln, naïve café".encode(), status="503 Busy Now"),
        last(b"", "X-Tag: p", "x-tag: q", status="204 No Content"),
        last(b"", "Set-Cookie: a=1; Expires=Wed, 01 Jan 2131 00:00:00 GMT", "Set-Cookie: b=2; Path=/"),
        last(b"", 'Link: <http://a.test/?p=2>; rel="next", <http://a.test/?p=9>; rel=last; title="z"'),
        last(gzip.compress(b"[1]" + b" " * 600_000), "Content-Encoding: gzip"),
        last(zlib.compress(b"[1]"), "Content-Encoding: deflate"),
        last(raw_deflate(b"[1, 2]"), "Content-Encoding: deflate"),
        last(b"not gzip", "Content-Encoding: gzip"),
        redirect(308, "/elsewhere"),
        CHUNKED + b"1\r\na\r\n",
        last(b"abc")[:-1],
        b"",
    ],
    ids=lambda answer: f"{len(answer)} bytes",
)
def test_answers(rig: Rig, answer: bytes) -> None:
    rig.compare(lambda client: view(client.get(URL, allow_redirects=False)), [answer])


def test_streams(rig: Rig) -> None:
    def in_parts(client: Client) -> object:
        with client.get(URL, stream=True) as response:
            return next(response.iter_content(10)), [len(piece) for piece in response.iter_content(300_000)]

    def as_file(client: Client, decode: bool) -> object:
        raw = client.get(URL, stream=True).raw
        raw.decode_content = decode
        return raw.read(2), raw.read()

    assert rig.compare(in_parts, [last(bytes(700_000))])[1] == [300_000, 300_000, 99_990]
    compressed = [last(gzip.compress(b"plain"), "Content-Encoding: gzip")]
    assert rig.compare(lambda client: as_file(client, False), compressed)[0] == b"\x1f\x8b"
    assert rig.compare(lambda client: as_file(client, True), compressed) == (b"pl", b"ain")


@pytest.mark.parametrize("head", [b"", CHUNKED + b"1\r\na\r\n"], ids=["before the head", "in the body"])
def test_silence(fence: Fence, head: bytes) -> None:
    server = fence.server()
    server.usual = lambda peer: (peer.wfile.write(head), peer.rfile.read(1))
    timeout = (60, 2 if head else 0.05)
    with pytest.raises(requests.RequestException) as theirs:
        requests.get(server.url, timeout=timeout)
    with pytest.raises(requests.Timeout) as ours:
        qfaas.get(server.url, timeout=timeout)
    assert isinstance(ours.value, theirs.type)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_redirects(rig: Rig, status: int, method: str) -> None:
    def follow(client: Client) -> object:
        response = client.request(method, f"{URL}/a/", data=io.BytesIO(b"body"), auth=("a", "b"))
        return response.url, response.text, [(it.status_code, it.url, it.text) for it in response.history]

    script = [redirect(status, "../b é?c", "Set-Cookie: seen=1; Path=/"), redirect(status, "/function/next")]
    assert rig.compare(follow, script)[0].endswith("/function/next")


def test_a_session_keeps_defaults_and_cookies(rig: Rig) -> None:
    def converse(client: Client) -> object:
        seen = []
        with client.Session() as session:
            session.headers.update({"X-Team": "a", "X-Dropped": "b"})
            session.params = {"key": "k", "page": 1}
            session.auth = ("user", "password")
            session.hooks["response"].append(lambda response, **_: seen.append(response.status_code))
            session.cookies.set("mine", "0")
            session.get(URL, params={"page": None, "q": "x"}, headers={"x-dropped": None})
            session.get(f"{URL}/deep/page", cookies={"once": "1"}, auth=("other", ""))
            session.post(URL, json=1)
            client.get(URL)
            return session.cookies.get_dict(), seen

    script = [
        last(b"", "Set-Cookie: a=1; Path=/", "Set-Cookie: deep=2; Path=/function/echo/deep"),
        last(b"", "Set-Cookie: a=; Path=/; Max-Age=0", "Set-Cookie: foreign=3; Domain=other.test"),
    ]
    assert rig.compare(converse, script) == ({"mine": "0", "deep": "2"}, [200] * 3)
