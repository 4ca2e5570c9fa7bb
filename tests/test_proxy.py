"""`qfaas proxy`: plain HTTP on this machine, HTTP/3 to the gateway."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import requests

from chain_fixtures import failure, step
from harness import DEADLINE, QFAAS, Launcher, Up, eventually, mirror, need


class Proxy:
    def __init__(self, folder: Path, *args: str | Path) -> None:
        ready, self._log = folder / "proxy.json", folder / "proxy.log"
        ready.unlink(missing_ok=True)
        env = {name: value for name, value in os.environ.items() if not name.startswith("QFAAS_")}
        with self._log.open("wb") as log:
            command = [QFAAS, "proxy", "--ready-file", ready, "--data-dir", folder / "none", *args]
            self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        eventually(lambda: ready.exists() or self.process.poll() is not None, "the proxy to start")
        self.addresses = json.loads(ready.read_text()) if ready.exists() else {}

    @property
    def output(self) -> str:
        return self._log.read_text()

    def call(self, target: str, method: str = "GET", **options: Any) -> requests.Response:
        session = requests.Session()
        session.trust_env = False
        options = {"timeout": DEADLINE, **options}
        return session.request(method, f"http://{self.addresses['http']}{target}", **options)


Start = Callable[..., Proxy]


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    with contextlib.ExitStack() as cleanup:

        def started(*args: str | Path) -> Proxy:
            proxy = Proxy(tmp_path, *args)
            cleanup.callback(proxy.process.wait)
            cleanup.callback(proxy.process.kill)
            return proxy

        yield started


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared(
        {"a": step(), "vault": step("a"), "mirror": mirror(exec_timeout="0"), "cat": {"fprocess": "cat"}}
    )


def towards(up: Up) -> tuple[str | Path, ...]:
    return "--gateway", up.tls_url, "--ca", up.ca_file


def leg(response: requests.Response) -> str:
    return response.headers["Server-Timing"].rpartition("to-gateway;")[2].split('"')[1]


def test_it_is_an_anonymous_caller_on_a_kept_connection(up: Up, start: Start) -> None:
    proxy = start("--listen", "0", *towards(up))
    assert proxy.addresses["http"].startswith("127.0.0.1:")
    claims = {"X-Qfaas-Caller": "a.openfaas-fn", "X-Qfaas-Chain": "a.openfaas-fn"}
    for _ in range(2):
        response = proxy.call("/function/a/x%2Fy?q=1", "PUT", data="tea", headers=claims)
        seen = response.json()
        assert (seen["method"], seen["target"], seen["body"], leg(response)) == (
            "PUT",
            "/x%2Fy?q=1",
            "tea",
            "quic-warm",
        )
        assert seen["headers"]["host"] == up.addresses["https"]
        assert "a.openfaas-fn" not in seen["headers"].values()
    assert failure(proxy.call("/function/vault", headers=claims))[:2] == (403, "caller-not-allowed")
    assert proxy.call("/system/functions").status_code == 401


def test_a_socket_streams_a_pipeline_and_is_cleared_away(up: Up, start: Start, tmp_path: Path) -> None:
    killed = start("--socket", "door", *towards(up)).process
    killed.kill()
    killed.wait()
    proxy = start("--socket", "door", *towards(up))
    assert proxy.addresses == {"http": None, "socket": "door"}
    data = os.urandom(10_000_000)
    command = [
        need("curl"),
        "-sS",
        "--unix-socket",
        "door",
        "http://gateway/chain/cat,cat",
        "--data-binary",
        "@-",
    ]
    assert (
        subprocess.run(command, cwd=tmp_path, input=data, capture_output=True, timeout=DEADLINE).stdout
        == data
    )
    assert "choose another --socket" in start("--socket", "door", *towards(up)).output
    proxy.process.terminate()
    assert (proxy.process.wait(DEADLINE), (tmp_path / "door").exists()) == (0, False)


def test_leaving_cancels_the_call(up: Up, start: Start) -> None:
    proxy = start("--listen", "0", *towards(up))
    # Leaving at once often puts the stop in one packet with the last acknowledgement.
    for number in range(10):
        with proxy.call(f"/function/mirror/drip/gone{number}", stream=True) as response:
            assert next(response.iter_content(6)) == b"first\n"
        eventually((up.folder / f"gone{number}.left").exists, "the function to see its caller go")


def test_a_stop_lets_open_calls_finish(up: Up, start: Start) -> None:
    proxy = start("--listen", "0", *towards(up))
    host, port = proxy.addresses["http"].split(":")

    def is_closed() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) != 0

    with ThreadPoolExecutor() as pool:
        open_call = pool.submit(proxy.call, "/function/mirror/hold/stop")
        eventually(lambda: list(up.folder.glob("stop.*.arrived")), "the call to arrive")
        proxy.process.terminate()
        eventually(is_closed, "the port to close")
        (up.folder / "stop.go").touch()
        assert open_call.result().json()["target"] == "/hold/stop"
    assert proxy.process.wait(DEADLINE) == 0


def test_it_verifies_the_certificate(up: Up, start: Start) -> None:
    response = start("--listen", "0", "--gateway", up.tls_url).call("/function/a/mark/trusted")
    assert (failure(response)[:2], "--ca" in response.text) == ((502, "unreachable"), True)
    assert not (up.folder / "trusted").exists()


def restart(launch: Launcher, start: Start, stop_signal: int) -> Proxy:
    first = launch({"a": step()})
    proxy = start("--listen", "0", *towards(first))
    assert proxy.call("/function/a").status_code == 200
    first.stop(stop_signal)
    launch({"a": step()}, env={"QFAAS_TLS_LISTEN": first.addresses["https"]})
    return proxy


def test_it_dials_a_restarted_gateway(launch: Launcher, start: Start) -> None:
    response = restart(launch, start, signal.SIGTERM).call("/function/a")
    assert (response.status_code, leg(response)) == (200, "quic-handshake")


def test_it_leaves_a_connection_that_a_crash_has_silenced(launch: Launcher, start: Start) -> None:
    proxy = restart(launch, start, signal.SIGKILL)

    def answered() -> requests.Response | None:
        with contextlib.suppress(requests.Timeout):
            return proxy.call("/function/a", timeout=1)
        return None

    assert eventually(answered, "a call on a new connection").status_code == 200


def test_wrong_settings_end_it_at_once(up: Up, start: Start, tmp_path: Path) -> None:
    (tmp_path / "notes").write_text("kept")
    for args, code, remedy in [
        (("--listen", "0", "--gateway", up.url), 2, "not an https URL"),
        (("--listen", "0", "--gateway", up.tls_url, "--ca", "notes"), 1, "cannot use --ca notes"),
        (("--listen", up.addresses["http"], *towards(up)), 1, "choose another with --listen"),
        (("--socket", "notes", *towards(up)), 1, "choose another --socket"),
    ]:
        proxy = start(*args)
        assert (proxy.process.wait(DEADLINE), remedy in proxy.output) == (code, True), proxy.output
    assert (tmp_path / "notes").read_text() == "kept"
