"""Confidential functions, their policies, and mocks of the places where a guest gets reports."""

from __future__ import annotations

import base64
import contextlib
import http.server
import os
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness import DEADLINE, QFAAS, ROOT, unavailable
from watchdog_rig import Starter, Watchdog

LABEL = {"com.qfaas.confidential": "true"}
MEASUREMENT, HOST_DATA = "11" * 48, "22" * 32
"""The simulated attester's, unless a function sets others."""
UNCONFINED = ("unconfined-function",)
SYSTEM_PYTHON = "/usr/bin/python3"
RECORDED = ROOT.parent / "shared" / "data" / "sev-snp"
"""Reports that real chips have signed."""


def simulated(command: str, secrets: Sequence[str] = (), **variables: str) -> dict[str, Any]:
    """A stack file's entry."""
    environment = {"QFAAS_ATTESTER": "simulated", **variables}
    return {"fprocess": command, "labels": LABEL, "secrets": list(secrets), "environment": environment}


def in_api(command: str, **variables: str) -> dict[str, Any]:
    """A deployment's fields."""
    return {"envProcess": command, "labels": LABEL, "envVars": {"QFAAS_ATTESTER": "simulated", **variables}}


def write_policy(
    folder: Path,
    *functions: str,
    measurement: str = MEASUREMENT,
    host_data: str = HOST_DATA,
    allow: Sequence[str] = UNCONFINED,
) -> list[str]:
    """Returns the gateway's flag for it."""
    text = f"""
        version = 1
        [machines.simulated]
        product = "turin"
        chips = ["{b"SIMULATE".hex()}"]
        minimum_tcb = {{ fmc = 1, bootloader = 1, tee = 1, snp = 4, microcode = 81 }}
    """
    for name in functions:
        text += f"""
            [functions.{name}]
            simulated = true
            machines = ["simulated"]
            measurements = ["{measurement}"]
            host_data = ["{host_data}"]
            allow = {list(allow)}
        """
    (folder / "policy.new").write_text(text)
    return ["--attestation-policy", str((folder / "policy.new").replace(folder / "policy.toml"))]


def attest(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [QFAAS, "attest", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)


def start_alone(watchdog: Starter, ca_file: Path, **variables: str) -> tuple[Watchdog, str]:
    """A handler as in a real guest, with no provider, and the address where it waits."""
    fixed = {
        "QFAAS_AUTHORITY": base64.b64encode(ca_file.read_bytes()).decode(),
        "QFAAS_FUNCTION": "vault",
        "QFAAS_WORKER_LISTEN": "127.0.0.1:0",
        "fprocess": "cat",
    }
    handler = watchdog(**{**fixed, **variables})
    return handler, handler.logged(r"Waiting at (\S+) for a gateway")[1]


def attached(
    address: str, command: str = "cat", secrets: Sequence[str] = (), **variables: str
) -> dict[str, Any]:
    """A deployment's fields, for a guest that runs already."""
    annotations = {"com.qfaas.confidential.address": address}
    fields = {"labels": LABEL, "annotations": annotations, "secrets": list(secrets), "envVars": variables}
    return {"envProcess": command, **fields}


def need_confinement() -> None:
    if os.geteuid() != 0:
        unavailable("only root can run a function as another user")
    if not os.path.exists(SYSTEM_PYTHON):
        unavailable(f"there is no {SYSTEM_PYTHON}")


class MockServer(http.server.ThreadingHTTPServer):
    """Answers each request with the status and body that `answer` gives for its target."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.answer: Callable[[str], tuple[int, bytes]] = lambda _: (200, b"")
        self.connections = 0
        self.last_body = b""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def verify_request(self, *_: Any) -> bool:
        self.connections += 1
        return True

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class MockHandler(http.server.BaseHTTPRequestHandler):
    server: MockServer

    def do_POST(self) -> None:
        self.server.last_body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def do_GET(self) -> None:
        status, body = self.server.answer(self.path)
        self.send_response(status)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


class MockGuest:
    """An agent, a device and a configfs folder, with the kernel's permissions, where any user finds them."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="qfaas-mock-guest-", dir="/tmp"))
        self.agent, self.elsewhere = MockServer(), MockServer()
        self.device, self.tsm = self.folder / "sev-guest", self.folder / "tsm"
        self.device.touch(0o600)
        self.tsm.mkdir()
        script = Path(shutil.copy(Path(__file__).with_name("reporting_function.py"), self.folder))
        for path in (self.folder, self.tsm, script):
            path.chmod(0o755)
        self.reporting_function = shlex.join([SYSTEM_PYTHON, str(script)])
        self.variables = {
            "QFAAS_AGENT_ADDRESS": self.agent.address,
            "QFAAS_SEV_DEVICE": str(self.device),
            "QFAAS_TSM_DIR": str(self.tsm),
            "ELSEWHERE": self.elsewhere.address,
        }

    def close(self) -> None:
        self.agent.close()
        self.elsewhere.close()
        shutil.rmtree(self.folder)
