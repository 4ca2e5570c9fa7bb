"""`qfaas up --watch`."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import pytest

from harness import Launcher, Up, eventually, need, write_files
from up_fixtures import COMMAND, SERVER, steady_calls

STACK = """\
functions:
  a: {lang: python3-http, handler: a}
  b: {lang: python3-http, handler: b, environment_file: [settings/b.yml]}
"""


def handler(word: str) -> str:
    return f"import os\ndef handle(event, context): return {word!r} + os.environ.get('MARK', '')\n"


@pytest.fixture
def up(launch: Launcher) -> Up:
    files = {
        "a/handler.py": handler("a1"),
        "b/handler.py": handler("b1"),
        "settings/b.yml": "environment: {}",
    }
    return launch(STACK, files=files, args=["--watch"])


def wait_answer(up: Up, name: str, text: str) -> None:
    eventually(lambda: up.call(name).text == text, f"{name} to answer {text!r}")


def reloads(up: Up) -> list[str]:
    return [
        line.removeprefix("Reloading ") for line in up.output.splitlines() if line.startswith("Reloading ")
    ]


def save_by_rename(path: Path, text: str) -> None:
    path.with_name(f"{path.name}.tmp").write_text(text)
    path.with_name(f"{path.name}.tmp").replace(path)


def test_a_save_reloads_its_function_alone_and_no_call_fails(up: Up) -> None:
    file = up.folder / "a/handler.py"
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    with steady_calls(up, "a", callers=1):
        for word in ("a2", "a3"):
            # With the same size and time, Python would take its compiled copy for current.
            (up.folder / "next").write_text(handler(word))
            os.utime(up.folder / "next", ns=times)
            (up.folder / "next").replace(file)
            wait_answer(up, "a", word)
    up.wait_output("Reloaded a")
    assert reloads(up) == ["a: a/handler.py changed"] * 2


def test_what_editors_and_tools_leave_behind_reloads_nothing(up: Up) -> None:
    litter = [
        "__pycache__/x.pyc",
        "node_modules/x/index.js",
        ".git/index",
        ".handler.py.swp",
        "handler.py~",
        "run.log",
    ]
    write_files(up.folder / "a", dict.fromkeys(litter, "litter"))
    save_by_rename(up.folder / "a/handler.py", handler("a1"))
    save_by_rename(up.folder / "stack.yml", f"# A comment\n{STACK}")
    # Changes are looked at in order, so once this one is seen, so are those above.
    save_by_rename(up.folder / "b/handler.py", handler("b2"))
    up.wait_output("Reloaded b")
    assert reloads(up) == ["b: b/handler.py changed"]


def test_a_broken_handler_leaves_the_last_revision_serving(up: Up) -> None:
    save_by_rename(up.folder / "a/handler.py", "def handle(:\n")
    up.wait_output("a does not start, so its last revision goes on serving")
    assert "SyntaxError" in up.output and up.call("a").text == "a1"
    (up.folder / "a/handler.py").write_text(handler("a2"))
    wait_answer(up, "a", "a2")


def test_the_stack_and_its_environment_files_are_followed(up: Up) -> None:
    save_by_rename(up.folder / "settings/b.yml", "environment: {MARK: '!'}")
    wait_answer(up, "b", "b1!")
    save_by_rename(up.folder / "stack.yml", STACK.replace("  b: {", "  c: {"))
    wait_answer(up, "c", "b1!")
    up.wait_output("Removed b")
    assert sorted(up.functions()) == ["a", "c"]
    assert reloads(up) == ["b: its definition changed", "c: it is new"]


def test_a_broken_stack_changes_nothing_until_it_is_corrected(up: Up) -> None:
    save_by_rename(up.folder / "stack.yml", STACK + "  c: {lang: python3-http, handler: more/c}\n")
    up.wait_output("stack.yml:4: error: cannot open the handler folder more/c")
    save_by_rename(up.folder / "a/handler.py", handler("a2"))
    assert up.call("a").text == "a1"
    write_files(up.folder, {"more/c/handler.py": handler("c1")})
    wait_answer(up, "c", "c1")
    wait_answer(up, "a", "a2")


def test_folders_that_are_new_or_made_again_are_watched(up: Up) -> None:
    shutil.rmtree(up.folder / "a")
    files = {"handler.py": "from .deep.word import WORD\ndef handle(event, context): return WORD"}
    write_files(up.folder / "a", {**files, "deep/word.py": "WORD = 'one'"})
    wait_answer(up, "a", "one")
    (up.folder / "a/deep/word.py").write_text("WORD = 'two'")
    wait_answer(up, "a", "two")


def test_node_source_and_a_commands_script_are_watched(launch: Launcher) -> None:
    need("node")
    # This function's folder holds the data folder and the log too.
    stack = {
        "n": {"lang": "node", "handler": "."},
        "s": {"fprocess": COMMAND, "environment": {"mode": "http"}},
    }
    up = launch(
        stack, files={"handler.js": "module.exports = () => 'n1'", "server.py": SERVER}, args=["--watch"]
    )
    save_by_rename(up.folder / "handler.js", "module.exports = () => 'n2'")
    wait_answer(up, "n", "n2")
    save_by_rename(
        up.folder / "server.py",
        "import os; os.environ['VERSION'] = '2'\n" + (up.folder / "server.py").read_text(),
    )
    eventually(lambda: up.call("s").json()["version"] == "2", "the new script to answer")
    assert not [line for line in reloads(up) if "data/" in line]


def test_it_needs_a_stack_file(launch: Launcher) -> None:
    up = launch(args=["--watch"], wait=False)
    assert up.wait_exit() == 1 and "--watch needs a stack file" in up.output
