"""What every command keeps to. The tests walk the whole tree, so a new command is held to it too."""

from __future__ import annotations

import json
import os
import pty
import re
import shlex
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path

import pytest

from doctor_rig import environment
from harness import BIN_DIR, DEADLINE, QFAAS, Launcher, need

HANDLER = BIN_DIR / "qfaas-handler"
WITHOUT_JSON = {"up", "gateway", "provider", "proxy", "invoke", "completions", "attest draft"}
"""They serve, or print something that has a format of its own."""


def run(*line: object, cwd: Path | None = None, stdout: int = subprocess.PIPE, **variables: str):
    words, env = [str(word) for word in line], environment(**variables)
    streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.PIPE}
    return subprocess.run(words, cwd=cwd, env=env, text=True, timeout=DEADLINE, **streams)


def walk(command: Sequence[object]) -> Iterator[tuple[Sequence[object], str]]:
    text = run(*command, "--help", COLUMNS="60").stdout
    yield command, text
    for name in re.findall(r"^  (\S+)", text.partition("\nCommands:\n")[2].partition("\n\n")[0], re.M):
        if name != "help":
            yield from walk([*command, name])


@pytest.fixture(scope="module")
def commands() -> list[tuple[Sequence[object], str]]:
    found = [*walk([QFAAS]), *walk([HANDLER])]
    assert [QFAAS, "async", "replay"] in [command for command, _ in found]
    return found


def on_a_terminal(*line: object, **variables: str) -> bytes:
    screen, terminal = pty.openpty()
    env, shown = environment(TERM="xterm", **{"NO_COLOR": "", **variables}), b""
    with subprocess.Popen([str(word) for word in line], env=env, stdout=terminal, stderr=terminal):
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while more := reader.read(65536):
                shown += more
    return shown


def test_every_help_has_examples_and_no_colour_in_a_pipe(commands) -> None:
    assert [command for command, text in commands if "\nExamples:\n" not in text or "\x1b" in text] == []


def examples(text: str) -> list[list[str]]:
    """The words after `qfaas` in each, up to where the shell takes over."""
    section = text.partition("\nExamples:\n")[2].partition("\n\n")[0].replace("\\\n", "")
    found = []
    for line in re.sub(r"\$\(|\)", " ", section).replace("$id", "0").splitlines():
        words = dropwhile(lambda word: word != "qfaas", shlex.split(line, comments=True))
        found.append(list(takewhile(lambda word: word != "--" and not word.startswith(tuple("<>|&")), words)))
    return [words[1:] for words in found if words]


def test_every_command_has_an_example_of_itself_and_every_example_parses(commands) -> None:
    for (program, *path), text in commands:
        assert program == HANDLER or any(words[: len(path)] == path for words in examples(text)), path
        for words in examples(text):
            # What stands before --help is checked, and nothing runs.
            done = run(QFAAS, *words, "--help")
            assert done.returncode == 0, (words, done.stderr)


def test_a_narrow_terminal_breaks_no_example(commands) -> None:
    for command, narrow in commands:
        wide = run(*command, "--help", COLUMNS="1000").stdout
        assert narrow.partition("\nExamples:\n")[2] == wide.partition("\nExamples:\n")[2], command


def test_a_gateway_that_would_be_mistaken_or_ignored_is_exit_code_2(tmp_path: Path) -> None:
    nowhere = {"KUBECONFIG": str(tmp_path / "none"), "KUBERNETES_SERVICE_HOST": ""}
    # The authority is missing, so that nothing is dialled even if the URL passes.
    for line in "invoke a", "async queues", "doctor":
        done = run(QFAAS, *line.split(), "-g", "https://127.0.0.1:99999", "--ca", tmp_path / "none")
        assert done.returncode == 2 and "HOST:PORT" in done.stderr, line
    done = run(QFAAS, "migrate", "--dry-run", "--gateway", "https://127.0.0.1:1", **nowhere)
    assert done.returncode == 2 and "go with --from" in done.stderr
    done = run(QFAAS, "migrate", "--dry-run", QFAAS_GATEWAY="https://127.0.0.1:1", **nowhere)
    assert done.returncode == 1 and "set KUBECONFIG" in done.stderr


def test_every_flag_and_argument_says_what_it_is_for(commands) -> None:
    entry = r"(?m)^  (?:-\w, |    )?(--[\w-]+|[<\[]\S+)\S*(?: [<\[]\S*(?: \S*>)?)?(.*(?:\n {8,}.*)*)"
    entries = [(command[1:], *found) for command, text in commands for found in re.findall(entry, text)]
    assert len(entries) > 100
    assert [(path, name) for path, name, words in entries if not re.sub(r"\[.*?\]", "", words).strip()] == []


def test_every_command_that_prints_data_has_json(commands) -> None:
    leaves = {" ".join(path): text for (_, *path), text in commands if path and "\nCommands:\n" not in text}
    assert {name for name, text in leaves.items() if not re.search(r"(?m)^ +--json\b", text)} == WITHOUT_JSON


def test_a_wrong_flag_is_exit_code_2_and_leaves_the_output_empty(commands) -> None:
    for command, _ in commands:
        done = run(*command, "--no-such-flag")
        assert (done.returncode, done.stdout, "\x1b" in done.stderr) == (2, "", False), command


