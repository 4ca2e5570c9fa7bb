"""The wheel, installed into an empty project on the oldest supported Python that this machine has."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, Launcher, write_files

PROGRAM = """
    import asyncio, importlib.metadata, qfaas, qfaas._http3

    qfaas._http3.FIRST_REPLY_SECONDS = 60
    assert "site-packages" in qfaas.__file__
    assert importlib.metadata.version("qfaas-chain") == qfaas.__version__
    assert any(file.name == "LICENSE" for file in importlib.metadata.files("qfaas-chain"))
    answer = qfaas.post("cat", json={"a": 1})
    large = asyncio.run(qfaas.aio.chain(["cat", "cat"], bytes(3_000_000)))
    print(answer.route, answer.json(), len(large.content), qfaas.fan_out(["cat"], data="b")[0].text)
"""
TYPED = """
    import qfaas
    from qfaas import aio, httpx

    async def main() -> None:
        reveal_type(qfaas.Session().post("a", json=1, timeout=(1, None)).status_code)
        reveal_type((await aio.chain(["a"], b"")).text)
        reveal_type(qfaas.fan_out(["a", qfaas.Call("b", data=b"")])[0].ok)
        reveal_type(httpx.Client(transport=httpx.Transport()).get("a").content)
        qfaas.get("a", time_out=1)
"""


def oldest_python() -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob("versions/3.9.*/bin/python"), *Path("/usr/bin").glob("python3.9")]
    return str(found[0]) if found else sys.executable


def run(*command: str | Path, folder: Path, **environment: str) -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("QFAAS_", "PYTHON"))}
    done = subprocess.run(command, cwd=folder, env={**env, **environment}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT / "chainlib-python", folder=folder)
    (built,) = folder.glob("qfaas_chain-*-py3-none-any.whl")
    return built


@pytest.mark.timeout(600)
def test_the_wheel_works_in_an_empty_project(wheel: Path, launch: Launcher, tmp_path: Path) -> None:
    project = tmp_path / "project"
    write_files(project, {"main.py": PROGRAM})
    run(oldest_python(), "-m", "venv", "venv", folder=project)
    python = project / "venv/bin/python"
    run(python, "-m", "pip", "install", "--only-binary", ":all:", wheel, folder=project)
    up = launch({"cat": {"fprocess": "cat", "environment": {"exec_timeout": "120s"}}})
    output = run(python, "main.py", folder=project, QFAAS_GATEWAY=up.tls_url, QFAAS_CA=str(up.ca_file))
    assert output == "http3 {'a': 1} 3000000 b\n"


@pytest.mark.timeout(600)
def test_type_checkers_see_its_types(wheel: Path, tmp_path: Path) -> None:
    write_files(tmp_path, {"project/main.py": TYPED})
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", wheel, folder=tmp_path)
    command = [sys.executable, "-m", "mypy", "--strict", "main.py"]
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    report = subprocess.run(command, cwd=tmp_path / "project", env=env, capture_output=True, text=True).stdout
    revealed = [
        line.split('"')[1].removeprefix("builtins.") for line in report.splitlines() if "Revealed" in line
    ]
    assert revealed == ["int", "str", "bool", "bytes"], report
    assert report.count("error:") == 1 and 'Unexpected keyword argument "time_out"' in report
