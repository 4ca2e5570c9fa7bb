"""Runs the shipped configuration in a real Envoy, with only its addresses, files and hosts changed."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import requests

from harness import DEADLINE, ROOT, eventually, need, unavailable

SHIPPED = ROOT / "deploy/envoy"
SECRETS = {"HOOK_SECRET": "the newer secret", "OLD_HOOK_SECRET": "the older one"}


def program() -> str:
    found = shutil.which("envoy", path=f"{os.environ['PATH']}:{ROOT}/.venv/envoy/envoy/_bin")
    if found is None or not (SHIPPED / "qfaas_envoy_filter.wasm").exists():
        unavailable("Envoy or its filter is missing: run make test-envoy")
    return str(found)


def replaced(text: str, pattern: str, new: str) -> str:
    text, count = re.subn(pattern, lambda _: new, text)
    assert count, f"envoy.yaml no longer has {pattern}"
    return text


class Envoy:
    def __init__(
        self,
        folder: Path,
        gateways: Sequence[str],
        authority: Path,
        hosts: Mapping[str, Any] | None,
        **more: int,
    ) -> None:
        """With no `hosts`, the shipped ones stay. `more` goes beside them."""
        folder.mkdir()
        self.ca_file, self._folder = folder / "tls.crt", folder
        request = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=edge"
        names = "-addext subjectAltName=DNS:localhost -keyout tls.key -out tls.crt"
        subprocess.run(
            [need("openssl"), *f"{request} {names}".split()], cwd=folder, check=True, capture_output=True
        )
        text = (SHIPPED / "envoy.yaml").read_text()
        endpoints = [
            "- endpoint: {address: {socket_address: {address: "
            + gateway.replace(":", ", port_value: ")
            + "}}}"
            for gateway in gateways
        ]
        for pattern, new in [
            (r"- endpoint: .*gateway-headless.*", f"\n{'':14}".join(endpoints)),
            (r"0\.0\.0\.0, port_value: \d+", "127.0.0.1, port_value: 0"),
            (r"socket_address: \{address: 127.0.0.1, port_value: 9901\}", "pipe: {path: admin.sock}"),
            ("/etc/envoy/public", str(folder)),
            ("/etc/envoy/gateway/ca.pem", str(authority)),
            ("/etc/envoy", str(SHIPPED)),
            (r"host_env_keys: \[\]", f"host_env_keys: {list(SECRETS)}"),
            *(
                [(r'(?s)\{"hosts".*?\n *\}\}', json.dumps({"hosts": hosts, **more}))]
                if hosts is not None
                else []
            ),
        ]:
            text = replaced(text, pattern, new)
        (folder / "envoy.yaml").write_text(text)
        flags = "-c envoy.yaml --concurrency 1 --disable-hot-restart --file-flush-interval-msec 50 -l warn"
        with (folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                [program(), *flags.split()], cwd=folder, env=SECRETS, stdout=output, stderr=subprocess.STDOUT
            )
        self.addresses: dict[str, str] = {}

    @property
    def output(self) -> str:
        return (self._folder / "output").read_text(errors="replace")

    def admin(self, path: str) -> str:
        command = [need("curl"), "-s", "--unix-socket", "admin.sock", f"http://admin{path}"]
        return subprocess.run(
            command, cwd=self._folder, capture_output=True, text=True, timeout=DEADLINE
        ).stdout

    def wait_ready(self) -> None:
        eventually(lambda: self.process.poll() is not None or "LIVE" in self.admin("/ready"), "Envoy")
        assert self.process.poll() is None, self.output[:3000]
        self.addresses = dict(line.split("::") for line in self.admin("/listeners").splitlines())

    def probe(self, listener: str, path: str) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            url, host = f"http://{self.addresses[listener]}{path}", {"Host": "shop.test"}
            return session.get(url, headers=host, allow_redirects=False, timeout=DEADLINE)

    def counter(self, name: str) -> int:
        return int(self.admin(f"/stats?filter=^cluster.gateways.{name}$").split()[-1])

    def wait_healthy(self, count: int) -> None:
        eventually(lambda: self.counter("membership_healthy") == count, f"{count} healthy gateways")

    def logged(self, call_id: str) -> dict[str, Any]:
        def find() -> str | None:
            return next(
                (line for line in self.output.splitlines(True) if call_id in line and line[-1] == "\n"), None
            )

        return json.loads(eventually(find, "the call in Envoy's log"))

    def close(self) -> None:
        print(self.output[-6000:])
        self.process.kill()
        self.process.wait(DEADLINE)
