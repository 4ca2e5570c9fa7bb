"""Who chooses a function's level of isolation."""

from __future__ import annotations

from harness import Launcher, need
from sandbox_fixtures import LABEL
from up_fixtures import problem

HOST_NAME = "uname -n"


def test_the_label_beats_the_default_and_the_status_tells_the_result(launch: Launcher) -> None:
    need("bwrap")
    stack = {"plain": {"fprocess": HOST_NAME}, "free": {"fprocess": HOST_NAME, "labels": {LABEL: "process"}}}
    up = launch(stack, args=["--isolation", "sandbox"])
    assert {name: it["isolation"] for name, it in up.functions().items()} == {
        "plain": "sandbox",
        "free": "process",
    }
    assert up.call("plain").text == "sandbox\n" != up.call("free").text


def test_nothing_runs_below_the_minimum(launch: Launcher) -> None:
    need("bwrap")
    up = launch(
        {"free": {"fprocess": "cat", "labels": {LABEL: "process"}}}, args=["--min-isolation", "sandbox"]
    )
    assert "weaker than sandbox" in problem(up, "free") and "isolation" not in up.functions()["free"]
    assert "free  cannot run: label" in up.output

    assert up.deploy("plain", envProcess=HOST_NAME).status_code == 202
    assert up.call("plain").text == "sandbox\n"
    for label, spec, expected in [
        ("process", {}, "--min-isolation"),
        ("Sandbox", {}, "write one of process, sandbox, container, gvisor"),
        ("container", {}, "this function has none"),
        ("sandbox", {"image": "example/figlet"}, "needs its image"),
        ("sandbox", {"annotations": {"com.qfaas.sandbox.egress": "example.com"}}, "with a port"),
        ("sandbox", {"annotations": {"com.qfaas.sandbox.files": "../x"}}, "inside the stack file's folder"),
    ]:
        refusal = up.update("plain", envProcess="cat", labels={LABEL: label}, **spec)
        assert refusal.status_code == 400 and expected in refusal.text, refusal.text
    assert up.call("plain").text == "sandbox\n"

    assert up.deploy("vm", image="example/figlet", labels={LABEL: "kata"}).status_code == 202
    assert "Kubernetes" in problem(up, "vm")


def test_the_api_cannot_name_files_where_qfaas_only_happens_to_run(launch: Launcher) -> None:
    need("bwrap")
    up = launch(files={"notes.txt": "private"}, args=["--min-isolation", "sandbox"])
    up.deploy("f", envProcess="sh -c 'ls -A; echo end' notes.txt")
    assert up.call("f").text == "end\n"


def test_a_mistyped_level_stops_the_stack_file_at_its_line(launch: Launcher) -> None:
    up = launch(f"functions:\n  f:\n    fprocess: cat\n    labels:\n      {LABEL}: sandpit\n", wait=False)
    assert up.wait_exit() != 0
    assert "stack.yml:5" in up.output and '"sandpit" is not an isolation level' in up.output
