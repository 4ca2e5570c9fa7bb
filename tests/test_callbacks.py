"""Where callbacks may go, and how they travel. Every URL here leads to a server that the test has started.

Link-local and metadata addresses are left to the policy's unit tests, which open no socket.
"""

from __future__ import annotations

import json
import select
import socket
import ssl
from pathlib import Path

import pytest

from async_fixtures import post, submit
from harness import DEADLINE, Launcher, Up, eventually, python_command, write_files
from job_fixtures import JOB_FILES, job, reaching, runs
from python_fixtures import CHUNKED, Peer, StandIn, last, redirect
from split_rig import Site, Wiretap, refusal
from test_up_certificates import self_signed

SERVER = """
    import http.server, os, pathlib

    class Vault(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            pathlib.Path("breached").touch()
            self.send_error(400)

    if os.fork():
        os.wait()
    else:
        server = http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Vault)
        pathlib.Path("port").write_text(os.environ["PORT"])
        server.serve_forever()
"""
VAULT = {
    "fprocess": python_command("vault.py"),
    "environment": {"mode": "http"},
    "annotations": {"com.qfaas.callers": "job"},
}
CAT = {"cat": {"fprocess": "cat"}}
TWO_TRIES = {"QFAAS_CALLBACK_ATTEMPTS": "2"}


def certificate(folder: Path, name: str) -> tuple[str, str]:
    key = ["ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    return self_signed(folder, name, key, "subjectAltName=DNS:hooks.test")


def secure_receiver(folder: Path, name: str) -> StandIn:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / f"{name}.pem", folder / f"{name}-key.pem")
    return StandIn(tls=context)


@pytest.fixture(scope="module")
def up(launch_shared: Launcher, own_names: dict[str, str]) -> Up:
    folder = launch_shared.folder
    system, own, _ = (certificate(folder, name)[0] for name in ("system", "own", "stranger"))
    trust = {"SSL_CERT_FILE": system, "QFAAS_CALLBACK_CA": own}
    return launch_shared(
        {"job": job(folder), "vault": VAULT},
        files={**JOB_FILES, "vault.py": SERVER},
        env={**own_names, **TWO_TRIES, **trust, "basic_auth": "false"},
    )


def fate(up: Up, callback: str, target: str = "job", **options: object) -> str:
    return reaching(up, submit(up, target, callback, **options), "callback", "delivered", "failed")[
        "callback"
    ]


def refused(up: Up, callback: str, target: str = "job/refused") -> str:
    response = post(up, target, headers={"X-Callback-Url": callback})
    assert (response.status_code, response.headers.get("X-Qfaas-Error")) == (403, "callback-refused")
    return response.text


def port(up: Up, listener: str) -> str:
    return up.addresses[listener].rpartition(":")[2]


def test_a_callback_is_a_post_of_the_answer_on_a_kept_connection(up: Up, receiver: StandIn) -> None:
    url = f"http://me:p%40ss@hooks.test:{receiver.port}/done?token=a%2Fb"
    answer = {"X-Tag": "kept", "X-Forwarded-For": "forged", "Host": "forged"}
    call = submit(up, "job", url, data="é".encode(), params={"headers": json.dumps(answer)})
    reaching(up, call, "callback", "delivered")
    ((method, target, headers, body),) = receiver.calls
    assert (method, target, body.decode()) == ("POST", "/done?token=a%2Fb", "é")
    assert (headers["Host"], headers["Authorization"]) == (
        f"hooks.test:{receiver.port}",
        "Basic bWU6cEBzcw==",
    )
    assert (headers["X-Call-Id"], headers["X-Function-Status"]) == (call, "200")
    assert (headers["X-Tag"], headers["X-Forwarded-For"]) == ("kept", None)
    assert [fate(up, url) for _ in range(4)] == ["delivered"] * 4
    assert len(receiver.connections) < len(receiver.calls)
    receiver.hang_up()
    assert fate(up, url) == "delivered"


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        (last(status="503 Busy"), ("delivered", 2)),
        (last(status="429 Later"), ("delivered", 2)),
        (b"", ("delivered", 2)),
        (last(status="404 Gone"), ("failed", 1)),
    ],
    ids=["503", "429", "hang-up", "404"],
)
def test_only_what_may_pass_is_tried_again(
    up: Up, receiver: StandIn, first: bytes, expected: tuple[str, int]
) -> None:
    receiver.script = [first]
    assert (fate(up, receiver.url), len(receiver.calls)) == expected


