"""What travels along a chain, and who may call whom."""

from __future__ import annotations

import json
import os
import shlex
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from chain_fixtures import STEP_COMMAND, chain, failure, step
from harness import DEADLINE, Launcher, Up, need

# As in docs/chaining.md.
CURL = """
    #!/bin/sh
    exec curl -sS --fail-with-body "$QFAAS_GATEWAY_URL/function/b" --data-binary @- \\
      -H "X-Call-Id: $Http_X_Call_Id" -H "X-Qfaas-Chain: $Http_X_Qfaas_Chain" \\
      -H "X-Qfaas-Deadline: $Http_X_Qfaas_Deadline" -H "traceparent: $Http_Traceparent" \\
      -H "tracestate: $Http_Tracestate" -H "baggage: $Http_Baggage"
"""

REFUSED = "caller-not-allowed"


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    functions = {
        "a": step(),
        "b": step(),
        "vault": step("a, nobody.shop"),
        "shell": {"fprocess": "./call.sh"},
    }
    return launch_shared(functions, files={"call.sh": CURL}, env={"QFAAS_MAX_CHAIN_DEPTH": "4"})


def test_the_chain_lists_the_callers_so_far(up: Up) -> None:
    seen = up.call("a/relay/function/b/relay/function/a", headers={"X-Call-Id": "one"}).json()["headers"]
    assert seen["x-qfaas-chain"] == "a.openfaas-fn,b.openfaas-fn"
    assert (seen["x-qfaas-caller"], seen["x-call-id"]) == ("b.openfaas-fn", "one")


def test_a_loop_ends_at_the_limit_and_shows_its_path(up: Up) -> None:
    assert up.call("a" + "/relay/function/a" * 4).status_code == 200
    response = up.call("b/relay/function/a/loop")
    assert response.status_code == 508
    assert " -> ".join(["b.openfaas-fn"] + ["a.openfaas-fn"] * 5) + "." in response.text
    assert "QFAAS_MAX_CHAIN_DEPTH" in response.text


def test_a_pipeline_does_not_reset_the_depth(up: Up) -> None:
    full = {"Send-X-Qfaas-Chain": "w,x,y,z"}
    response = up.call("a/relay/chain/b,b", headers=full)
    assert failure(response, "Inner-")[:2] == (508, "chain-too-deep")


@pytest.mark.parametrize("header", [{"Send-X-Qfaas-Chain": "a b"}, {"Send-X-Qfaas-Deadline": "1.5s"}])
def test_a_malformed_context_is_refused(up: Up, header: dict[str, str]) -> None:
    assert failure(up.call("a/relay/function/b", headers=header), "Inner-")[:2] == (400, "bad-request")


def test_outside_callers_have_no_say(up: Up) -> None:
    names = ["X-Qfaas-Caller", "X_Qfaas_Caller", "X.Qfaas.Caller", "X-Qfaas-Chain", "X_Qfaas_Chain"]
    seen = up.call("a", headers={**dict.fromkeys(names, "forged"), "X-Qfaas-Deadline": "0"})
    assert (seen.status_code, "forged" in seen.text) == (200, False)


def test_a_function_cannot_pose_as_another(up: Up) -> None:
    claims = {"Send-X-Qfaas-Caller": "a.openfaas-fn", "Send-X_Qfaas_Caller": "a.openfaas-fn"}
    claims["Send-Connection"] = "X-Qfaas-Caller"
    seen = up.call("b/relay/function/a", headers=claims).json()["headers"]
    assert [value for name, value in seen.items() if "caller" in name] == ["b.openfaas-fn"]
    claims["Send-X-Qfaas-Chain"] = "a.openfaas-fn"
    assert failure(up.call("b/relay/function/vault", headers=claims), "Inner-")[:2] == (403, REFUSED)


def test_a_trailer_cannot_name_the_caller(up: Up) -> None:
    host, port = up.addresses["http"].split(":")
    with socket.create_connection((host, int(port)), DEADLINE) as client:
        client.sendall(
            b"POST /function/a HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n"
            b"Trailer: x-qfaas-caller, x-sum\r\n\r\n1\r\na\r\n0\r\nX-Qfaas-Caller: b\r\nX-Sum: 1\r\n\r\n"
        )
        answer = client.makefile("rb").read()
    assert json.loads(answer.partition(b"\r\n\r\n")[2])["trailers"] == ["x-sum: 1"]


def test_the_deadline_shrinks_from_step_to_step(up: Up) -> None:
    last = up.call("a/relay/chain/b/sleep/0.3,b", headers={"Send-X-Qfaas-Deadline": "20000"}).json()
    before, after = (int(seen["headers"]["x-qfaas-deadline"]) for seen in (json.loads(last["body"]), last))
    assert after + 299 <= before <= 20000


def test_a_deadline_ends_the_call(up: Up) -> None:
    late = up.call("a/relay/function/b/sleep/20", headers={"Send-X-Qfaas-Deadline": "100"})
    assert failure(late, "Inner-")[:2] == (504, "deadline-exceeded")
    spent = up.call("a/relay/function/b/mark/spent", headers={"Send-X-Qfaas-Deadline": "0"})
    assert failure(spent, "Inner-")[:2] == (504, "deadline-exceeded")
    assert "did not run" in spent.text
    assert not (up.folder / "spent").exists()


def test_a_deadline_ends_the_wait_for_a_replica(up: Up) -> None:
    assert up.deploy("never", envProcess="sleep 614", envVars={"mode": "http"}).status_code == 202
    response = up.call("a/relay/function/never", headers={"Send-X-Qfaas-Deadline": "1000"})
    assert failure(response, "Inner-")[:2] == (504, "deadline-exceeded")
    assert "no free replica" in response.text
    up.delete("never")


