"""Everything that an operator can do from the page."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from playwright.sync_api import expect

from harness import Up, eventually

from .rig import MARKUP, Visitor, confirm, fill, go, press, region, row


def test_deploy_edit_scale_and_delete(up: Up, visit: Visitor) -> None:
    page = visit(up, "functions")
    press(page, "Deploy")
    dialog = page.get_by_role("dialog")
    fill(dialog, Name="greeter", Namespace="team", Command="printenv WORD", Environment="no pair")
    press(dialog, "Deploy")
    expect(dialog.get_by_role("alert")).to_contain_text('"no pair" is not NAME=value')
    fill(dialog, Environment='WORD=a=b\nLINES="one\\ntwo"', Secrets="absent")
    press(dialog, "Deploy")
    expect(dialog.get_by_role("alert")).to_contain_text("absent")
    confirm(page, "Deploy", Secrets="")
    expect(page.get_by_role("heading", name="greeter.team")).to_be_visible()
    assert up.call("greeter.team").text == "a=b\n"

    def status() -> dict:
        return up.api("GET", "/system/function/greeter.team").json()

    assert up.api("PUT", json={**status(), "service": "greeter", "constraints": ["disk=ssd"]}).ok
    page.reload()
    press(page, "Edit")
    confirm(page, "Update", Labels="tier=gold", Memory_limit="256Mi")
    after = status()
    assert after["limits"] == {"memory": "256Mi"} and "com.qfaas.isolation" not in after["labels"]
    assert after["labels"]["tier"] == "gold" and after["envVars"] == {"WORD": "a=b", "LINES": "one\ntwo"}
    assert (after["envProcess"], after["constraints"]) == ("printenv WORD", ["disk=ssd"])

    press(page, "Scale")
    confirm(page, "Scale", Replicas="2")
    expect(region(page, "Replicas")).to_contain_text("2 of 2 ready")

    press(page, "Delete")
    confirm(page, "Cancel")
    assert status()["replicas"] == 2
    press(page, "Delete")
    confirm(page, "Delete")
    expect(page.get_by_role("heading", name="Functions")).to_be_visible()
    expect(row(page, "greeter.team")).to_be_hidden()
    assert up.call("greeter.team").status_code == 404


def test_an_image_and_its_isolation_level_reach_the_provider(up: Up, visit: Visitor) -> None:
    page = visit(up, "functions")
    press(page, "Deploy")
    dialog = page.get_by_role("dialog")
    fill(dialog, Name="imaged", Image="registry.test/resize:1")
    machine = up.api("GET", "/system/machine").json()
    available = [entry["level"] for entry in machine["isolation"] if entry["remedy"] is None]
    expect(dialog.get_by_label("Isolation").get_by_role("option")).to_have_text(["Default", *available])
    dialog.get_by_label("Isolation").select_option("process")
    press(dialog, "Deploy")
    expect(dialog.get_by_role("alert")).to_contain_text("process runs source and commands")
    # An edit keeps a level, whether or not this machine has it.
    dialog.get_by_label("Isolation").select_option("")
    confirm(page, "Deploy", Labels="com.qfaas.isolation=gvisor")
    expect(page.get_by_text("Isolation: gvisor")).to_be_visible()
    # This gateway pulls nothing. tests/containers runs an image from this form.
    expect(region(page, "Why it does not start")).to_be_visible()

    press(page, "Edit")
    confirm(page, "Update", Image="registry.test/resize:2")
    status = up.functions()["imaged"]
    assert (status["image"], status["isolation"]) == ("registry.test/resize:2", "gvisor")
    assert up.delete("imaged").ok


def test_a_sync_call_with_its_waterfall(up: Up, visit: Visitor, tmp_path: Path) -> None:
    page = visit(up, "functions/mirror.openfaas-fn/invoke")
    page.get_by_label("Method").select_option("PUT")
    fill(page, Path="a b/é?q=1%2B1", Headers="X-Asked: a:b", Body="héllo")
    page.keyboard.press("Control+Enter")
    answer, body = region(page, "Answer"), page.get_by_label("Body of the answer")
    expect(row(region(page, "Waterfall"), "mirror")).to_contain_text("QUIC")
    expect(region(page, "Waterfall")).to_contain_text("dashboard-")
    expect(answer).to_contain_text("200 OK")
    seen = json.loads(body.inner_text())
    assert (seen["method"], seen["target"]) == ("PUT", "/a%20b/%C3%A9?q=1%2B1")
    assert ["x-asked", "a:b"] in seen["headers"]
    assert seen["sha256"] == hashlib.sha256("héllo".encode()).hexdigest()

    for headers, kind in [("", "application/json"), ("content-type: text/csv", "text/csv")]:
        fill(page, Headers=headers, Body='{"a": 1}')
        press(page, "Send")
        expect(body).to_contain_text(f'["content-type", "{kind}"]')

    fill(page, Headers="not a header")
    press(page, "Send")
    expect(answer.get_by_role("alert")).to_contain_text('The header "not a header"')

    (tmp_path / "bytes").write_bytes(b"\xff\x00" * (1 << 19))
    page.get_by_label("Or a file").set_input_files(tmp_path / "bytes")
    fill(page, Path="/echo", Headers="")
    press(page, "Send")
    expect(answer).to_contain_text("The first 256 KiB of 1.0 MiB are shown.")
    expect(body).to_contain_text("ff 00 ff 00")

    go(page, "functions/back.openfaas-fn/invoke")
    expect(page.get_by_role("heading", name="back")).to_be_visible()
    press(page, "Send")
    expect(answer).to_contain_text("403 Forbidden")


def test_an_answer_streams_and_can_be_stopped_or_break_off(up: Up, visit: Visitor) -> None:
    page = visit(up, "functions/mirror.openfaas-fn/invoke")
    answer = region(page, "Answer")
    for name in ("stopped", "cut"):
        fill(page, Path=f"/drip/{name}")
        press(page, "Send")
        expect(answer).to_contain_text("Streaming")
        expect(page.get_by_label("Body of the answer")).to_have_text("first")
        if name == "stopped":
            press(page, "Stop")
            expect(answer).to_contain_text("Stopped")
            eventually((up.folder / "stopped.left").exists, "the function to see its caller leave")
    (up.folder / "cut.go").touch()
    expect(answer.get_by_role("alert")).to_contain_text("The answer broke off")


def test_an_async_call_is_followed_to_its_end_or_cancelled(up: Up, visit: Visitor) -> None:
    page = visit(up, "functions/mirror.openfaas-fn/invoke")
    page.get_by_label("Mode").select_option("async")
    fill(page, Callback_URL=f"{up.url}/function/front/mark/called-back")
    press(page, "Send")
    expect(region(page, "Answer")).to_contain_text("202 Accepted")
    queued = region(page, "Queued call")
    expect(queued).to_contain_text("succeeded")
    eventually((up.folder / "called-back").exists, "the callback")

    fill(page, Path="/hold/queued", Callback_URL="")
    press(page, "Send")
    press(queued, "Cancel the call")
    expect(queued).to_contain_text("cancelled")


def test_following_a_log(up: Up, visit: Visitor) -> None:
    assert up.call("talker", "POST", data="earlier").ok
    page = visit(up, "functions/talker.openfaas-fn/logs")
    log = page.get_by_role("log")
    expect(log).to_contain_text("earlier")
    assert up.call("talker", "POST", data="\n".join(f"line \x1b[1m{n}\x1b[0m." for n in range(1500))).ok
    expect(log.get_by_text("line 1499.")).to_be_in_viewport()
    expect(log.locator("> div")).to_have_count(1000)

    press(page, "Stop following")
    page.get_by_label("Find in the log").fill("1499")
    expect(log.locator("> div")).to_have_count(1)
    assert up.call("talker", "POST", data="1499 again").ok
    press(page, "Follow")
    expect(log.locator("> div")).to_have_count(2)

    # A headless browser hides no tab.
    set_hidden = """value => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with page.expect_event("requestfailed", lambda sent: "/system/logs" in sent.url):
        page.evaluate(set_hidden, True)
    assert up.call("talker", "POST", data="1499 unseen").ok
    page.evaluate(set_hidden, False)
    expect(log.locator("> div")).to_have_count(3)


