"""`qfaas gateway` in front of `qfaas provider`."""

from __future__ import annotations

import base64
import json
import signal
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import pytest

from harness import DEADLINE, Up, eventually, need, write_files
from split_rig import Site, Wiretap, read_until, refusal, series
from stock_provider import StockProvider
from up_fixtures import FILES, held_call, in_api, in_stack, steady_calls, wait_no_workers

PINNED = {"secret_mount_path": "data"}
"""The provider's data folder has all that a gateway needs."""

FUNCTIONS = {
    "caller": {"fprocess": "sh -c 'curl -sS --unix-socket $QFAAS_SOCKET http://gateway/function/who'"},
    "who": {"fprocess": "printenv Http_X_Qfaas_Caller"},
    "cat": {"fprocess": "cat"},
}


@pytest.fixture(autouse=True, scope="module")
def curl() -> None:
    need("curl")


@dataclass
class Pair:
    provider: Up
    path: Wiretap
    gateway: Up


@pytest.fixture(scope="module")
def pair(site_shared: Site) -> Iterator[Pair]:
    write_files(site_shared.folder, FILES)
    provider = site_shared.provider(FUNCTIONS)
    with closing(Wiretap(provider.addresses["http"])) as path:
        yield Pair(provider, path, site_shared.gateway(path.address, **PINNED))


def chains(gateway: Up) -> bool:
    return gateway.call("caller").text == "caller.openfaas-fn\n"


def calls_to(gateway: Up, name: str) -> float:
    # The parser gives every counter this suffix.
    return series(gateway, "gateway_function_invocation_started_total")[(f"{name}.openfaas-fn",)]


def assert_all_tls(recording: list[bytes]) -> None:
    """Every byte lies in a TLS record, and only the greetings are of a kind that is not encrypted."""
    assert recording
    for stream in recording:
        kinds, position = [], 0
        while position + 5 <= len(stream):
            kinds.append(stream[position])
            position += 5 + int.from_bytes(stream[position + 3 : position + 5], "big")
        assert kinds[0] == 22 and set(kinds[1:]) <= {20, 23}, stream[:80]


def test_the_first_call_needs_no_handshake_and_goes_around_the_provider(pair: Pair) -> None:
    assert pair.gateway.deploy("fresh", envProcess="cat").status_code == 202
    connections = len(pair.path.recording)
    answer = pair.gateway.call("fresh", "POST", data="hello")
    assert (answer.text, answer.headers["X-Qfaas-Transport"]) == ("hello", "quic-0rtt")
    assert len(pair.path.recording) == connections


def test_a_change_holds_for_the_very_next_call(pair: Pair) -> None:
    for name in ("one", "two", "three"):
        assert pair.gateway.deploy(name, envProcess=f"echo {name}").status_code == 202
        assert pair.gateway.call(name).text == f"{name}\n"
        assert pair.gateway.delete(name).status_code == 202
        assert pair.gateway.call(name).status_code == 404


def test_functions_call_each_other_through_this_gateway(pair: Pair) -> None:
    before = calls_to(pair.gateway, "who")
    assert chains(pair.gateway)
    assert calls_to(pair.gateway, "who") == before + 1


def test_a_call_wakes_a_function_at_zero(pair: Pair) -> None:
    assert pair.gateway.api("POST", "/system/scale-function/cat", json={"replicas": 0}).ok
    assert series(pair.gateway, "gateway_service_count")[("cat.openfaas-fn",)] == 0
    assert pair.gateway.call("cat", "POST", data="awake").text == "awake"


def test_an_update_fails_no_call(pair: Pair) -> None:
    assert pair.gateway.deploy("server", **in_api(VERSION="1")).ok
    with steady_calls(pair.gateway, "server") as answers:
        assert pair.gateway.update("server", **in_api(VERSION="2")).ok
        eventually(lambda: answers[-1].json()["version"] == "2", "the new version")


def test_the_authority_vouches_for_the_gateways_https(pair: Pair) -> None:
    url = f"{pair.gateway.tls_url}/function/cat"
    assert (
        pair.gateway.session.post(url, "x", verify=str(pair.provider.ca_file), timeout=DEADLINE).text == "x"
    )


def test_nothing_crosses_in_plain_text(pair: Pair) -> None:
    value = "a-value-that-nobody-may-see"
    assert pair.gateway.api("POST", "/system/secrets", json={"name": "key", "value": value}).ok
    assert pair.gateway.deploy("reader", envProcess="sh -c 'cat $QFAAS_SECRETS_DIR/key'", secrets=["key"]).ok
    assert pair.gateway.call("reader").text == value
    assert pair.gateway.api("GET", "/system/logs?name=reader").headers["X-Qfaas-Transport"] == "tls"
    assert_all_tls(pair.path.recording)
    login = base64.b64encode(":".join(pair.provider.auth).encode())
    for secret in (value.encode(), login, b"PRIVATE KEY", b"ticket", b"reader"):
        assert secret not in b"".join(pair.path.recording)


