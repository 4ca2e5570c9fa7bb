"""The Node library with the real handler, gateway and proxy."""

from __future__ import annotations

import hashlib
import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from harness import DEADLINE, QFAAS, ROOT, Launcher, Up, eventually, mirror, need, unavailable

SCRIPT = Path(__file__).with_name("node_function.cjs")
TRACE = "0af7651916cd43dd8448eb211c80319c"
SEEN = "return Object.fromEntries((await (await qfaas.fetch('mirror')).json()).headers)"
WAY = "const { route, transport } = await qfaas.fetch('mirror'); return [route, transport]"

HANDLERS = {
    "source/handler.js": """
        const qfaas = require("qfaas");
        module.exports = async (event) => ({ value: await eval(`(async () => { ${event.body} })()`) });
    """,
    "loop/handler.js": """
        const { fetch } = require("qfaas");
        module.exports = async (event, context) => {
          const answer = await fetch("loop");
          return context.status(answer.status).succeed(await answer.text());
        };
    """,
}


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    if not (ROOT / "chainlib-node/node_modules").is_dir():
        unavailable("the Node tools are not installed: `scripts/setup.sh test` installs them")
    command = shlex.join([need("node"), str(SCRIPT)])
    patient = dict.fromkeys(("exec_timeout", "read_timeout", "write_timeout"), "60s")
    fenced = {"NODE_OPTIONS": f"--require {json.dumps(str(ROOT / 'chainlib-node/test/fence.cjs'))}"}
    functions = {
        "express": {"fprocess": command, "environment": {"mode": "http", **patient}},
        "forked": {"fprocess": command, "environment": patient},
        "source": {"lang": "node22", "handler": "./source", "environment": {**patient, **fenced}},
        "loop": {"lang": "node22", "handler": "./loop", "environment": {**patient, **fenced}},
        "mirror": mirror(**patient),
        "private": {**mirror(), "annotations": {"com.qfaas.callers": "express"}},
        "cat": {"fprocess": "cat", "environment": patient},
        "upper": {"fprocess": "tr a-z A-Z"},
    }
    return launch_shared(functions, files=HANDLERS, env={"QFAAS_MAX_CHAIN_DEPTH": "4"})


def attempt(up: Up, code: str, function: str = "express", **headers: str) -> dict[str, Any]:
    response = up.call(function, "POST", data=code, headers={"Content-Type": "text/plain", **headers})
    assert response.status_code == 200, response.text
    return response.json()


def value_of(up: Up, code: str, function: str = "express", **headers: str) -> Any:
    outcome = attempt(up, code, function, **headers)
    assert "error" not in outcome, outcome
    return outcome["value"]


def test_a_call_goes_over_quic_and_says_so(up: Up) -> None:
    route, transport = value_of(up, WAY)
    assert route == "handler" and transport.startswith("quic-")


@pytest.mark.parametrize("function", ["source", "express", "forked"])
def test_the_context_travels_by_itself_and_is_never_mixed_up(up: Up, function: str) -> None:
    def check(number: int) -> None:
        trace = f"{TRACE[:-2]}{number:02}"
        given = {"X-Call-Id": f"call-{number}", "traceparent": f"00-{trace}-b7ad6b7169203331-01"}
        pause = f"await new Promise((resolve) => setTimeout(resolve, {200 - number * 10}));"
        seen = value_of(up, pause + SEEN, function, baggage=f"n={number}", **given)
        assert (seen["x-call-id"], seen["baggage"]) == (f"call-{number}", f"n={number}")
        assert seen["traceparent"].startswith(f"00-{trace}-")
        assert seen["x-qfaas-caller"] == seen["x-qfaas-chain"] == f"{function}.openfaas-fn"
        assert 0 < int(seen["x-qfaas-deadline"]) < 59_900

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(4 if function == "forked" else 8)))


def test_a_loop_stops_at_the_depth_limit_and_shows_its_path(up: Up) -> None:
    response = up.call("loop")
    assert response.status_code == 508 and response.text.count("loop.openfaas-fn") >= 4


def test_a_spent_deadline_fails_the_call(up: Up) -> None:
    code = "return qfaas.withContext({ 'x-qfaas-deadline': '0' }, () => qfaas.invoke('mirror'))"
    error = attempt(up, code)["error"]
    assert (error["status"], error["code"]) == (504, "deadline-exceeded")


def test_an_empty_deadline_lets_the_callee_outlast_its_caller(up: Up) -> None:
    code = "return (await qfaas.fetch('mirror', { headers: { 'X-Qfaas-Deadline': '' } })).json()"
    seen = value_of(up, code, **{"X-Timeout": "40s"})
    assert int(dict(seen["headers"])["x-qfaas-deadline"]) > 40_000


def test_invoke_gives_the_object_that_a_node_function_returned(up: Up) -> None:
    assert value_of(up, "return qfaas.invoke('source', 'return 7')") == {"value": 7}


