"""No page from a function or another site can use or learn a login, and what they write stays text."""

from __future__ import annotations

import json
from collections.abc import Iterator

import pytest
from playwright.sync_api import Page, expect

from harness import Launcher, Up

from .conftest import PAGE
from .rig import MARKUP, Visitor, address, ask, fill, go, press, region, row, token_of

# Gives the outcome of each way in which a page can send a request.
SEND_EVERY_WAY = """async ([dashboard, headers, login]) => {
  const body = JSON.stringify({ service: "planted", envProcess: "true" });
  const post = { method: "POST", credentials: "include" };
  const json = { "Content-Type": "application/json" };
  const tries = [
    fetch(`${dashboard}/system/functions`, { credentials: "include" }),
    fetch(`${dashboard}/system/functions`, { ...post, body, mode: "no-cors" }),
    fetch(`${dashboard}/system/functions`, { ...post, body, headers }),
    fetch(`${dashboard}/session`, { ...post, body: login }),
    fetch(`${dashboard}/session`, { ...post, body: login, headers: json }),
  ];
  return Promise.all(tries.map((sent) => sent.then((answer) => answer.status, () => "blocked")));
}"""


@pytest.fixture(scope="module")
def open_up(launch_shared: Launcher) -> Up:
    return launch_shared({"site": PAGE}, args=["--basic-auth=false"])


@pytest.fixture(params=["password", "no password"])
def signed_in(request: pytest.FixtureRequest, visit: Visitor) -> Iterator[tuple[Up, Page]]:
    if request.param == "password":
        up = request.getfixturevalue("up")
        page = visit(up)
    else:
        up = request.getfixturevalue("open_up")
        page = visit.open(address(up))
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    yield up, page


def test_other_pages_in_the_same_browser_get_nothing(signed_in: tuple[Up, Page]) -> None:
    up, dashboard = signed_in
    session = {"X-Qfaas-Session": token_of(dashboard)}
    assert dashboard.context.cookies() == []
    another_site = up.url.replace("127.0.0.1", "elsewhere.test")
    for origin in (up.url, another_site):
        page = dashboard.context.new_page()
        page.goto(f"{origin}/function/site")
        assert page.title() == "A page"
        assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
        # Even the token is of no use to it.
        outcomes = page.evaluate(SEND_EVERY_WAY, [address(up), session, "{}"])
        assert outcomes == ["blocked"] * 5
    names = [status["name"] for status in ask(up, "GET", "/system/functions", headers=session).json()]
    assert "site" in names and "planted" not in names


def test_a_functions_page_cannot_frame_it_or_hold_its_window(open_up: Up, visit: Visitor) -> None:
    page = visit.profile().new_page()
    page.goto(f"{open_up.url}/function/site")
    with page.expect_event("requestfailed") as blocked:
        page.evaluate(
            "src => { document.body.append(Object.assign(document.createElement('iframe'), { src })); }",
            address(open_up),
        )
    assert blocked.value.failure == "net::ERR_BLOCKED_BY_RESPONSE"

    with page.context.expect_page() as opened:
        page.evaluate("url => { window.opened = open(url); }", address(open_up))
    expect(opened.value.get_by_role("heading", name="Overview")).to_be_visible()
    assert opened.value.evaluate("opener") is None and page.evaluate("opened.closed")


@pytest.mark.parametrize("gateway", ["up", "open_up"])
def test_a_name_that_points_here_gets_no_login_and_no_guess(
    request: pytest.FixtureRequest, gateway: str, visit: Visitor
) -> None:
    rebound = address(request.getfixturevalue(gateway)).replace("127.0.0.1", "rebound.test")
    page = visit.open(rebound)
    expect(page.get_by_role("alert")).to_contain_text('does not answer as "rebound.test"')
    assert page.evaluate(SEND_EVERY_WAY, [rebound, {}, "{}"]) == [403] * 5