def test_no_redirect_is_followed(up: Up, receiver: StandIn) -> None:
    receiver.script = [redirect(307, f"{receiver.url}/elsewhere")]
    assert (fate(up, receiver.url), [call.target for call in receiver.calls]) == ("failed", ["/"])
    up.wait_output("Redirects are not followed")


def test_an_answer_without_end_is_dropped(up: Up, receiver: StandIn) -> None:
    written = []

    def flood(peer: Peer) -> None:
        peer.record()
        peer.wfile.write(CHUNKED)
        for _ in range(4096):
            written.append(peer.wfile.write(b"10000\r\n%b\r\n" % bytes(0x10000)))

    receiver.script = [flood]
    assert fate(up, receiver.url) == "delivered"
    assert len(written) < 1024


def test_a_silent_receiver_is_given_up_and_asked_again(launch: Launcher, receiver: StandIn) -> None:
    up = launch(CAT, args=["--callback-timeout", "1s"])
    receiver.script = [lambda peer: (peer.record(), peer.rfile.read(1))]
    assert fate(up, receiver.url, "cat") == "delivered"
    assert len(receiver.calls) >= 2


@pytest.mark.parametrize("authority", ["system", "own"])
def test_https_trusts_the_system_and_the_operator(up: Up, authority: str) -> None:
    with secure_receiver(up.folder, authority) as receiver:
        assert fate(up, f"https://hooks.test:{receiver.port}/", data="secret") == "delivered"
        assert [call.body for call in receiver.calls] == [b"secret"]


@pytest.mark.parametrize(("authority", "host"), [("stranger", "hooks.test"), ("own", "other.test")])
def test_https_sends_nothing_to_an_unproven_receiver(up: Up, authority: str, host: str) -> None:
    with secure_receiver(up.folder, authority) as receiver:
        if authority == "own":  # Its kept connection is not for another name.
            assert fate(up, f"https://hooks.test:{receiver.port}/") == "delivered"
        assert fate(up, f"https://{host}:{receiver.port}/", data="secret") == "failed"
        assert b"secret" not in [call.body for call in receiver.calls]
    up.wait_output("certificate is not trusted")


@pytest.mark.parametrize("route", ["function", "async-function", "chain"])
def test_a_public_function_gets_it_as_an_anonymous_call(up: Up, route: str) -> None:
    servers = ["http://gateway:8080", up.url, up.tls_url, f"http://hooks.test:{port(up, 'http')}"]
    for number, server in enumerate(servers):
        path = f"/{route}-{number}"
        call = submit(up, "job", f"{server}/{route}/job{path}", data="result")
        (run,) = eventually(lambda path=path: runs(up, path), f"the callback to {server}")
        assert (run["body"], run["x-call-id"], run["x-function-status"]) == ("result", call, "200")
        assert (run["x-function-async-id"], run.get("x-qfaas-caller")) == (call, None)


def test_a_callback_cannot_cause_another(up: Up) -> None:
    again = "http://gateway:8080/async-function/job/loop"
    submit(up, "job", again, params={"headers": json.dumps({"X-Callback-Url": again})})
    (run,) = eventually(lambda: runs(up, "/loop"), "the callback")
    assert "callback" not in reaching(up, run["x-qfaas-async-id"], "state", "succeeded")