def test_undici_and_axios_call_under_the_functions_identity(up: Up) -> None:
    code = """
        const url = "http://gateway.openfaas:8080/function/private";
        const undici = require("undici");
        const { body } = await undici.request(url, { dispatcher: qfaas.dispatcher(new undici.Agent()) });
        const { data } = await require("axios").get(url, qfaas.agents());
        return [await body.json(), data].map(({ headers }) => Object.fromEntries(headers));
    """
    seen = value_of(up, code, **{"X-Call-Id": "both"})
    assert [(one["x-qfaas-caller"], one["x-call-id"]) for one in seen] == [
        ("express.openfaas-fn", "both")
    ] * 2


def test_a_chain_passes_each_answer_on(up: Up) -> None:
    code = "return (await qfaas.chain(['cat', 'upper', 'mirror/a,b%2F?q=1%262&r=é'], 'quiet')).json()"
    seen = value_of(up, code.encode("ascii", "backslashreplace").decode())
    assert seen["target"] == "/a,b%2F?q=1%262&r=%C3%A9"
    assert seen["sha256"] == hashlib.sha256(b"QUIET").hexdigest()


@pytest.mark.parametrize(
    ("step", "status", "code"),
    [
        ("mirror/hasty", 413, None),
        ("private", 403, "caller-not-allowed"),
        ("absent", 404, "function-not-found"),
    ],
)
def test_a_chain_names_the_step_that_failed(up: Up, step: str, status: int, code: str | None) -> None:
    error = attempt(up, f"await qfaas.chain(['cat', '{step}', 'upper'], 'text')", "forked")["error"]
    assert (error["step"], error["callee"], error["status"], error.get("code")) == (2, step, status, code)
    assert error["message"].startswith(f"step 2 ({step}) failed with {status}")


def test_a_large_body_streams_both_ways(up: Up) -> None:
    code = """
        const { createHash, randomBytes } = require("node:crypto");
        const [sent, received] = [createHash("sha256"), createHash("sha256")];
        async function* body() {
          for (let count = 0; count < 256; count++) {
            const piece = randomBytes(65536);
            sent.update(piece);
            yield piece;
          }
        }
        for await (const piece of (await qfaas.chain(["cat", "cat"], body())).body) received.update(piece);
        return [sent.digest("hex"), received.digest("hex")];
    """
    sent, received = value_of(up, code)
    assert sent == received


def test_cookies_stay_separate_and_an_early_answer_arrives(up: Up) -> None:
    code = """
        const moved = await qfaas.fetch("mirror/redirect", { redirect: "manual" });
        const refused = await qfaas.fetch("mirror/hasty", { method: "POST", body: Buffer.alloc(8 << 20) });
        return [moved.headers.getSetCookie(), refused.status, await refused.text()];
    """
    assert value_of(up, code) == [["a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "b=2"], 413, "too much"]


def test_an_abort_reaches_the_callee(up: Up) -> None:
    code = """
        const stop = new AbortController();
        const answer = await qfaas.fetch("mirror/drip/aborted", { signal: stop.signal });
        stop.abort();
        return answer.text().catch((error) => error.name);
    """
    assert value_of(up, code) == "AbortError"
    eventually((up.folder / "aborted.left").exists, "the callee to see its caller leave")


def outside(code: str, allowed: str = "", **variables: str) -> tuple[dict[str, Any], str]:
    """Runs code in no worker. It may connect to the `allowed` address alone."""
    hosts = {allowed: int(allowed.rpartition(":")[2])} if allowed else {}
    env = {"TEST_HOSTS": json.dumps(hosts), **variables}
    command = [need("node"), str(SCRIPT)]
    done = subprocess.run(command, input=code, env=env, capture_output=True, text=True, timeout=DEADLINE)
    return json.loads(done.stdout), done.stderr


def test_outside_a_worker_the_proxy_gives_quic(up: Up, tmp_path: Path) -> None:
    socket, ready = tmp_path / "s", tmp_path / "ready"
    flags = ["--socket", socket, "--gateway", up.tls_url, "--ca", up.ca_file, "--ready-file", ready]
    with subprocess.Popen([QFAAS, "proxy", "--listen", "127.0.0.1:0", *flags]) as proxy:
        try:
            eventually(ready.exists, "qfaas proxy to start")
            code = """
                const answer = await qfaas.chain(["cat", "upper"], "far");
                return [answer.route, await answer.text(), answer.headers.get("server-timing")];
            """
            address = json.loads(ready.read_text())["http"]
            by_socket = outside(code, QFAAS_PROXY=str(socket))
            by_url = outside(code, address, QFAAS_PROXY=f"http://{address}")
        finally:
            proxy.terminate()
    for outcome, log in (by_socket, by_url):
        route, text, timing = outcome["value"]
        assert (route, text, log) == ("proxy", "FAR", "")
        assert 'desc="quic' in timing.partition("to-gateway")[2]


def test_without_a_proxy_it_uses_https_checks_the_certificate_and_says_so(up: Up) -> None:
    address = f"localhost:{up.addresses['https'].rpartition(':')[2]}"
    outcome, log = outside(WAY, address, QFAAS_GATEWAY=f"https://{address}", QFAAS_CA=str(up.ca_file))
    assert outcome["value"][0] == "https" and "ordinary HTTP" in log
    outcome, _ = outside(WAY, address, QFAAS_GATEWAY=f"https://{address}")
    assert "set QFAAS_CA" in outcome["error"]["cause"]