def test_the_port_itself_refuses_what_a_browser_would_not_hold_back(open_up: Up) -> None:
    up = open_up
    session = {"X-Qfaas-Session": ask(up, "POST", "/session", json={}).json()["token"]}
    assert ask(up, "GET", "/system/info", headers={**session, "Origin": address(up)}).ok
    for foreign in (
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "none"},
        {"Origin": up.url},
        {"Origin": "null"},
    ):
        for method, path in [("POST", "/session"), ("POST", "/invoke"), ("GET", "/system/info")]:
            assert ask(up, method, path, json={}, headers={**session, **foreign}).status_code == 403
    assert ask(up, "POST", "/session", data="{}", headers={"Content-Type": "text/plain"}).status_code == 400
    for path in ("/system/functions", "/system/logs?name=site", "/invoke"):
        assert ask(up, "POST", path, json={}).status_code == ask(up, "GET", path).status_code == 401
    for path in ("/function/site", "/async-function/site", "/chain/site,site", "/%2e%2e/tsconfig.json"):
        assert ask(up, "GET", path, headers=session).status_code == 404


def test_an_answer_reaches_the_browser_only_as_data(up: Up, visit: Visitor) -> None:
    page = visit(up, "functions/mirror.openfaas-fn/invoke")
    page.context.add_cookies([{"name": "proxy", "value": "login", "url": address(up)}])
    press(page, "Send")
    body = page.get_by_label("Body of the answer")
    expect(body).to_contain_text("sha256")
    seen = dict(json.loads(body.inner_text())["headers"])
    assert not {"cookie", "origin", "referer", "x-qfaas-session"} & set(seen)
    assert seen["host"] == up.addresses["http"]

    fill(page, Path="/redirect")
    with page.expect_response("**/invoke") as sent:
        press(page, "Send")
    expect(region(page, "Answer")).to_contain_text("302 Found")
    expect(page.get_by_label("Headers of the answer")).to_contain_text("set-cookie: b=2")
    headers = sent.value.all_headers()
    assert (sent.value.status, headers["content-type"]) == (200, "application/octet-stream")
    assert headers["content-security-policy"].startswith("sandbox;") and "location" not in headers
    assert [cookie["name"] for cookie in page.context.cookies()] == ["proxy"]

    envelope = json.dumps({"method": "GET", "target": "/system/functions", "headers": []}) + "\n"
    answer = ask(up, "POST", "/invoke", data=envelope, headers={"X-Qfaas-Session": token_of(page)})
    assert answer.status_code == 400


def test_what_others_write_stays_text(up: Up, visit: Visitor) -> None:
    assert up.call("talker", "POST", data=MARKUP, headers={"X-Call-Id": "<img src=/markup>"}).ok
    assert up.deploy("marked", envProcess="cat", annotations={"note": MARKUP}).ok
    page = visit(up, "functions/html.openfaas-fn/invoke")
    fill(page, Body=MARKUP)
    press(page, "Send")
    expect(page.get_by_label("Body of the answer")).to_have_text(MARKUP)
    for place, shown in [
        ("functions/talker.openfaas-fn/logs", MARKUP),
        ("functions/talker.openfaas-fn/calls?id=<img src=/markup>", "<img src=/markup>"),
        ("functions/marked.openfaas-fn", MARKUP),
        ("functions/<b>", "There is no such function"),
    ]:
        assert page.locator("main :is(img, script, b)").count() == 0 and page.title() != "ran"
        go(page, place)
        expect(page.get_by_role("main")).to_contain_text(shown)
    go(page, "functions")
    expect(row(page, "marked")).to_be_visible()
    assert up.delete("marked").ok


def test_the_browser_would_refuse_markup_and_other_origins(up: Up, visit: Visitor) -> None:
    page = visit.profile().new_page()
    page.goto(address(up))
    breaches = page.evaluate(
        """async (elsewhere) => {
          const seen = new Set();
          const all = new Promise((resolve) => addEventListener("securitypolicyviolation",
            (breach) => seen.add(breach.effectiveDirective).size === 3 && resolve()));
          try { document.body.innerHTML = "<b>"; } catch {}
          fetch(elsewhere).catch(() => {});
          new Image().src = elsewhere;
          await all;
          return [...seen].sort();
        }""",
        f"{up.url}/function/site",
    )
    assert breaches == ["connect-src", "img-src", "require-trusted-types-for"]