def test_a_private_function_takes_listed_callers_only(up: Up) -> None:
    assert up.call("a/relay/function/vault").json()["headers"]["x-qfaas-caller"] == "a.openfaas-fn"
    assert failure(up.call("b/relay/function/vault/mark/in"), "Inner-")[:2] == (403, REFUSED)
    for target in ("vault/mark/in", "vault.openfaas-fn/mark/in"):
        assert failure(up.call(target, headers={"X-Qfaas-Caller": "a.openfaas-fn"}))[:2] == (403, REFUSED)
    socket_headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    socket_headers["Sec-WebSocket-Key"] = "AAAAAAAAAAAAAAAAAAAAAA=="
    assert failure(up.call("vault/mark/in", headers=socket_headers))[:2] == (403, REFUSED)
    assert not (up.folder / "in").exists()


def test_a_pipeline_lends_nobody_the_rights_of_its_steps(up: Up) -> None:
    refused = (403, REFUSED, "2", "vault.openfaas-fn")
    assert failure(chain(up, "a/mark/lent,vault")) == refused
    assert failure(up.call("b/relay/chain/a/mark/lent,vault"), "Inner-") == refused
    assert not (up.folder / "lent").exists()
    assert up.call("a/relay/chain/b,vault").json()["headers"]["x-qfaas-caller"] == "a.openfaas-fn"
    assert "x-qfaas-caller" not in chain(up, "a,b").json()["headers"]


def test_the_list_follows_updates(up: Up) -> None:
    spec = {"envProcess": STEP_COMMAND, "envVars": {"mode": "http"}}
    assert up.deploy("later", **spec).status_code == 202
    assert up.call("later").status_code == 200
    assert up.update("later", **spec, annotations={"com.qfaas.callers": "b"}).status_code == 202
    assert (up.call("later").status_code, up.call("b/relay/function/later").status_code) == (403, 200)


@pytest.mark.parametrize(("field", "value"), [("annotations", ""), ("annotations", "a,*"), ("labels", "a")])
def test_a_wrong_list_is_refused_at_deploy(up: Up, field: str, value: str) -> None:
    response = up.deploy("wrong", envProcess="cat", **{field: {"com.qfaas.callers": value}})
    assert (response.status_code, "com.qfaas.callers" in response.text) == (400, True)
    assert up.call("wrong").status_code == 404


def test_a_wrong_list_in_a_stack_file_is_shown_with_its_line(launch: Launcher) -> None:
    stack = """
        provider: {name: openfaas}
        functions:
          vault:
            fprocess: cat
            annotations:
              com.qfaas.callers: Checkout
    """
    up = launch(stack, wait=False)
    assert up.wait_exit() == 1
    assert "stack.yml:6" in up.output
    assert '"Checkout" is not valid' in up.output


def listening_ports(host: str) -> list[int]:
    wanted = f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}"
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return [int(row[1][-4:], 16) for row in rows if row[3] == "0A" and row[1].startswith(wanted)]


def test_without_identities_nobody_is_listed_and_loops_still_end(launch: Launcher) -> None:
    host = socket.inet_ntoa(bytes([127, 77, *os.urandom(2)]))
    up = launch({"a": step(), "vault": step("a")}, env={"QFAAS_TRANSPORT": "tcp", "QFAAS_WORKER_HOST": host})
    response = up.call("a/relay/function/vault", headers={"Send-X-Qfaas-Caller": "a.openfaas-fn"})
    assert failure(response, "Inner-")[:2] == (403, REFUSED)
    assert "tcp transport" in response.text
    assert "tcp transport" in up.functions()["vault"]["problem"]
    assert "more than 32 deep" in up.call("a/loop").text

    # A worker's port is then open to anyone.
    (port,) = listening_ports(host)
    seen = up.session.get(f"http://{host}:{port}/", headers={"X-Qfaas-Caller": "forged"}, timeout=DEADLINE)
    assert (seen.status_code, "forged" in seen.text) == (200, False)


def test_curl_calls_on_with_its_context(up: Up) -> None:
    need("curl")
    context = {"X-Call-Id": "one", "baggage": "k=v; " + shlex.quote("$(id)"), "Send-X-Qfaas-Deadline": "9000"}
    seen = up.call("a/relay/function/shell", "POST", data="tea", headers=context).json()
    headers = seen["headers"]
    assert (seen["body"], seen["target"]) == ("tea", "/")
    assert (headers["x-call-id"], headers["baggage"]) == ("one", context["baggage"])
    assert headers["x-qfaas-chain"] == "a.openfaas-fn,shell.openfaas-fn"
    assert 0 < int(headers["x-qfaas-deadline"]) <= 9000
    assert up.call("shell", "POST", data="tea").json()["headers"]["x-qfaas-chain"] == "shell.openfaas-fn"


def test_a_neighbour_cannot_use_the_gateway_url(up: Up) -> None:
    own, other = (urlsplit(up.call(name).json()["environment"]["QFAAS_GATEWAY_URL"]) for name in "ab")
    assert own.hostname == "127.0.0.1"
    for path in ("", other.path, own.path[:-1], own.path + "0"):
        response = up.session.get(f"http://{own.netloc}{path}/function/vault", timeout=DEADLINE)
        assert failure(response)[:2] == (403, "forbidden")
    allowed = up.session.get(f"{own.geturl()}/function/vault", timeout=DEADLINE).json()
    assert own.path[1:] not in json.dumps(allowed)
    assert (
        up.session.get(f"{own.geturl()}/system/functions", auth=up.auth, timeout=DEADLINE).status_code == 404
    )
