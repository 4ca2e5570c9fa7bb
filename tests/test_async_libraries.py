"""Queueing calls with both libraries: in a worker, from outside, and on stock OpenFaaS."""

from __future__ import annotations

import asyncio
import json
import shlex
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any

import pytest

import qfaas
from async_fixtures import submit
from harness import Launcher, Up, need, python_command
from job_fixtures import JOB_FILES, job, reaching, runs
from python_fixtures import LIBRARY, Fence, StandIn, last
from qfaas import aio
from test_node_workers import SCRIPT, attempt, outside, value_of
from test_proxy import Proxy, towards

FILES = {
    **JOB_FILES,
    "python/handler.py": """
        import asyncio, os, qfaas

        def handle(event, context):
            return {"body": {"value": eval(event.body)}}
    """,
    "forked.py": "import qfaas; print(qfaas.attempt())",
}
UNKNOWN = "00000000-0000-4000-8000-000000000000"
NODE_LIFE = """
    const id = await qfaas.enqueue("patient?fail=1", { n: 1 });
    while ((await qfaas.status(id)).state !== "retrying") await new Promise((go) => setTimeout(go, 20));
    const [before, stopped] = [await qfaas.status(id), await qfaas.cancel(id)];
    const after = await qfaas.status(id);
    return [before.finished, before.attempts, before.lastStatus, stopped, after.state, after.finished];
"""


@pytest.fixture(scope="module")
def up(launch_shared: Launcher, own_names: dict[str, str]) -> Up:
    folder, patient = launch_shared.folder, {"exec_timeout": "60s"}
    node = shlex.join([need("node"), str(SCRIPT)])
    functions = {
        "job": job(folder),
        "patient": job(folder, "1h"),
        "private": job(folder, callers="python,express"),
        "python": {"lang": "python3-http", "handler": "python", "environment": patient},
        "express": {"fprocess": node, "environment": {"mode": "http", **patient}},
        "forked-node": {"fprocess": node, "environment": patient},
        "forked-python": {
            "fprocess": python_command("forked.py"),
            "environment": {"PYTHONPATH": str(LIBRARY), **patient},
        },
    }
    return launch_shared(functions, files=FILES, env=own_names)


@pytest.fixture(scope="module")
def proxy(up: Up) -> Iterator[str]:
    started = Proxy(up.folder, *towards(up), "--listen", "127.0.0.1:0")
    yield started.addresses["http"]
    started.process.kill()
    started.process.wait()


