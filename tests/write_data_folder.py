"""Has the binaries under test write tests/data_folders/VERSION, which every later version must open.

Run it with `make data-folder`.
"""

from __future__ import annotations

import base64
import json
import shutil
import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from async_fixtures import ask, submit, wait_status
from data_folder_rig import FIXTURES, site_launcher
from harness import Up, eventually, write_files
from release_rig import VERSION

CODE = {
    "greet/handler.py": """
        from .common.words import GREETING


        def handle(event, context):
            return {"body": f"{GREETING} from Python"}
    """,
    "common/words.py": 'GREETING = "hello"\n',
    "count/handler.js": 'module.exports = async () => "hello from Node";\n',
    "job.sh": """
        # Notes the call in runs/. The files `held` and `broken` keep it from that.
        case "$Http_Path" in
        /held*) while [ -e held ]; do sleep 0.1; done ;;
        *) [ ! -e broken ] || exit 1 ;;
        esac
        run="runs/${Http_X_Function_Async_Id:+callback-}${Http_X_Function_Async_Id:-$Http_X_Qfaas_Async_Id}"
        printf '%s?%s %s' "$Http_Path" "$Http_Query" "$Http_X_Tag" >"$run.head"
        tee "$run.body"
    """,
}
STACK = """
    provider: {name: openfaas}
    configuration: {copy: [./common]}
    functions:
      greet:
        lang: python3-http
        handler: ./greet
        labels: {com.openfaas.scale.max: 3, team: shop}
      count: {lang: node20, handler: ./count}
      reveal:
        fprocess: sh -c 'cat $QFAAS_SECRETS_DIR$Http_Path'
        secrets: [from-file]
"""
SECRETS = {
    ("openfaas-fn", "from-file"): b"line\r\nends\n",
    ("shop", "from-file"): b"the same name in another namespace",
    ("shop", "every.byte"): bytes(range(256)),
}
NAMESPACES = [
    {"name": "shop", "labels": {"tier": "front"}, "annotations": {"owner": "café"}},
    {"name": "empty", "labels": {"tier": "none"}},
]
JOB = {"envProcess": "sh job.sh", "envVars": {"exec_timeout": "1h"}}
FUNCTIONS: dict[str, dict[str, Any]] = {
    "reveal.shop": {
        "envProcess": "sh -c 'cat $QFAAS_SECRETS_DIR$Http_Path'",
        "secrets": ["from-file", "every.byte"],
    },
    "described.shop": {
        "envProcess": "sh -c 'printf %s \"$greeting\"'",
        "envVars": {"greeting": 'grüß "dich"'},
        "labels": {"com.qfaas.rate-limit": "100", "com.openfaas.scale.zero": "true"},
        "annotations": {"topic": "orders,refunds"},
        "constraints": ["zone=a"],
        "limits": {"memory": "128Mi", "cpu": "500m"},
        "requests": {"memory": "16Mi"},
        "readOnlyRootFilesystem": True,
    },
    "private": {"envProcess": "cat", "annotations": {"com.qfaas.callers": "greet"}},
    "receiver": {"envProcess": "sh job.sh"},
    "dying": {**JOB, "annotations": {"com.openfaas.retry.attempts": "1"}},
    "retrying": {**JOB, "annotations": {f"com.openfaas.retry.{end}_wait": "1h" for end in ("min", "max")}},
    "single": {**JOB, "envVars": {"exec_timeout": "1h", "max_inflight": "1"}},
}
ANSWERS = {"greet": 200, "count": 200, "described.shop": 200, "private": 403}
CALLS = [
    # The function, the path, and the state in which the call is left.
    ("receiver", "/held-no-more", "succeeded"),
    ("dying", "/a", "dead"),
    ("retrying", "/b", "retrying"),
    ("single", "/held-first", "running"),
    ("single", "/held-second", "queued"),
]
CHANGING = ("availableReplicas", "invocationCount", "condition", "scaling", "usage")
KEPT = ("ca.pem", "ca-key.pem", "basic-auth-user", "basic-auth-password", "qfaas.db", "qfaas.db-wal")


