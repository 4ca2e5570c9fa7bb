"""Holds a running gateway against docs/openapi.yaml, with requests that schemathesis makes up."""

from __future__ import annotations

import fnmatch
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import jsonschema_rs
import pytest
import yaml

import harness
from api_fixtures import logs, secret, wait_condition
from async_fixtures import submit, wait_status
from harness import ROOT, Launcher, Up, write_files
from observe_fixtures import kept_call


@pytest.fixture
def document() -> dict[str, Any]:
    return dict(yaml.safe_load((ROOT / "docs" / "openapi.yaml").read_text()))


@pytest.fixture
def harmless(launch: Launcher) -> Iterator[Up]:
    """A gateway that accepts any command and can run none: the handler beside it is an empty file."""
    programs = launch.folder / "bin"
    programs.mkdir()
    (programs / "qfaas-handler").touch(0o644)
    launch.program = (str(shutil.copy(harness.QFAAS, programs)),)
    up = launch(env={"QFAAS_LOG": "error", "max_retry_attempts": "1"})
    assert up.deploy("upper", envProcess="touch ran").ok
    assert "Permission denied" in wait_condition(up, "upper", "failing")["problem"]
    yield up
    assert up.processes().keys() == {up.process.pid} and not (up.folder / "ran").exists()
    (programs / "qfaas").unlink()


def name_real_calls(up: Up, document: dict[str, Any]) -> None:
    """Gives each operation on a queued call an example of its own, in the state that it needs."""
    waits = {"com.openfaas.retry.attempts": "2", "com.openfaas.retry.min_wait": "1h"}
    assert up.deploy("patient", envProcess="cat", annotations=waits).ok
    for path in document["paths"].values():
        for operation in (path[method] for method in path.keys() - {"parameters"}):
            name, parameters = operation["operationId"], operation.get("parameters", [])
            if name == "queueCall":
                # A made-up URL would get a real callback.
                operation["parameters"] = [found for found in parameters if found.get("in") != "header"]
            elif "AsyncId" in json.dumps(parameters):
                function, state = ("patient", "retrying") if name.startswith("cancel") else ("upper", "dead")
                call = wait_status(up, submit(up, function), state=state)["id"]
                operation["parameters"] = [{**parameters[0], "example": call}]


def give_a_history(up: Up, document: dict[str, Any]) -> None:
    """A recent call and a qlog file, for the operations that show one."""
    assert up.deploy("watched", envProcess="cat").ok
    up.call("watched", headers={"X-Call-Id": "seen"})
    document["paths"]["/system/live/calls/{id}"]["get"]["parameters"][0]["example"] = kept_call(up, "seen")[
        "id"
    ]
    name = document["paths"]["/system/qlog/files/{name}"]["get"]["parameters"][0]["example"]
    write_files(up.data_dir / "qlog", {name: "\x1e{}\n"})


@pytest.mark.timeout(600)
def test_the_gateway_keeps_to_its_document(harmless: Up, document: dict[str, Any]) -> None:
    up = harmless
    # What the document's examples name.
    assert secret(up, "POST", "api-key").ok and secret(up, "POST", "retired").ok
    assert up.deploy("retired", envProcess="cat").ok
    assert up.api("POST", "/system/namespace/", json={"name": "staging"}).ok
    name_real_calls(up, document)
    give_a_history(up, document)

    read_logs = document["paths"]["/system/logs"]["get"]
    # schemathesis would wait for the end of a followed log, and cannot check one line by line.
    read_logs["parameters"] = [found for found in read_logs["parameters"] if found.get("name") != "follow"]
    line_schema = read_logs["responses"]["200"]["content"]["application/x-ndjson"].pop("schema")
    lines = logs(up, "upper")
    assert lines and all(jsonschema_rs.is_valid({**document, **line_schema}, line) for line in lines)

    document["servers"] = [{"url": up.url}]
    (up.folder / "openapi.json").write_text(json.dumps(document))
    # Unknown parameters are ignored, as in OpenFaaS. The check `ignored_auth` tries the password.
    generation = "[generation]\nallow-extra-parameters = false\nwith-security-parameters = false\n"
    (up.folder / "schemathesis.toml").write_text(generation)
    options = {
        "url": up.url,
        "auth": ":".join(up.auth),
        "seed": os.environ.get("SCHEMATHESIS_SEED", 1),
        "max-examples": 20,
        "checks": "all",
        # A schema cannot say that a secret must exist, or that two namespaces must agree.
        "exclude-checks": "positive_data_acceptance",
        "phases": "examples,coverage,fuzzing",
        "generation-database": "none",
        "suppress-health-check": "all",
        "report-har-path": "exchanges.har",
        "request-timeout": harness.DEADLINE,
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--no-color"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    run = subprocess.run(command, cwd=up.folder, env=environment, capture_output=True, text=True, check=False)
    print(run.stdout, run.stderr)
    assert run.returncode == 0

    exchanges = json.loads((up.folder / "exchanges.har").read_text())["log"]["entries"]
    succeeded = [found["request"] for found in exchanges if found["response"]["status"] in (200, 202, 204)]
    reached = {f"{request['method'].lower()} {urlsplit(request['url']).path}" for request in succeeded}
    for path, operations in document["paths"].items():
        pattern = re.sub("{[a-z]+}", "?*", path)
        for method in operations.keys() - {"parameters"}:
            assert fnmatch.filter(reached, f"{method} {pattern}"), f"no {method} {path} worked"
