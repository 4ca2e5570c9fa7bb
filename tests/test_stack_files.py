"""Stack files as people write them, judged by what reaches the function."""

from __future__ import annotations

import json
import re
import textwrap
from pathlib import Path

import pytest

from harness import Launcher, Up, python_command

SHOW = "import json, os; print(json.dumps(dict(os.environ)))"
STACK = """\
---
version: 1.0
provider: {name: openfaas, gateway: "${OPENFAAS_URL:-http://127.0.0.1:8080}"}
x-base: &base
  fprocess: ${SHOW}
  constraints: null
  limits: ~
  secrets:
x-shared: &shared
  write_debug: true
  zip: 01234
functions:
  show:
    <<: *base
    labels:
      com.openfaas.scale.min: 1
    annotations: ${UNSET:-}
    environment_file:
      - .\\settings\\first.yml
      - settings/second.yml
    environment:
      <<: *shared
      ver: 1.10
      country: no
      absent: null
      poem: |
        é
        b
      given: ${AWKWARD:-unused}
      colour: ${UNSET:-#fff}
      json: ${UNSET:-{"a": [1, 2]}}
      quoted: ${UNSET:-"a: b"}
      empty: ${UNSET:-}
      tag: ${COMMIT:0:4}-${BRANCH//\\//-}
      layered: inline
...
"""
AWKWARD = "a: b # c\n\"d\" 'e' ${f} [g]"
EXPECTED = {
    "write_debug": "true",
    "zip": "01234",
    "ver": "1.10",
    "country": "no",
    "absent": None,
    "poem": "é\nb\n",
    "given": AWKWARD,
    "colour": "#fff",
    "json": '{"a": [1, 2]}',
    "quoted": "a: b",
    "empty": "",
    "tag": "0123-fix-it",
    "layered": "second",
    "port_number": "080",
    "password": "a$$b${c",
}


@pytest.mark.parametrize(
    ("name", "encoding", "newline"),
    [("stack.yml", "utf-8", "\n"), ("stack.yaml", "utf-8-sig", "\r\n"), ("stack.yml", "utf-16", "\r")],
)
def test_values_arrive_as_written(launch: Launcher, name: str, encoding: str, newline: str) -> None:
    (launch.folder / "settings").mkdir()
    for path, text in {
        name: STACK,
        "settings/first.yml": "environment:\n  layered: first\n  port_number: 080\n",
        "settings/second.yml": "environment:\n  layered: second\n  password: a$$b${c\n",
    }.items():
        (launch.folder / path).write_bytes(text.replace("\n", newline).encode(encoding))
    env = {"SHOW": python_command("show.py"), "AWKWARD": AWKWARD, "COMMIT": "0123abc", "BRANCH": "fix/it"}
    up = launch(files={"show.py": SHOW}, env=env)
    seen = json.loads(up.call("show").text)
    assert {key: seen.get(key) for key in EXPECTED} == EXPECTED
    assert "warning" not in up.output


def test_the_file_is_found_as_faas_cli_finds_it(launch: Launcher) -> None:
    files = {
        f"{folder}stack.{kind}": f"functions: {{{folder[:-1]}{kind}: {{fprocess: cat}}}}"
        for folder, kind in [("", "yml"), ("", "yaml"), ("sub/", "yml")]
    }
    up = launch(files=files)
    assert list(up.functions()) == ["yaml"] and "stack.yaml is used, and stack.yml is not" in up.output
    up.stop()
    up = launch(Path("sub"))
    assert list(up.functions()) == ["subyml"]
    up.stop()
    up = launch(Path("sub/stack.yaml"), wait=False)
    assert up.wait_exit() == 1 and "did you mean sub/stack.yml?" in up.output


def assert_findings(up: Up, stack: str, severity: str) -> None:
    """Each line with a comment has a finding that holds the comment, and no other line has one."""
    lines = enumerate(textwrap.dedent(stack).strip().splitlines(), 1)
    expected = {number: line.partition(" # ")[2] for number, line in lines if " # " in line}
    findings = [
        line for line in up.output.splitlines() if line.startswith("stack.yml:") and f": {severity}: " in line
    ]
    assert [int(finding.split(":")[1]) for finding in findings] == list(expected)
    for finding, remedy in zip(findings, expected.values()):
        assert remedy in finding


def test_a_stray_key_gets_its_line_and_the_likely_fix(launch: Launcher) -> None:
    stack = """
        gateway: http://127.0.0.1:8080 # under "provider"
        configuration:
          copy: [gone] # gone is not copied
        functions:
          a:
            fprocess: cat
            enviroment: {} # did you mean "environment"?
            env_file: a.yml # did you mean "environment_file"?
            exec_timeout: 5s # under a function's "environment"
            com.openfaas.scale.min: 2 # under a function's "labels"
            memory: 1Gi # under a function's "limits"
            replicas: 2 # write com.openfaas.scale.min
            annotations:
            owner: billing # indent it under "annotations"
            requests:
              ram: 1Gi # did you mean "memory"?
            b: {fprocess: cat} # directly under "functions"
            environment:
              com.openfaas.scale.max: 2 # move it to "labels"
              exec-timeout: 5s # did you mean "exec_timeout"?
              com.qfaas.callers: b # move it to "annotations"
              READ_TIMEOUT: 5s
              price: 5$$ # faas-cli makes it one $
            labels:
              com.openfaas.scale.mni: 2 # did you mean "com.openfaas.scale.min"?
        c: {fprocess: cat} # directly under "functions"
        secrets: [key] # directly under a function's name
    """
    up = launch(stack)
    assert_findings(up, stack, "warning")
    assert up.call("a", "POST", data="runs").text == "runs"


def test_errors_are_listed_together_and_nothing_starts(launch: Launcher) -> None:
    stack = """
        functions:
          a:
            fprocess: cat
            environment_file: [.env, flat.yml, empty.yml]
            environment:
              exec_timeout: soon # not a duration
              token: ${TOKEN:?ask for one} # TOKEN is not set: ask for one
              labels: {a: b} # "labels" is inside "environment"
          secrets: [key] # indent it under its function's name
          b: {lang: node22, handler: .} # holds handler.js
    """
    up = launch(stack, files={".env": "A=1\nB=2", "flat.yml": "a_name: 1", "empty.yml": ""}, wait=False)
    assert up.wait_exit() == 1 and not up.data_dir.exists()
    assert_findings(up, stack, "error")
    assert re.search(r"empty.yml(:1)?: warning: this environment file is empty", up.output)
    assert ".env:1: error: an environment file is YAML" in up.output
    assert (
        'flat.yml:1: warning: "a_name" is not a key' in up.output
        and 'belongs under "environment"' in up.output
    )
