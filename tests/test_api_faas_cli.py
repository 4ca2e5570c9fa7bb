"""Replays what faas-cli 0.18.12 sent for 19 commands, and checks the effect of each.

The other tests send what it makes of a stack file that `qfaas up` runs too.
"""

from __future__ import annotations

import http.client
import json
from contextlib import closing
from pathlib import Path
from typing import Any

import async_fixtures
from api_fixtures import logs, status, wait_condition
from harness import DEADLINE, ROOT, Launcher, Up, eventually, unavailable
from up_fixtures import wait_available, wait_no_workers

RECORDING = ROOT.parent / "shared" / "data" / "faas-cli-requests.jsonl"


class Replay:
    def __init__(self, up: Up) -> None:
        self.up = up
        self.commands = [json.loads(line) for line in RECORDING.read_text().splitlines()]

    def take(self, words: str) -> list[dict[str, Any]]:
        """The requests of the next command, which must begin with these words."""
        command = self.commands.pop(0)
        assert command["command"].startswith(f"faas-cli {words}")
        return list(command["requests"])

    def __call__(self, words: str) -> list[bytes]:
        """Sends the next command's requests as they were recorded, and returns the answers."""
        return [self._send(request) for request in self.take(words)]

    def json(self, words: str) -> Any:
        [answer] = self(words)
        return json.loads(answer)

    def _send(self, request: dict[str, Any]) -> bytes:
        with closing(http.client.HTTPConnection(self.up.addresses["http"], timeout=DEADLINE)) as connection:
            body = request["body"].encode() or None
            connection.request(request["method"], request["target"], body, dict(request["headers"]))
            response = connection.getresponse()
            answer = response.read()
        assert response.status == request["status"], (request, answer)
        return answer


def secret_copies(up: Up) -> list[bytes]:
    return [path.read_bytes() for path in Path(up.data_dir, "secrets").glob("*/api-key")]


def test_the_recorded_session(launch: Launcher) -> None:
    if not RECORDING.exists():
        unavailable(f"{RECORDING} is absent")
    up = launch(files={"data/basic-auth-password": "example-password"}, args=["--isolation", "process"])
    replay = Replay(up)

    assert replay.json("login") == []
    info = replay.json("version")
    assert info["provider"]["provider"] and info["provider"]["version"]["release"] and info["version"]["sha"]
    replay("secret create")
    replay("secret update")
    assert replay.json("secret list") == [{"name": "api-key", "namespace": "openfaas-fn"}]

    sent = json.loads(replay.commands[0]["requests"][0]["body"])
    replay("deploy")
    wait_available(up, "upper", 2)
    # faas-cli itself has replaced the byte that is not UTF-8.
    assert secret_copies(up) == ["\0\ufffd \n".encode()]
    first_workers = up.processes().keys() - {up.process.pid}
    replay("deploy")
    eventually(lambda: not first_workers & up.processes().keys(), "the first revision to be replaced")
    assert replay.json("ready")["availableReplicas"] == 2
    [listed] = replay.json("list")
    assert listed["name"] == sent.pop("service") and listed["replicas"] == 2
    sent["labels"]["faas_function"] = "upper"
    assert {field: listed[field] for field in sent} == sent
    assert [json.loads(answer) for answer in replay("describe")] == [listed, [listed]]

    assert replay("invoke") == [b"HELLO"]
    eventually(lambda: status(up, "upper").get("invocationCount") == 1, "the call to be counted")
    assert replay("invoke upper --async") == [b""]
    [queued] = eventually(lambda: async_fixtures.listed(up, state="succeeded"), "the queued call to run")
    assert (queued["function"], queued["bodyBytes"]) == ("upper.openfaas-fn", 5)
    lines = [json.loads(line) for line in replay("logs")[0].splitlines()]
    assert len(lines) >= 4 and lines == logs(up, "upper")[-5:]

    replay("remove")
    assert up.functions() == {} and up.call("upper").status_code == 404
    wait_no_workers(up)
    replay("secret remove")
    assert up.api("GET", "/system/secrets").json() == [] and secret_copies(up) == []

    replay("namespace create")
    assert replay.json("namespace list") == ["openfaas-fn", "staging"]
    marks = {"openfaas": "1"}
    assert replay.json("namespace get") == {"name": "staging", "labels": marks, "annotations": marks}
    replay("namespace delete")
    assert up.api("GET", "/system/namespaces").json() == ["openfaas-fn"]
    assert replay.commands == []


def test_a_command_without_an_image_can_be_deployed_again(launch: Launcher) -> None:
    up = launch({"say": {"fprocess": "echo old"}})
    assert up.update("say", image=":latest", envProcess="echo new").status_code == 202
    wait_condition(up, "say", "ready")
    eventually(lambda: up.call("say").text == "new\n", "the new command to answer")


def test_a_deploy_cannot_lose_a_functions_source(launch: Launcher) -> None:
    stack = {"greet": {"lang": "python3-flask", "handler": "greet", "image": "greet"}}
    up = launch(stack, files={"greet/handler.py": "def handle(req): return 'hello'"})
    before = status(up, "greet")
    for image in ("greet:latest", ":latest"):
        refused = up.update("greet", image=image, envProcess="python index.py")
        assert refused.status_code == 400 and '"image"' in refused.text and "from source" in refused.text
    assert status(up, "greet") == before
    assert up.update("greet", image="none", envProcess="cat").status_code == 202
