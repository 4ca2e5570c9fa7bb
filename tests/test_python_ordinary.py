"""The Python library as an ordinary HTTP client: on stock OpenFaaS, and for other servers."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import os
import select
import socket
import ssl
from pathlib import Path

import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import qfaas
from harness import DEADLINE
from python_fixtures import Fence, Peer, StandIn, cat, last, redirect
from qfaas import _context, exceptions

pytestmark = pytest.mark.usefixtures("fence")

SHOP = ("shop.test", 443)


@pytest.fixture(scope="module")
def pem(tmp_path_factory: pytest.TempPathFactory) -> str:
    """A key and its self-signed certificate for shop.test."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=shop.test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("shop.test")]), False)
    encoding = serialization.Encoding.PEM
    path = tmp_path_factory.mktemp("tls") / "shop.pem"
    path.write_bytes(
        key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        + builder.sign(key, hashes.SHA256()).public_bytes(encoding)
    )
    return str(path)


def identity(pem: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


def test_on_stock_openfaas_names_go_to_its_gateway(fence: Fence, monkeypatch: pytest.MonkeyPatch) -> None:
    default, named = fence.server(("gateway.openfaas", 8080)), fence.server()
    token = _context.enter({"x-call-id": "call-1"}.get)
    try:
        response = qfaas.post("echo/a", json=1)
        monkeypatch.setenv("OPENFAAS_URL", f"{named.url}/faas/")
        qfaas.get("echo")
    finally:
        _context.leave(token)
    assert (response.route, response.transport, response.json()) == ("http", None, 1)
    arrived = [(call.target, call.headers["X-Call-Id"]) for call in default.calls + named.calls]
    assert arrived == [("/function/echo/a", "call-1"), ("/faas/function/echo", "call-1")]


def test_a_call_to_this_machine_is_not_sent_to_a_gateway_elsewhere(
    fence: Fence, monkeypatch: pytest.MonkeyPatch
) -> None:
    local, remote = fence.server(("localhost", 8080)), fence.server(("faas.example.test", 80))
    monkeypatch.setenv("QFAAS_GATEWAY", "http://faas.example.test")
    qfaas.get("http://localhost:8080/function/local")
    qfaas.get("http://gateway:8080/function/remote")
    assert [call.target for call in local.calls] == ["/function/local"]
    assert [(it.target, it.headers["Host"]) for it in remote.calls] == [
        ("/function/remote", "faas.example.test")
    ]


@pytest.mark.parametrize("variable", ["QFAAS_PROXY", "QFAAS_GATEWAY"])
def test_nor_to_a_proxy_or_another_gateway_on_this_machine(
    fence: Fence, monkeypatch: pytest.MonkeyPatch, variable: str
) -> None:
    local, other = fence.server(("localhost", 8080)), fence.server()
    monkeypatch.setenv(variable, other.url)
    assert qfaas.get("http://localhost:8080/function/local").route == "http"
    assert (len(local.calls), other.calls) == (1, [])


def test_the_default_ports_of_this_machine_are_one_gateway(
    fence: Fence, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("QFAAS_PROXY", fence.server().url)
    monkeypatch.setenv("QFAAS_GATEWAY", "https://localhost:8443")
    assert qfaas.get("http://127.0.0.1:8080/function/echo").route == "proxy"


@pytest.mark.parametrize(("variable", "route"), [("QFAAS_PROXY", "proxy"), ("OPENFAAS_URL", "http")])
def test_an_address_needs_no_scheme(
    fence: Fence, monkeypatch: pytest.MonkeyPatch, variable: str, route: str
) -> None:
    server = fence.server()
    monkeypatch.setenv(variable, f"127.0.0.1:{server.port}")
    assert (qfaas.get("echo").route, server.calls[0].target) == (route, "/function/echo")


def test_a_bad_variable_is_named(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("QFAAS_GATEWAY", "localhost:8443")
    with pytest.raises(exceptions.InvalidURL, match="QFAAS_GATEWAY must be a URL"):
        qfaas.get("echo")


def test_qfaas_proxy_by_url_or_socket(fence: Fence, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    with StandIn(tmp_path / "p") as by_socket:
        by_url = fence.server()
        for server, address in ((by_socket, str(tmp_path / "p")), (by_url, by_url.url)):
            monkeypatch.setenv("QFAAS_PROXY", address)
            assert qfaas.get("echo").route == "proxy"
            assert [call.target for call in server.calls] == ["/function/echo"]
        assert by_url.calls[0].headers["Host"] == f"127.0.0.1:{by_url.port}"


def test_a_connection_is_kept_and_replaced_once_closed(fence: Fence) -> None:
    server = fence.server()
    assert [qfaas.post(server.url, json=n).json() for n in range(3)] == [0, 1, 2]
    assert len(server.connections) == 1
    server.hang_up()
    assert qfaas.post(server.url, json=3).json() == 3
    assert len(server.calls) == 4


def test_a_server_that_is_not_there(fence: Fence) -> None:
    with pytest.raises(requests.ConnectionError, match=r"can't reach absent\.test"):
        qfaas.get("http://absent.test/")
    with socket.socket() as unheard, contextlib.ExitStack() as fillers:
        unheard.bind(("127.0.0.1", 0))
        fence.admit(unheard.getsockname()[1], ("down.test", 80))
        with pytest.raises(requests.ConnectionError, match="refused"):
            qfaas.get("http://down.test/")
        unheard.listen(0)
        for _ in range(3):
            filler = fillers.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(unheard.getsockname())
        with pytest.raises(requests.ConnectTimeout):
            qfaas.get("http://down.test/", timeout=0.1)


def test_credentials_stay_with_their_host(fence: Fence) -> None:
    first, second = fence.server(("first.test", 80)), fence.server(("second.test", 80))
    first.script = [redirect(302, "http://second.test/", "Set-Cookie: a=1")]
    qfaas.get("http://first.test/", auth=("a", "b"), headers={"Cookie": "b=2"})
    assert "Authorization" in first.calls[0].headers
    assert not {"Authorization", "Cookie"} & set(second.calls[0].headers)


def test_another_server_cannot_borrow_the_functions_identity(handler: StandIn, fence: Fence) -> None:
    other = fence.server()
    other.script = [redirect(307, "http://gateway:8080/function/private")]
    with pytest.raises(exceptions.InvalidURL, match="under this function's identity") as raised:
        qfaas.get(other.url)
    assert raised.value.response.status_code == 307
    assert handler.connections == []


def test_certificates_are_verified(fence: Fence, pem: str, monkeypatch: pytest.MonkeyPatch) -> None:
    server = fence.server(SHOP, ("other.test", 443), tls=identity(pem))
    assert qfaas.get("https://shop.test", verify=False).route == "https"
    monkeypatch.setenv("QFAAS_CA", pem)  # It vouches for the gateway only.
    for url, verify, cause in [
        ("https://shop.test", True, "self.signed"),
        ("https://other.test", pem, "mismatch"),
        ("https://shop.test", pem + ".absent", "can't read certificate authorities"),
    ]:
        with pytest.raises(requests.exceptions.SSLError, match=cause):
            qfaas.get(url, verify=verify)
    assert len(server.calls) == 1
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", pem)
    assert qfaas.get("https://shop.test").ok


def test_a_client_certificate(fence: Fence, pem: str) -> None:
    context = identity(pem)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(pem)
    fence.server(SHOP, tls=context)
    assert qfaas.get("https://shop.test", verify=pem, cert=pem).ok
    with pytest.raises(qfaas.ConnectionError):
        qfaas.get("https://shop.test", verify=pem)


def test_large_bodies_both_ways_over_one_tls_connection(fence: Fence, pem: str) -> None:
    server = fence.server(SHOP, tls=identity(pem))
    server.script = [cat, None, cat]
    options = {"data": os.urandom(12_000_000), "verify": pem, "timeout": DEADLINE}
    for _ in range(2):
        assert qfaas.post("https://shop.test", **options).content == options["data"]
    assert asyncio.run(qfaas.aio.post("https://shop.test", **options)).content == options["data"]
    assert len(server.connections) == 1


def test_a_gateway_without_quic_is_called_over_https_and_says_so(
    fence: Fence, pem: str, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture
) -> None:
    server = fence.server(SHOP, tls=identity(pem))
    monkeypatch.setenv("QFAAS_GATEWAY", "https://shop.test")
    monkeypatch.setenv("QFAAS_CA", pem)
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", server.port))
        assert [qfaas.post("echo", json=1).route for _ in range(2)] == ["https"] * 2
        assert len(silent.recv(2000)) >= 1200
    assert len(server.calls) == 2
    assert [record.getMessage()[:22] for record in caplog.records] == ["no HTTP/3 to shop.test"]


def test_proxies(fence: Fence, handler: StandIn, pem: str, monkeypatch: pytest.MonkeyPatch) -> None:
    proxy, exempt, shop = fence.server(), fence.server(("in.corp.test", 80)), fence.server(tls=identity(pem))

    def tunnel(peer: Peer) -> None:
        peer.record()
        peer.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        with socket.create_connection(("127.0.0.1", shop.port)) as far:
            other = {far: peer.connection, peer.connection: far}
            while data := (source := select.select(list(other), [], [], DEADLINE)[0][0]).recv(65536):
                other[source].sendall(data)

    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://a:b@127.0.0.1:{proxy.port}")
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8, .corp.test")
    proxy.script = [None, tunnel, last(status="407 Who")]
    for url in ("http://shop.test/a", "https://shop.test/b", "http://in.corp.test/c", "echo"):
        assert qfaas.get(url, verify=pem).ok
    with pytest.raises(requests.exceptions.ProxyError, match="407 Who"):
        qfaas.get("https://other.test/")
    assert [(call.target, call.headers["Proxy-Authorization"]) for call in proxy.calls] == [
        (target, "Basic YTpi") for target in ("http://shop.test/a", "shop.test:443", "other.test:443")
    ]
    assert "Proxy-Authorization" not in shop.calls[0].headers
    assert len(exempt.calls) == len(handler.calls) == 1


def test_a_chain_on_stock_openfaas_goes_step_by_step(fence: Fence) -> None:
    gateway = fence.server(("gateway.openfaas", 8080))
    gateway.script = [last(b"first", "Content-Type: text/x-first"), last(b"second"), last(b"third")]
    steps = ["a/x", "b", "http://gateway.openfaas:8080/function/c"]
    assert qfaas.chain(steps, json=1, method="PUT", params={"q": 1}, auth=("a", "b")).text == "third"
    assert ["Authorization" in call.headers for call in gateway.calls] == [True, False, False]
    assert [(it.method, it.target, it.headers["Content-Type"], it.body) for it in gateway.calls] == [
        ("PUT", "/function/a/x?q=1", "application/json", b"1"),
        ("POST", "/function/b", "text/x-first", b"first"),
        ("POST", "/function/c", None, b"second"),
    ]
    gateway.script = [None, last(b"declined", status="402 Payment Required")]
    with pytest.raises(qfaas.ChainError, match="step 2 of 3, b, answered 402") as raised:
        asyncio.run(qfaas.aio.chain(steps, b"order"))
    assert (raised.value.step, raised.value.callee, raised.value.response.text) == (2, "b", "declined")
    assert (len(gateway.calls), raised.value.code) == (5, None)