def test_secrets(up: Up, visit: Visitor, tmp_path: Path) -> None:
    page = visit(up, "secrets")
    press(page, "New secret")
    confirm(page, "Create", Name="api-key", Value=" pâssword\nline two")
    assert up.deploy("reader", envProcess="sh -c 'cat $QFAAS_SECRETS_DIR/api-key'", secrets=["api-key"]).ok
    assert up.call("reader").content == " pâssword\nline two".encode()
    expect(row(page, "api-key")).to_contain_text("reader")
    assert "pâssword" not in page.content()

    (tmp_path / "key").write_bytes(bytes(range(256)))
    press(row(page, "api-key"), "Replace")
    page.get_by_label("Or a file").set_input_files(tmp_path / "key")
    confirm(page, "Replace")
    assert up.call("reader").content == bytes(range(256))

    press(row(page, "api-key"), "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("It is used by 1 function")
    confirm(page, "Delete")
    expect(page.get_by_text("No secrets yet")).to_be_visible()
    assert up.api("GET", "/system/secrets").json() == [] and up.delete("reader").ok


def test_dead_letters(up: Up, visit: Visitor) -> None:
    for name, body in [("unwanted", MARKUP), ("one", "1"), ("two", "2"), ("three", "3")]:
        assert up.api("POST", "/async-function/picky/at/here", data=body, headers={"X-Call-Id": name}).ok
    page = visit(up, "queues")
    press(row(region(page, "Backlog"), "picky"), "4")
    letters = region(page, "Dead letters")
    expect(letters).to_contain_text("Only picky")

    press(row(letters, "unwanted"), "Inspect")
    expect(page.get_by_role("dialog")).to_contain_text("POST /at/here")
    expect(page.get_by_role("group", name="Body")).to_have_text(MARKUP)
    confirm(page, "Close")
    press(row(letters, "unwanted"), "Delete")
    confirm(page, "Delete")

    (up.folder / "open").touch()
    taken = up.folder / "taken"
    press(row(letters, "one"), "Replay")
    eventually(lambda: taken.exists() and taken.read_text() == "1", "the replayed call")
    press(letters, "Replay these 2")
    confirm(page, "Replay")
    expect(letters).to_contain_text("No dead letters")
    eventually(lambda: sorted(taken.read_text()) == ["1", "2", "3"], "the other two")