@pytest.fixture(params=["http3", "proxy", "http"])
def way(request: Any, up: Up, proxy: str, fence: Fence, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("qfaas._http3.FIRST_REPLY_SECONDS", 60)
    name, url = {
        "http3": ("QFAAS_GATEWAY", up.tls_url),
        "proxy": ("QFAAS_PROXY", f"http://{proxy}"),
        "http": ("OPENFAAS_URL", up.url),
    }[request.param]
    monkeypatch.setenv(name, url)
    monkeypatch.setenv("QFAAS_CA", str(up.ca_file))
    for admitted in (url, up.url):
        fence.admit(int(admitted.rpartition(":")[2]))
    assert qfaas.post("job").route == request.param


@pytest.mark.usefixtures("way")
def test_python_queues_a_call_and_follows_it(up: Up, receiver: StandIn) -> None:
    call = qfaas.enqueue("job", json={"n": 1}, params={"fail": 1}, callback=f"{receiver.url}/é")
    reaching(up, call, "callback", "delivered")
    status = qfaas.status(call)
    assert (status.id, status.state, status.finished) == (call, "succeeded", True)
    assert (status.attempts, status.last_status, status.next_attempt_at) == (2, 200, None)
    assert abs(datetime.now(timezone.utc) - status.accepted_at) < timedelta(minutes=10)
    assert [(one.target, json.loads(one.body)) for one in receiver.calls] == [("/%C3%A9", {"n": 1})]
    assert qfaas.cancel(call) is False


@pytest.mark.usefixtures("way")
def test_asyncio_cancels_a_call(up: Up) -> None:
    call = asyncio.run(aio.enqueue("patient?fail=1", b"work"))
    reaching(up, call, "state", "retrying")
    status = asyncio.run(aio.status(call))
    assert not status.finished and status.next_attempt_at > status.accepted_at
    assert asyncio.run(aio.cancel(call)) is True
    assert qfaas.status(call).state == "cancelled"


@pytest.mark.usefixtures("way")
def test_python_raises_the_gateways_refusal() -> None:
    for code, refused in [
        ("function-not-found", lambda: qfaas.enqueue("absent")),
        ("caller-not-allowed", lambda: qfaas.enqueue("private")),
        ("callback-refused", lambda: qfaas.enqueue("job", callback="private")),
        ("call-not-found", lambda: qfaas.status(UNKNOWN)),
        ("call-not-found", lambda: qfaas.cancel(UNKNOWN)),
    ]:
        with pytest.raises(qfaas.HTTPError) as raised:
            refused()
        response = raised.value.response
        assert response.headers["X-Qfaas-Error"] == code and response.text.strip() in str(raised.value)


def test_python_sends_nothing_for_a_wrong_argument(handler: StandIn, fence: Fence) -> None:
    elsewhere = fence.server()
    for wrong in (
        lambda: qfaas.enqueue("/chain/a,b"),
        lambda: qfaas.enqueue(f"{elsewhere.url}/function/a"),
        lambda: qfaas.enqueue("a", callback="Not a URL"),
        lambda: qfaas.cancel("../function/a"),
        lambda: qfaas.status(None),
    ):
        with pytest.raises(qfaas.exceptions.InvalidURL):
            wrong()
    assert handler.calls == elsewhere.calls == []


@pytest.mark.parametrize(
    ("function", "code"),
    [
        ("python", "qfaas.enqueue('private{path}', 'x', callback='job{path}/done')"),
        ("python", "asyncio.run(qfaas.aio.enqueue('/function/private{path}', 'x', callback={own}))"),
        ("express", "return qfaas.enqueue('private{path}', 'x', {{ callback: 'job{path}/done' }})"),
        ("express", "return qfaas.enqueue('/function/private{path}', 'x', {{ callback: {own} }})"),
    ],
    ids=["python", "asyncio", "node", "node-own-url"],
)
def test_a_worker_queues_under_its_identity(up: Up, function: str, code: str, request: Any) -> None:
    path = f"/{request.node.callspec.id}"
    variables = "os.environ" if function == "python" else "process.env"
    own = f"{variables}['QFAAS_GATEWAY_URL'] + '/function/job{path}/done'"
    call = value_of(up, code.format(path=path, own=own), function, **{"X-Call-Id": "inherited"})
    reaching(up, call, "callback", "delivered")
    (run,), (done,) = runs(up, path), runs(up, f"{path}/done")
    assert (run["x-qfaas-caller"], run["x-call-id"]) == (f"{function}.openfaas-fn", "inherited")
    assert (run["attempt"], done["attempt"], done["body"]) == (1, None, "x")
    assert run["x-qfaas-async-id"] == done["x-function-async-id"] == call


def test_a_python_worker_follows_and_cancels(up: Up) -> None:
    call = reaching(up, submit(up, "patient?fail=1"), "state", "retrying")["id"]
    code = f"[qfaas.status('{call}').state, qfaas.cancel('{call}'), qfaas.status('{call}').state]"
    assert value_of(up, code, "python") == ["retrying", True, "cancelled"]


def test_the_ordinary_verbs_take_the_gateways_url(up: Up) -> None:
    url = "'http://gateway:8080/async-function/private'"
    assert value_of(up, f"qfaas.post({url}).status_code", "python") == 202
    assert value_of(up, f"return (await qfaas.fetch({url}, {{ method: 'POST' }})).status") == 202


def test_a_function_sees_its_attempt(up: Up, receiver: StandIn) -> None:
    reaching(up, submit(up, "job/counted?fail=1"), "state", "succeeded")
    assert [run["attempt"] for run in runs(up, "/counted")] == [1, 2]
    code = {"data": "return qfaas.attempt() ?? null", "headers": {"X-Qfaas-Attempt": "7"}}
    for function in ("express", "forked-node", "forked-python"):
        reaching(up, submit(up, function, receiver.url, **code), "callback", "delivered")
        assert up.call(function, "POST", **code).text.strip() in ('{"value":null}', "None")
    assert [call.body.strip() for call in receiver.calls] == [b'{"value":1}', b'{"value":1}', b"1"]


def test_node_follows_and_cancels_by_every_way(up: Up, proxy: str) -> None:
    secure = {
        "QFAAS_GATEWAY": f"https://localhost:{up.tls_url.rpartition(':')[2]}",
        "QFAAS_CA": str(up.ca_file),
    }
    outcomes = [
        attempt(up, NODE_LIFE),
        outside(NODE_LIFE, proxy, QFAAS_PROXY=proxy)[0],
        outside(NODE_LIFE, secure["QFAAS_GATEWAY"].removeprefix("https://"), **secure)[0],
    ]
    assert outcomes == [{"value": [False, 1, 500, True, "cancelled", True]}] * 3


def test_node_throws_the_gateways_refusal(up: Up) -> None:
    finished = reaching(up, submit(up, "job"), "state", "succeeded")["id"]
    assert value_of(up, f"return qfaas.cancel('{finished}')") is False
    for code, call in [
        ("function-not-found", "enqueue('absent')"),
        ("callback-refused", "enqueue('job', '', { callback: 'private' })"),
        ("call-not-found", f"status('{UNKNOWN}')"),
        ("call-not-found", f"cancel('{UNKNOWN}')"),
    ]:
        assert attempt(up, f"await qfaas.{call}")["error"]["code"] == code
    assert "can't be queued" in attempt(up, "await qfaas.enqueue('/chain/a,b')")["error"]["message"]
    assert "is not the id" in attempt(up, "await qfaas.cancel('../function/job')")["error"]["message"]


def test_stock_openfaas_queues_and_has_no_status(fence: Fence, monkeypatch: pytest.MonkeyPatch) -> None:
    stock = fence.server()
    stock.script = [last(b"", "X-Call-Id: abc-1", status="202 Accepted"), last(status="405 No")] * 2
    monkeypatch.setenv("OPENFAAS_URL", f"{stock.url}/faas")
    assert qfaas.enqueue("a/b?c", "x", callback="d") == "abc-1"
    with pytest.raises(qfaas.HTTPError, match="stock OpenFaaS"):
        qfaas.status("abc-1")
    code = """
        const id = await qfaas.enqueue("a/b?c", "x", { callback: "d" });
        return [id, await qfaas.status(id).catch((error) => error.status)];
    """
    outcome, _ = outside(code, f"127.0.0.1:{stock.port}", OPENFAAS_URL=f"{stock.url}/faas")
    assert outcome == {"value": ["abc-1", 405]}
    assert [(call.method, call.target, call.headers["X-Callback-Url"]) for call in stock.calls] == [
        ("POST", "/faas/async-function/a/b?c", "http://gateway:8080/function/d"),
        ("GET", "/faas/async-function/abc-1", None),
    ] * 2
