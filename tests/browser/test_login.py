"""The way to the dashboard, and into it."""

from __future__ import annotations

from contextlib import closing

import pytest
from playwright.sync_api import expect

from harness import DEADLINE, Launcher, Up
from split_rig import Wiretap, refusal

from .rig import Visitor, address, ask, press, sign_in, token_of

LOGIN = "Sign in"


def test_ui_leads_to_a_login_that_lasts_until_signing_out(up: Up, visit: Visitor) -> None:
    assert f"Dashboard      {address(up)}/\n" in up.output
    page = visit.profile().new_page()
    page.goto(f"{up.url}/ui/")
    assert page.url == f"{address(up)}/"
    sign_in(page, up.auth[0], "wrong")
    expect(page.get_by_role("alert")).to_contain_text("The user or password is wrong.")
    sign_in(page, *up.auth)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()

    session = {"X-Qfaas-Session": token_of(page)}
    log = ask(up, "GET", "/system/logs?name=talker&follow=true", headers=session, stream=True)
    assert log.status_code == 200
    press(page, "Sign out")
    expect(page.get_by_role("button", name=LOGIN)).to_be_visible()
    assert ask(up, "GET", "/system/functions", headers=session).status_code == 401
    assert log.text.endswith("\n"), "the log that was followed ends with the login"


def test_a_login_that_has_ended_comes_back_to_the_same_view(up: Up, visit: Visitor) -> None:
    page = visit(up, "secrets")
    assert ask(up, "DELETE", "/session", headers={"X-Qfaas-Session": token_of(page)}).ok
    expect(page.get_by_text("Your login has ended")).to_be_visible()
    sign_in(page, *up.auth)
    expect(page.get_by_role("heading", name="Secrets")).to_be_visible()


def test_guessing_is_slowed(launch: Launcher) -> None:
    up = launch()
    tries = [ask(up, "POST", "/session", json={"user": "admin", "password": str(n)}) for n in range(11)]
    assert [answer.status_code for answer in tries] == [401] * 10 + [429]
    assert 1 <= int(tries[-1].headers["Retry-After"]) <= 61
    up.wait_output("from 127.0.0.1 had a wrong user or password")
    assert up.api("GET").ok


def test_over_tls(launch: Launcher, visit: Visitor) -> None:
    up = launch(args=["--dashboard-tls"])
    answer = up.session.get(f"{up.url}/ui/", verify=str(up.ca_file), timeout=DEADLINE)
    assert answer.ok and answer.url == f"https://{up.addresses['dashboard']}/"
    # It would send the browser to the functions' port for this origin.
    assert "Alt-Svc" not in answer.headers
    page = visit.open(answer.url, ignore_https_errors=True)
    sign_in(page, *up.auth)
    expect(page.get_by_text("No functions yet")).to_be_visible()


def test_behind_a_proxy_with_no_password(launch: Launcher, visit: Visitor) -> None:
    with closing(Wiretap()) as proxy:
        url = f"http://ops.example.test:{proxy.address.split(':')[1]}"
        up = launch(args=["--dashboard-url", url, "--basic-auth=false"])
        proxy.target = up.addresses["dashboard"]
        assert up.session.get(f"{up.url}/ui/", allow_redirects=False).headers["Location"] == f"{url}/"
        page = visit.open(url)
        expect(page.get_by_text("No functions yet")).to_be_visible()
        expect(page.get_by_role("button", name="Sign out")).to_be_hidden()
        # As from a proxy that writes its own Host.
        assert ask(up, "POST", "/session", json={}, headers={"Origin": url}).ok


def test_turned_off(launch: Launcher) -> None:
    up = launch(env={"QFAAS_DASHBOARD_LISTEN": "off"})
    assert up.addresses["dashboard"] is None and "Dashboard" not in up.output
    assert "dashboard turned off" in up.api("GET", "/ui/", auth=None).text


@pytest.mark.parametrize(
    ("flag", "value", "remedy"),
    [
        ("--dashboard-url", "https://faas.example.test/ui/", "a host or port of its own"),
        ("--dashboard-url", "ops.example.test", "write http://HOST"),
        ("--dashboard-listen", "none", "or off"),
    ],
)
def test_a_bad_setting_says_what_to_write(launch: Launcher, flag: str, value: str, remedy: str) -> None:
    assert remedy in refusal(launch(args=[flag, value], wait=False))
