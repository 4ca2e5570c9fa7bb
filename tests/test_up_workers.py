"""How functions are started, and what happens when they fail."""

from __future__ import annotations

import os
import re
import shlex
import signal
import socket
import zipfile
from pathlib import Path
from typing import Any

import pytest

from harness import Launcher, Up, eventually
from up_fixtures import COMMAND, FAILING, FILES, in_stack, problem, wait_available, wait_no_workers


def source(folder: str) -> dict[str, Any]:
    return {"lang": "python3-http", "handler": folder}


def answer_of_another_process(up: Up, name: str, earlier: dict[str, int]) -> dict[str, int]:
    def ask() -> Any:
        response = up.call(name)
        return response.ok and response.json()["pid"] != earlier["pid"] and response.json()

    return dict(eventually(ask, "a new worker to answer"))


def test_a_function_gets_its_own_variables_and_few_of_the_operators(launch: Launcher) -> None:
    stack = """
        functions:
          env:
            fprocess: env
            environment: {zip: 01234, country: no, region: "${REGION:-eu}", token: "${TOKEN}", gone: null}
            environment_file: [more.yml]
    """
    operators = {"TOKEN": "a: #b", "CLOUD_SECRET": "hush", "TZ": "UTC"}
    up = launch(stack, files={"more.yml": "environment: {ver: 1.10}"}, env=operators)
    variables = dict(line.split("=", 1) for line in up.call("env").text.splitlines())
    expected = {"zip": "01234", "country": "no", "region": "eu", "token": "a: #b", "ver": "1.10", "TZ": "UTC"}
    assert expected.items() <= variables.items()
    assert not {"TOKEN", "CLOUD_SECRET", "gone", "QFAAS_DATA_DIR"} & variables.keys()
    assert not any("PRIVATE KEY" in value for value in variables.values())


def test_long_and_awkward_paths_work(launch: Launcher) -> None:
    deep = launch.folder / ("it's a long name é " * 8).strip()
    files = {
        f"{deep}/stack.yml": "functions: {py: {lang: python3-http, handler: .}, where: {fprocess: pwd}}",
        f"{deep}/handler.py": "import qfaas\ndef handle(event, context): return qfaas.get('where').text",
    }
    up = launch(deep / "stack.yml", files=files, env={"QFAAS_DATA_DIR": f"{deep}/data", "TMPDIR": str(deep)})
    assert up.call("py").content.decode() == f"{deep}\n"


def test_a_function_that_cannot_run_says_why_and_affects_no_other(launch: Launcher) -> None:
    stack = {
        "good": {"fprocess": "cat"},
        "exits": {"fprocess": FAILING, "environment": {"mode": "http"}},
        "missing": {"fprocess": "no-such-program", "environment": {"mode": "http"}},
        "raises": source("raises"),
        "deaf": {**in_stack(GATE="never"), "labels": {"com.qfaas.start-timeout": "500ms"}},
        "image": {"image": "example/figlet", "fprocess": "cat"},
        "guarded": {"fprocess": "cat", "labels": {"com.qfaas.isolation": "gvisor"}},
        "legion": {"fprocess": "cat", "labels": {"com.openfaas.scale.min": 4_000_000_000}},
    }
    up = launch(stack, files={**FILES, "raises/handler.py": "import absent_module"})
    for name, expected in {
        "exits": ["status 3", "starting\n  no such table"],
        "missing": ["no-such-program"],
        "raises": ["No module named 'absent_module'"],
        "deaf": ["500ms", "com.qfaas.start-timeout"],
        "image": ["example/figlet"],
        "guarded": ["gvisor runs images, and this function has none"],
        "legion": ["com.openfaas.scale.min"],
    }.items():
        response = up.call(name)
        assert response.status_code >= 500 and "X-Qfaas-Error" in response.headers
        for text in expected:
            assert text in response.text and text in problem(up, name)
    assert up.call("good", "POST", data="fine").text == "fine"
    up.wait_output("[exits] no such table")