def test_keys_are_given_only_inside_tls_and_for_the_password(pair: Pair) -> None:
    hello = {"worker_listener": pair.gateway.addresses["worker"], "transport": "quic", "post_quantum": False}
    for process in (pair.provider, pair.gateway):
        assert process.api("POST", "/qfaas/v1/watch", json={**hello, "hosts": []}).status_code == 404

    def watch(hosts: list[str], login: tuple[str, str], version: str = "v1") -> bytes:
        body = json.dumps({**hello, "hosts": hosts})
        token = base64.b64encode(":".join(login).encode()).decode()
        fields = (
            f"Authorization: Basic {token}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        host, port = pair.provider.addresses["http"].split(":")
        context = ssl.create_default_context(cafile=pair.provider.ca_file)
        with context.wrap_socket(socket.socket(), server_hostname="provider.qfaas.internal") as connection:
            connection.settimeout(DEADLINE)
            connection.connect((host, int(port)))
            request = f"POST /qfaas/{version}/watch HTTP/1.1\r\nHost: x\r\n{fields}\r\n\r\n{body}"
            connection.sendall(request.encode())
            return connection.recv(12) if version == "v1" else read_until(connection, b"run one release")

    assert watch([], ("admin", "wrong")) == b"HTTP/1.1 401"
    assert watch(["Provider.qfaas.internal"], pair.provider.auth) == b"HTTP/1.1 409"
    assert watch([], pair.provider.auth) == b"HTTP/1.1 200"
    of_a_later_gateway = watch([], pair.provider.auth, "v2")
    assert all(
        part in of_a_later_gateway for part in (b" 409 ", b"for /qfaas/v2/watch", b"has /qfaas/v1/watch")
    )


def test_calls_flow_while_the_provider_is_unreachable_and_the_watch_catches_up(pair: Pair) -> None:
    gateway, provider = pair.gateway, pair.provider
    assert gateway.deploy("doomed", envProcess="cat").ok
    pair.path.cut()
    try:
        gateway.wait_output("lost the provider")
        assert chains(gateway)
        assert gateway.api("GET", "/healthz").status_code == 200
        assert gateway.api("GET").headers["X-Qfaas-Error"] == "provider-unreachable"
        assert provider.deploy("meanwhile", envProcess="echo new").ok and provider.delete("doomed").ok
    finally:
        pair.path.target = provider.addresses["http"]
    gateway.wait_output("watched again")
    assert gateway.call("meanwhile").text == "new\n"
    assert gateway.call("doomed").status_code == 404


def test_a_provider_that_falls_silent_is_noticed(site: Site) -> None:
    provider = site.provider(FUNCTIONS)
    gateway = site.gateway(provider.addresses["http"], **PINNED)
    assert chains(gateway)
    provider.process.send_signal(signal.SIGSTOP)
    try:
        gateway.wait_output("it was silent")
        assert chains(gateway)
    finally:
        provider.process.send_signal(signal.SIGCONT)
    gateway.wait_output("watched again")
    assert gateway.deploy("later", envProcess="cat").ok and gateway.call("later").ok


def test_nobody_on_the_path_gets_the_password(site: Site) -> None:
    provider = site.provider({"cat": FUNCTIONS["cat"]})
    stranger = site.provider(QFAAS_DATA_DIR=str(site.folder / "stranger"), basic_auth="false")
    with closing(Wiretap(provider.addresses["http"])) as path, closing(StockProvider()) as stock:
        gateway = site.gateway(path.address, logs_provider_url=f"http://{stock.address}", **PINNED)
        for target, complaint in [
            (stock.address, "TLS handshake"),
            (stranger.addresses["http"], "did not prove"),
        ]:
            path.cut()
            path.target = target
            gateway.wait_output(complaint)
            assert gateway.api("GET").status_code == 502
            assert gateway.call("cat", "POST", data="still").text == "still"
        gateway.api("GET", "/system/logs?name=cat")
        assert stock.requests == [("GET", "/system/logs?name=cat", None)]
        assert series(stranger, "provider_http_requests_total", "http") == {}
        assert base64.b64encode(":".join(provider.auth).encode()) not in b"".join(path.recording)
        assert "--provider-ca" in refusal(site.gateway(path.address, wait=False, **PINNED))


def test_a_gateway_that_cannot_check_a_qfaas_provider_sends_it_no_password(site: Site) -> None:
    provider = site.provider(secret_mount_path="secrets")
    with closing(Wiretap(provider.addresses["http"])) as path:
        elsewhere = {"QFAAS_DATA_DIR": str(site.folder / "elsewhere"), "secret_mount_path": "secrets"}
        assert "ca.pem" in refusal(site.gateway(path.address, wait=False, **elsewhere))
        assert b"authorization" not in b"".join(path.recording).lower()


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        (
            {"secret_mount_path": "secrets", "QFAAS_PROVIDER_CA": "data/ca.pem"},
            "refuses the gateway's credentials",
        ),
        ({**PINNED, "QFAAS_TRANSPORT": "tcp"}, "--transport quic"),
        ({**PINNED, "QFAAS_POST_QUANTUM": "true"}, "--post-quantum"),
    ],
)
def test_a_mismatch_is_named(site_shared: Site, pair: Pair, variables: dict[str, str], remedy: str) -> None:
    assert remedy in refusal(site_shared.gateway(pair.provider.addresses["http"], wait=False, **variables))