def test_the_gateways_own_doors_are_refused_before_the_call_is_stored(up: Up) -> None:
    for url, cause in [
        (f"{up.url}/system/functions", "not to a function"),
        (f"http://[::ffff:127.0.0.1]:{port(up, 'http')}/system/functions", "not to a function"),
        (f"https://localhost:{port(up, 'https')}/", "not to a function"),
        (f"http://{up.addresses['metrics']}/metrics", "a port of the gateway's own"),
        (f"http://{up.addresses['worker']}/function/job", "a port of the gateway's own"),
        ("http://gateway:8080/function/vault", "private"),
        (f"{up.url}/async-function/vault.openfaas-fn", "private"),
        (f"{up.url}/chain/job,vault", "private"),
    ]:
        assert cause in refused(up, url), url
    for url in ("/done", f"ftp://{up.addresses['http']}/", f"http://127.1:{port(up, 'http')}/"):
        response = post(up, "job/refused", headers={"X-Callback-Url": url})
        assert (response.status_code, response.headers["X-Qfaas-Error"]) == (400, "bad-callback-url")
    reaching(up, submit(up, "job"), "state", "succeeded")
    assert runs(up, "/refused") == []


def test_a_functions_own_port_is_closed(up: Up) -> None:
    own = (up.folder / "port").read_text()
    assert [fate(up, f"http://{host}:{own}/") for host in ("127.0.0.1", "hooks.test")] == ["failed"] * 2
    up.wait_output("a function's own port")
    assert not (up.folder / "breached").exists()


def test_the_api_turns_away_a_callback_that_comes_by_an_unknown_way(up: Up) -> None:
    ingress = Wiretap(up.addresses["http"])
    try:
        deployment = {"service": "planted", "envProcess": "cat"}
        assert fate(up, f"http://{ingress.address}/system/functions", json=deployment) == "failed"
        assert any(b"callback-refused" in stream for stream in ingress.recording)
    finally:
        ingress.close()
    assert "planted" not in up.session.get(f"{up.url}/system/functions", timeout=DEADLINE).text


def test_the_address_is_checked_again_at_each_attempt(
    launch: Launcher, own_names: dict[str, str], receiver: StandIn
) -> None:
    name = Path(own_names["NAMES"]) / "moving.test"
    name.write_text("127.0.0.1")
    up = launch(CAT, args=["--callback-allow", "127.0.0.1"], env=own_names)

    def move(peer: Peer) -> None:
        peer.record()
        name.write_text("127.0.0.2")
        peer.wfile.write(b"HTTP/1.1 503 Later\r\nContent-Length: 0\r\n\r\n")

    receiver.script = [move]
    with socket.create_server(("127.0.0.2", receiver.port)) as unlisted:
        assert (fate(up, f"http://moving.test:{receiver.port}/", "cat"), len(receiver.calls)) == ("failed", 1)
        assert select.select([unlisted], [], [], 0)[0] == []
    up.wait_output("QFAAS_CALLBACK_ALLOW")


def test_a_list_admits_its_entries_and_public_functions(
    launch: Launcher, own_names: dict[str, str], receiver: StandIn
) -> None:
    up = launch(CAT, env={**own_names, "QFAAS_CALLBACK_ALLOW": f"*.hooks.test, hooks.test:{receiver.port}"})
    assert fate(up, f"http://hooks.test:{receiver.port}/", "cat") == "delivered"
    assert fate(up, "http://gateway:8080/function/cat", "cat") == "delivered"
    for url in (receiver.url, f"http://other.test:{receiver.port}/"):
        assert "QFAAS_CALLBACK_ALLOW" in refused(up, url, "cat")


def test_a_provider_that_runs_apart_is_closed_and_so_are_its_functions(site: Site) -> None:
    write_files(site.folder, {"vault.py": SERVER})
    provider = site.provider({**CAT, "vault": VAULT})
    gateway = site.gateway(provider.addresses["http"])
    assert "the provider" in refused(gateway, f"{provider.url}/system/functions", "cat")
    assert fate(gateway, f"http://127.0.0.1:{(site.folder / 'port').read_text()}/", "cat") == "failed"
    assert not (site.folder / "breached").exists()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("ALLOW", "https://hooks.test/", "it is a URL"),
        ("CA", "stack.yml", "--callback-ca"),
        ("TIMEOUT", "0", "0s"),
    ],
)
def test_a_wrong_setting_stops_the_start(launch: Launcher, name: str, value: str, cause: str) -> None:
    assert cause in refusal(launch(CAT, env={f"QFAAS_CALLBACK_{name}": value}, wait=False))