def test_process_isolation_runs_an_images_command_on_the_host(launch: Launcher) -> None:
    up = launch({"image": {"image": "example/figlet", "fprocess": "cat"}}, args=["--isolation", "process"])
    assert up.call("image", "POST", data="here").text == "here"


def test_restarts_back_off_and_a_repaired_function_recovers(launch: Launcher) -> None:
    command = shlex.join(["sh", "-c", f"test -e repaired && exec {COMMAND}"])
    up = launch({"flaky": {"fprocess": command, "environment": {"mode": "http"}}}, files=FILES)
    up.wait_output("again in 400ms")
    assert re.findall("starts again (.*?):", up.output)[:4] == ["at once", "in 100ms", "in 200ms", "in 400ms"]
    (up.folder / "repaired").touch()
    wait_available(up, "flaky")
    assert up.call("flaky").ok and "problem" not in up.functions()["flaky"]


@pytest.mark.parametrize("victim", ["pid", "handler"])
def test_a_killed_worker_is_replaced_and_leaves_no_process(launch: Launcher, victim: str) -> None:
    # With job control, the shell puts its child in a process group of its own.
    command = shlex.join(["bash", "-c", f"set -m; sleep 600 & set +m; exec {COMMAND}"])
    up = launch({"server": {"fprocess": command, "environment": {"mode": "http"}}}, files=FILES)
    first = up.call("server").json()
    old_processes = up.processes().keys() - {up.process.pid}
    assert len(old_processes) == 3 and first[victim] in old_processes
    os.kill(first[victim], signal.SIGKILL)
    assert answer_of_another_process(up, "server", first)["handler"] != first["handler"]
    eventually(lambda: not old_processes & up.processes().keys(), "the old processes to end")


def write_wheel(folder: Path, version: str) -> None:
    info = f"greeting-{version}.dist-info"
    with zipfile.ZipFile(folder / f"greeting-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", f"VERSION = {version!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_requirements_are_installed_once_for_each_distinct_file(launch: Launcher) -> None:
    write_wheel(launch.folder, "1")
    write_wheel(launch.folder, "2")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(launch.folder)}
    files = {}
    for name, version in {"a": 1, "b": 1, "c": 2}.items():
        files[f"{name}/handler.py"] = "import greeting\ndef handle(event, context): return greeting.VERSION"
        files[f"{name}/requirements.txt"] = f"greeting=={version}"
    for installations in (2, 0):
        up = launch({name: source(name) for name in "abc"}, files=files, env=offline)
        assert [up.call(name).text for name in "abc"] == ["1", "1", "2"]
        up.stop()
        assert up.output.count("installing ") == installations


def test_a_failed_installation_gives_pips_reason(launch: Launcher) -> None:
    files = {"f/handler.py": "", "f/requirements.txt": "absent-package==1"}
    up = launch({"f": source("f")}, files=files, env={"PIP_NO_INDEX": "1"})
    assert re.search(r"cannot install .*f/requirements.txt: pip exited", problem(up, "f"))
    assert "absent-package" in up.call("f").text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_pip_ends_with_qfaas(launch: Launcher, number: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent_index:
        silent_index.settimeout(60)
        url = f"http://127.0.0.1:{silent_index.getsockname()[1]}/greeting-1-py3-none-any.whl"
        files = {"f/handler.py": "", "f/requirements.txt": url}
        env = {"PIP_NO_INDEX": "1", "PIP_DEFAULT_TIMEOUT": "600", "no_proxy": "*"}
        up = launch({"f": source("f")}, files=files, env=env, wait=False)
        with silent_index.accept()[0]:
            up.stop(number)
            wait_no_workers(up)


def test_without_python_only_python_functions_fail(launch: Launcher) -> None:
    stack = {"py": source("py"), "echo": {"fprocess": "/bin/echo fine"}}
    up = launch(stack, files={"py/handler.py": ""}, env={"PATH": str(launch.folder)})
    assert "Python 3.9 or later" in problem(up, "py")
    assert up.call("echo").text == "fine\n"