def test_on_one_machine_the_url_is_enough_whichever_starts_first(site: Site) -> None:
    with closing(Wiretap()) as path:
        early = site.gateway(path.address)
        assert early.call("cat").status_code == 502
        path.target = site.provider(FUNCTIONS).addresses["http"]
        early.wait_output("Provider       qfaas")
        early.session.close()
        for gateway in (early, site.gateway(path.address)):
            assert gateway.call("cat").headers["X-Qfaas-Transport"].startswith("quic")
            assert gateway.api("GET", auth=None).status_code == 401
            assert "cat" in gateway.functions()


@pytest.mark.parametrize("transport", ["quic", "tls", "tcp"])
def test_workers_follow_a_gateway_that_restarts_elsewhere(site: Site, transport: str) -> None:
    provider = site.provider(FUNCTIONS, QFAAS_TRANSPORT=transport)
    for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGTERM):
        gateway = site.gateway(provider.addresses["http"], QFAAS_TRANSPORT=transport, **PINNED)
        assert gateway.call("caller").headers["X-Qfaas-Transport"].startswith(transport)
        assert calls_to(gateway, "who") == 1
        assert gateway.stop(ending) == (0 if ending == signal.SIGTERM else -ending)


def test_workers_move_to_a_second_gateway_when_the_first_stops(site: Site) -> None:
    provider = site.provider(FUNCTIONS)
    first, second = (site.gateway(provider.addresses["http"], **PINNED) for _ in range(2))
    assert chains(second) and calls_to(first, "who") == 1
    assert first.stop() == 0
    provider.wait_output("has stopped watching")
    eventually(lambda: chains(second), "the workers to move")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_watch_survives_a_restart_of_the_provider(site: Site, ending: int) -> None:
    provider = site.provider(FUNCTIONS)
    with closing(Wiretap(provider.addresses["http"])) as path:
        gateway = site.gateway(path.address, **PINNED)
        assert chains(gateway) and gateway.call("cat").ok
        provider.stop(ending)
        path.target = site.provider({name: FUNCTIONS[name] for name in ("who", "caller")}).addresses["http"]
        gateway.wait_output("watched again")
        assert gateway.call("caller").headers["X-Qfaas-Transport"] == "quic-0rtt"
        assert chains(gateway) and gateway.call("cat").status_code == 404


def test_credentials_are_renewed_while_calls_go_on(site: Site) -> None:
    lifetime = 6
    write_files(site.folder, FILES)
    provider = site.provider({**FUNCTIONS, "server": in_stack()}, QFAAS_CERTIFICATE_LIFETIME=str(lifetime))
    gateway = site.gateway(provider.addresses["http"], **PINNED)
    with steady_calls(gateway, "server", callers=1):
        time.sleep(lifetime + 1)
    assert chains(gateway) and gateway.api("GET").ok
    assert gateway.session.get(
        f"{gateway.tls_url}/healthz", verify=str(provider.ca_file), timeout=DEADLINE
    ).ok


def test_listeners_on_every_address_are_found_where_the_watch_runs(site: Site) -> None:
    provider = site.provider(FUNCTIONS, QFAAS_LISTEN="", port="0")
    host, port = provider.addresses["http"].split(":")
    gateway = site.gateway(f"localhost:{port}", QFAAS_WORKER_LISTEN="0.0.0.0:0", **PINNED)
    assert host == "0.0.0.0" and chains(gateway)
    assert f"the gateway at 127.0.0.1:{gateway.addresses['worker'].split(':')[1]} watches" in provider.output


@pytest.mark.parametrize("stopping", ["gateway", "provider"])
def test_sigterm_lets_an_open_call_finish(site: Site, stopping: str) -> None:
    write_files(site.folder, FILES)
    provider = site.provider({"server": in_stack()})
    gateway = site.gateway(provider.addresses["http"], **PINNED)
    process = {"gateway": gateway, "provider": provider}[stopping]
    with held_call(gateway, "server") as call:
        process.process.send_signal(signal.SIGTERM)
        process.wait_output("Stopping")
    assert call.result().ok
    assert process.wait_exit() == 0
    assert (gateway.stop(), provider.stop()) == (0, 0)
    wait_no_workers(provider)


def test_a_gateway_that_waits_for_its_provider_stops_cleanly(site_shared: Site, pair: Pair) -> None:
    with closing(Wiretap()) as path:
        gateway = site_shared.gateway(path.address, wait=False, **PINNED)
        gateway.wait_output("waiting for the qfaas provider")
        assert gateway.stop() == 0
