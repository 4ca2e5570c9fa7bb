"""What the tests of a release share: this checkout as a git URL, and the chain that an install must run."""

from __future__ import annotations

import os
import re
import subprocess
from contextlib import closing
from pathlib import Path

from harness import ROOT, Launcher, need

VERSION = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0]
STEPS = {
    "shout": "import qfaas\n\ndef handle(event, context):\n"
    '    return {"body": qfaas.post("sign", data=event.body.upper()).text}\n',
    "sign": 'const { invoke } = require("qfaas");\n'
    'module.exports = async (event) => `${await invoke("caller")} says ${event.body}`;\n',
}


def run(*command: str | Path, folder: Path, **environment: str) -> str:
    """With none of the settings, and none of the module paths, of whoever runs the tests."""
    own = ("QFAAS_", "PYTHON", "NODE_PATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    done = subprocess.run(command, cwd=folder, env={**env, **environment}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commit_checkout(folder: Path) -> str:
    """Commits the files as they are now to a new repository, and returns its URL."""
    repository = folder / "qfaas.git"
    run(need("git"), "init", "--quiet", "--bare", repository, folder=folder)
    git = ("git", f"--git-dir={repository}", f"--work-tree={ROOT}")
    settings = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    run(*git, "add", "--all", folder=ROOT)
    run(*git, *settings, "commit", "--quiet", "--no-verify", "--message", "The checkout", folder=ROOT)
    return repository.as_uri()


def check_programs(programs: Path, folder: Path) -> None:
    """In a new project, Python calls Node, which calls a command. All but those come from `programs`."""
    need("node")
    qfaas = programs / "qfaas"
    for program in (qfaas, programs / "qfaas-handler"):
        assert VERSION in run(program, "--version", folder=folder)
    for name, lang, file in (("shout", "python3-http", "handler.py"), ("sign", "node22", "handler.js")):
        run(qfaas, "new", name, "--lang", lang, folder=folder)
        (folder / name / file).write_text(STEPS[name])
    with (folder / "stack.yml").open("a") as stack:
        stack.write("  caller:\n    fprocess: sh -c 'printf $Http_X_Qfaas_Chain'\n")
    with closing(Launcher(folder, [str(qfaas)])) as launch:
        up = launch()
        answer = up.call("shout", "POST", data="hello")
        assert answer.text == "shout.openfaas-fn,sign.openfaas-fn says HELLO"
        assert answer.headers["X-Qfaas-Transport"].startswith(("quic", "tls"))
        assert any(line.startswith(str(programs / "qfaas-handler")) for line in up.processes().values())