def encoded(value: bytes) -> str:
    return base64.b64encode(value).decode()


def deploy(up: Up) -> None:
    for namespace in NAMESPACES:
        up.api("POST", "/system/namespace/", json=namespace).raise_for_status()
    for (namespace, name), value in SECRETS.items():
        if namespace != "openfaas-fn":
            secret = {"name": name, "namespace": namespace, "rawValue": encoded(value)}
            up.api("POST", "/system/secrets", json=secret).raise_for_status()
    for function, spec in FUNCTIONS.items():
        name, _, namespace = function.partition(".")
        deployed = up.deploy(name, namespace=namespace, **spec)
        assert deployed.ok, deployed.text
    up.api("POST", "/system/scale-function/private", json={"replicas": 2}).raise_for_status()


def queue_calls(up: Up) -> list[dict[str, Any]]:
    """The first one succeeds, and leaves only its answer, since its callback's receiver is broken."""
    calls = []
    (up.folder / "broken").touch()
    for function, path, state in CALLS:
        if state == "running":
            (up.folder / "held").touch()
        body, headers = b"\xff\0\r\n" + state.encode(), {"X-Tag": state, "X-Call-Id": f"call-{state}"}
        callback = None if state == "dead" else "http://gateway:8080/function/receiver"
        call = submit(up, f"{function}{path}?q=%20", callback, data=body, headers=headers)
        wait_status(up, call, state=state)
        calls.append({"id": call, "state": state, "head": f"{path}?q=%20 {state}", "body": encoded(body)})
    assert ask(up, calls[0]["id"]).json()["callback"] == "pending"
    return calls


def describe(up: Up, calls: list[dict[str, Any]]) -> dict[str, Any]:
    namespaces = up.api("GET", "/system/namespaces").json()
    statuses = [it for name in namespaces for it in up.api("GET", params={"namespace": name}).json()]
    answers = {function: up.call(function) for function in ANSWERS}
    assert {function: answer.status_code for function, answer in answers.items()} == ANSWERS
    return {
        "writtenAt": int(time.time()),
        "login": up.auth,
        "namespaces": [up.api("GET", f"/system/namespace/{name}").json() for name in namespaces],
        "functions": [{key: it[key] for key in it if key not in CHANGING} for it in statuses],
        "answers": {function: answer.text for function, answer in answers.items() if answer.ok},
        "refusals": {function: answer.status_code for function, answer in answers.items() if not answer.ok},
        "secrets": {f"reveal.{space}/{name}": encoded(value) for (space, name), value in SECRETS.items()},
        "calls": calls,
    }


def main() -> None:
    fixture = FIXTURES / VERSION
    if fixture.exists():
        sys.exit(f"{fixture} exists. Raise the version, or delete the folder if it was never released.")
    with tempfile.TemporaryDirectory() as folder, closing(site_launcher(site := Path(folder))) as launch:
        (site / "runs").mkdir()
        (site / ".secrets").mkdir()
        (site / ".secrets/from-file").write_bytes(SECRETS["openfaas-fn", "from-file"])
        up = launch(STACK, files=CODE)
        deploy(up)
        contents = describe(up, queue_calls(up))
        # A change to a secret empties the write-ahead log, which keeps the fixture small.
        for method in ("POST", "DELETE"):
            up.api(method, "/system/secrets", json={"name": "deleted", "value": "x"}).raise_for_status()
        # A crash, which alone leaves a call running.
        up.processes()
        up.stop(signal.SIGKILL)
        eventually(lambda: not up.processes(), "the workers to end")
        write_files(fixture, {**CODE, "contents.json": json.dumps(contents, indent=2) + "\n"})
        (fixture / "data").mkdir()
        for name in KEPT:
            shutil.copyfile(up.data_dir / name, fixture / "data" / name)
    print(f"Wrote {fixture}")


if __name__ == "__main__":
    main()
