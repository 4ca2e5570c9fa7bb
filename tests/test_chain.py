"""Functions that call functions, through real handlers and a real gateway."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BIN_DIR, DEADLINE, ROOT, Launcher, Up, eventually, need

CALLER = """
    import os, qfaas

    def streamed():
        with qfaas.get("drip", stream=True) as answer:
            return next(answer.iter_lines())

    def echoed(size):
        data = os.urandom(size)
        return qfaas.post("cat", data=data).content == data

    def handle(event, context):
        try:
            return {"body": {"value": eval(event.body)}}
        except qfaas.RequestException as error:
            return {"body": {"value": f"{type(error).__name__}: {error}"}}
"""

ECHO = """
    def handle(event, context):
        caller = event.headers.get("X-Qfaas-Caller")
        return {"body": {"path": event.path, "query": event.query, "caller": caller}}
"""


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    curl = "curl -sS --unix-socket $QFAAS_SOCKET http://gateway/function/echo"
    functions = {
        "caller": {"lang": "python3-http", "handler": "./caller"},
        "echo": {"lang": "python3-http", "handler": "./echo"},
        "cat": {"fprocess": "cat"},
        "drip": {"fprocess": "sh -c 'echo first; sleep 605'", "environment": {"exec_timeout": "0"}},
        "cut": {"fprocess": "sh -c 'echo first; sleep 1; exit 1'"},
        "shell": {"fprocess": f"sh -c '{curl}'"},
    }
    return launch_shared(functions, files={"caller/handler.py": CALLER, "echo/handler.py": ECHO})


def inside(up: Up, expression: str) -> object:
    """Evaluates the expression in the function `caller`."""
    response = up.call("caller", "POST", data=expression)
    assert response.status_code == 200, response.text
    return response.json()["value"]


@pytest.mark.parametrize("target", ["echo", "echo.openfaas-fn", "http://gateway.openfaas:8080/function/echo"])
def test_a_call_arrives_under_the_callers_identity(up: Up, target: str) -> None:
    seen = inside(up, f"qfaas.get('{target}/a?b=1', headers={{'X-Qfaas-Caller': 'admin'}}).json()")
    assert seen == {"path": "/a", "query": {"b": "1"}, "caller": "caller.openfaas-fn"}


def test_the_answer_says_how_both_legs_went(up: Up) -> None:
    assert str(inside(up, "qfaas.get('echo').transport")).startswith("quic-")
    timing = str(inside(up, "qfaas.get('echo').headers['Server-Timing']"))
    assert timing.index("to-worker;dur=") < timing.index("to-gateway;dur=")
    assert "handshake" not in timing


def test_a_large_body_streams_both_ways(up: Up) -> None:
    assert inside(up, "echoed(30_000_000)") is True


def test_closing_a_stream_ends_the_callee(up: Up) -> None:
    assert inside(up, "streamed().decode()") == "first"
    eventually(lambda: not any("sleep 605" in line for line in up.processes().values()), "the callee to end")


def test_a_cut_stream_is_an_error_for_the_caller(up: Up) -> None:
    assert str(inside(up, "qfaas.get('cut').text")).startswith("ChunkedEncodingError")


def test_an_unknown_function_is_explained(up: Up) -> None:
    assert "404 Client Error" in str(inside(up, "qfaas.get('nobody').raise_for_status()"))


def test_an_unread_body_does_not_break_the_next_call(up: Up) -> None:
    calls = "[qfaas.post('nobody', data=bytes(size)).status_code for size in [10, 9000, 60000, 900000] * 25]"
    assert inside(up, calls) == [404] * 100


def test_any_http_client_can_use_the_socket(up: Up) -> None:
    need("curl")
    assert up.call("shell").json()["caller"] == "shell.openfaas-fn"


def test_the_demo_shows_every_hop_and_leaves_nothing(tmp_path: Path) -> None:
    env = {**os.environ, "QFAAS_BIN_DIR": str(BIN_DIR), "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/demo.py"],
        env=env,
        capture_output=True,
        text=True,
        timeout=2 * DEADLINE,
    )
    assert done.returncode == 0, done.stderr
    assert "Keywords: call (7), handshake (4), function (3), worker (3), gateway (2)" in done.stdout
    rows = [line.split() for line in done.stdout.splitlines() if line.endswith(" ms") and "->" in line]
    assert [row[3] for row in rows if row[0] == "gateway"] == ["quic-0rtt"] * 6
    assert [row[6] for row in rows] == ["quic-warm"] * 11
    assert list(tmp_path.iterdir()) == []


def test_the_example_command_counts_words(launch: Launcher) -> None:
    up = launch(ROOT / "examples/stack.yml")
    assert up.call("wordcount", "POST", data="one two three").text.strip() == "3"
    assert up.call("extract").json() == {"keywords": []}
