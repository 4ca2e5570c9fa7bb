"""`qfaas new`."""

from __future__ import annotations

import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, QFAAS, Launcher, need

ENTRY = "  f:\n    lang: node22\n    handler: ./f\n    image: f:latest\n"


def new(folder: Path, *args: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [QFAAS, "new", *args], cwd=folder, env={}, capture_output=True, text=True, timeout=DEADLINE
    )


def test_each_language_runs_at_once_without_flags_or_warnings(launch: Launcher) -> None:
    need("node")
    langs = {"a": "python3-http", "null": "python3-flask-debian", "007": "node", "d": "node20"}
    for name, lang in langs.items():
        assert new(launch.folder, name, "--lang", lang).returncode == 0
    up = launch()
    for name in langs:
        assert up.call(name).json() == {"message": "Hello, world!"}
        assert up.call(name, "POST", data="Ada").json() == {"message": "Hello, Ada!"}
    assert "warning" not in up.output and "installing" not in up.output


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("functions:\n  a: {image: a} # why", f"functions:\n  a: {{image: a}} # why\n{ENTRY}"),
        ("functions: {} # none\n", f"functions: # none\n{ENTRY}"),
        ("provider: {name: openfaas}\n", f"provider: {{name: openfaas}}\nfunctions:\n{ENTRY}"),
        (
            "functions:\n  a:\n    image: ${A:-a}\n\n# Templates\nconfiguration: {}\n",
            f"functions:\n  a:\n    image: ${{A:-a}}\n{ENTRY}\n# Templates\nconfiguration: {{}}\n",
        ),
        (
            "---\nfunctions:\n    a: &a\n        image: a\n...\n",
            f"---\nfunctions:\n    a: &a\n        image: a\n{ENTRY.replace('  ', '    ')}...\n",
        ),
        (
            "functions:\n  a:\n    fprocess: |+\n      cat\n\n",
            f"functions:\n  a:\n    fprocess: |+\n      cat\n\n{ENTRY}",
        ),
    ],
)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_stack_file_keeps_its_text(
    tmp_path: Path, before: str, after: str, encoding: str, newline: str
) -> None:
    file = tmp_path / "stack.yaml"
    file.write_bytes(before.replace("\n", newline).encode(encoding))
    assert new(tmp_path, "f", "--lang", "node22").stderr == ""
    assert file.read_bytes() == after.replace("\n", newline).encode(encoding)


def test_the_folder_goes_beside_the_stack_file_which_keeps_its_link_and_mode(tmp_path: Path) -> None:
    real, link = tmp_path / "real.yml", tmp_path / "my app/functions.yml"
    real.write_text("functions:\n")
    real.chmod(0o600)
    link.parent.mkdir()
    link.symlink_to(real)
    done = new(tmp_path, "f", "--lang", "node22", "--append", "my app/functions.yml")
    assert "qfaas up --watch -f 'my app/functions.yml'" in done.stdout
    assert (real.read_text(), real.stat().st_mode & 0o777) == (f"functions:\n{ENTRY}", 0o600)
    assert link.is_symlink() and (tmp_path / "my app/f/handler.js").exists()


@pytest.mark.parametrize(
    ("stack", "name", "lang", "message"),
    [
        ("functions:\n  f: {image: a}\n", "f", "node", "stack.yml:2 already has a function f"),
        ("functions:\n", "taken", "node", "taken exists"),
        ("functions:\n\tf: 1\n", "g", "node", "stack.yml:2: error"),
        ('{"functions": {"a": {"image": "a"}}}', "f", "node22", ENTRY.rstrip()),
        ("functions:\n", "../Up", "node", "lower-case"),
        ("functions:\n", "f", "cobol", "python3-http, python3-flask and node"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path: Path, stack: str, name: str, lang: str, message: str) -> None:
    (tmp_path / "stack.yml").write_text(stack)
    (tmp_path / "taken").mkdir()
    done = new(tmp_path, name, "--lang", lang)
    assert done.returncode != 0 and message in done.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["stack.yml", "taken"]
    assert (tmp_path / "stack.yml").read_text() == stack