def test_a_closed_pipe_is_no_error(commands, tmp_path: Path) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    lines = [[*command, "--help"] for command, _ in commands]
    lines += [
        [QFAAS, *line.split()] for line in ("completions zsh", "doctor", "doctor --json", "new a -l node")
    ]
    with open(writer, "wb"):
        for line in lines:
            done = run(*line, cwd=tmp_path, stdout=writer)
            assert (done.returncode, done.stderr) == (0, ""), line


@pytest.mark.parametrize("line", ["completions bash", "doctor", "image list --image-cache none"])
def test_output_that_cannot_be_written_is_an_error(line: str, tmp_path: Path) -> None:
    with open("/dev/full", "wb") as full:
        done = run(QFAAS, *line.split(), cwd=tmp_path, stdout=full.fileno())
    assert done.returncode == 1 and "cannot write the output" in done.stderr


def test_a_nested_command_takes_an_empty_variable_as_unset_and_names_a_wrong_one() -> None:
    done = run(QFAAS, "attest", "verify", "--report", "report.json", QFAAS_ATTESTATION_POLICY="")
    assert done.returncode == 2 and "were not provided:\n  --policy" in done.stderr
    done = run(QFAAS, "attest", "fetch", "127.0.0.1:0", "-o", "report.json", QFAAS_POST_QUANTUM="perhaps")
    assert done.returncode == 2 and "the variable QFAAS_POST_QUANTUM" in done.stderr


@pytest.mark.parametrize("flag", ["--max-connections", "--threads", "--queue-max-calls"])
def test_a_count_of_zero_is_told_what_to_write(flag: str) -> None:
    done = run(QFAAS, "up", flag, "0")
    assert done.returncode == 2 and "write a whole number above 0" in done.stderr


@pytest.mark.parametrize("argument", ["--help", "doctor", "--no-such-flag"])
def test_a_terminal_gets_colour_unless_no_color_is_set(argument: str) -> None:
    assert b"\x1b[" in on_a_terminal(QFAAS, argument)
    assert b"\x1b" not in on_a_terminal(QFAAS, argument, NO_COLOR="1")


def test_completions_know_every_command(commands) -> None:
    names = {command[-1] for command, _ in commands if len(command) > 1}
    for shell in "bash", "zsh", "fish", "elvish", "powershell":
        assert names <= set(re.findall(r"[\w-]+", run(QFAAS, "completions", shell).stdout)), shell


def test_completions_offer_nothing_that_the_help_hides() -> None:
    for shell in "bash", "zsh", "fish", "elvish", "powershell":
        script = run(QFAAS, "completions", shell).stdout
        assert "metrics-listen" in script and not re.findall("startup|worker-netns|pprof", script), shell


def test_a_variable_is_named_as_its_flag(commands) -> None:
    helps = "\n".join(run(*command, "--help", COLUMNS="1000").stdout for command, _ in commands)
    pairs = set(re.findall(r"^ +(?:-\w, )?--([\w-]+)(?:(?!\n +-).)*?\[env: QFAAS_(\w+)", helps, re.M | re.S))
    assert ("tls-listen", "TLS_LISTEN") in pairs
    # In a worker, QFAAS_SOCKET is its handler's. And a proxy may share its environment with a gateway.
    of_the_proxy = {("listen", "PROXY_LISTEN"), ("socket", "PROXY_SOCKET")}
    others = {(flag, name) for flag, name in pairs if flag.replace("-", "_").upper() != name}
    assert others == {*of_the_proxy, ("policy", "ATTESTATION_POLICY")}


@pytest.mark.parametrize(("command", "host"), [("up", "127.0.0.1"), ("gateway", "0.0.0.0")])
def test_only_a_lone_gateway_listens_on_the_network_unasked(command: str, host: str) -> None:
    defaults = re.findall(
        r"\[default: ([\d.]+):(\d+)\]", run(QFAAS, command, "--help", COLUMNS="1000").stdout
    )
    assert sorted(defaults) == [(host, port) for port in ("8080", "8082", "8083", "8443", "8444")]


@pytest.mark.parametrize(
    ("typed", "offered"), [("doc", "doctor"), ("async rep", "replay"), ("doctor --st", "--strict")]
)
def test_bash_completes(typed: str, offered: str) -> None:
    script = """
        source <("$0" completions bash); COMP_WORDS=(qfaas "$@"); COMP_CWORD=$#
        _qfaas qfaas "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}"
    """
    assert run(need("bash"), "-c", script, QFAAS, *typed.split()).stdout.split() == [offered]


def test_new_prints_json(tmp_path: Path) -> None:
    made = json.loads(run(QFAAS, "new", "greet", "--lang", "node", "--json", cwd=tmp_path).stdout)
    assert (made["function"], len(made["files"])) == ("greet", 2)
    assert all((tmp_path / file).is_file() for file in [*made["files"], made["stackFile"]])


def test_exit_codes_tell_a_failure_from_an_absent_gateway_and_a_wrong_password(launch: Launcher) -> None:
    up = launch()
    own = "--gateway", up.tls_url, "--ca", up.ca_file
    assert run(QFAAS, "invoke", "nobody", *own).returncode == 1
    assert run(QFAAS, "async", "queues", *own, QFAAS_PASSWORD=up.auth[1]).returncode == 0
    for line in "async queues", "async delete 7", "doctor":
        assert run(QFAAS, *line.split(), *own, QFAAS_PASSWORD="a guess").returncode == 4, line
    # Bound for TCP and not listening, so that the port stays this test's.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        for line in "invoke a", "async queues", "doctor":
            assert run(QFAAS, *line.split(), "--gateway", url).returncode == 3, line
        assert run(QFAAS, "loadtest", "run", url).returncode == 3
