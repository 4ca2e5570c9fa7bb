"""Opens the dashboard as an operator does, and watches each page for what must never happen."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

import requests
from playwright.sync_api import Browser, BrowserContext, Locator, Page, expect, sync_playwright

from harness import DEADLINE, Up, need

MARKUP = "<img src=/markup onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
PHONE = {"viewport": {"width": 360, "height": 740}}

# Names under .test lead to loopback, and no other name leads anywhere.
OFFLINE = [
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=DEADLINE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=OFFLINE)
        with closing(browser):
            yield browser


def address(up: Up) -> str:
    return f"http://{up.addresses['dashboard']}"


class Visitor:
    """Each visit has a browser profile of its own."""

    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self._contexts: list[BrowserContext] = []
        self.faults: list[str] = []
        """Uncaught errors, breaches of the page's policy, and requests to other origins."""

    def profile(self, **options: Any) -> BrowserContext:
        context = self._browser.new_context(**{"viewport": {"width": 1360, "height": 900}, **options})
        context.set_default_timeout(DEADLINE * 1000)
        self._contexts.append(context)
        return context

    def open(self, url: str, **options: Any) -> Page:
        page, origin = self.profile(**options).new_page(), urlsplit(url).netloc
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", lambda line: "Security Policy" in line.text and self.faults.append(line.text))
        page.on("request", lambda sent: urlsplit(sent.url).netloc != origin and self.faults.append(sent.url))
        page.goto(url)
        return page

    def __call__(self, up: Up, place: str = "", login: tuple[str, str] | None = None, **options: Any) -> Page:
        """Signs in, at `#/<place>`."""
        page = self.open(f"{address(up)}/#/{place}", **options)
        sign_in(page, *(login or up.auth))
        expect(page.get_by_role("navigation", name="Sections")).to_be_visible()
        return page

    def close(self) -> None:
        for context in self._contexts:
            context.close()


def sign_in(page: Page, user: str, password: str) -> None:
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def go(page: Page, place: str) -> None:
    page.evaluate("place => { location.hash = `#/${place}`; }", place)


def token_of(page: Page) -> str:
    return page.evaluate("sessionStorage.getItem('qfaas-session')")


def ask(up: Up, method: str, path: str, **options: Any) -> requests.Response:
    """A request to the dashboard's port, from no browser."""
    return up.session.request(method, address(up) + path, timeout=DEADLINE, allow_redirects=False, **options)


def press(within: Page | Locator, name: str) -> None:
    within.get_by_role("button", name=name, exact=True).click()


def fill(within: Page | Locator, **values: str) -> None:
    for label, value in values.items():
        within.get_by_label(label.replace("_", " "), exact=True).fill(value)


def confirm(page: Page, verb: str, **values: str) -> None:
    """Fills in the open dialog, and waits until it has done its work."""
    dialog = page.get_by_role("dialog")
    fill(dialog, **values)
    press(dialog, verb)
    expect(dialog).to_be_hidden()


def region(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def row(within: Page | Locator, name: str) -> Locator:
    """The rows that have a cell with just this text."""
    page = within if isinstance(within, Page) else within.page
    return within.get_by_role("row").filter(has=page.get_by_role("cell", name=name, exact=True))


def edge(page: Page, caller: str, callee: str) -> Locator:
    return page.get_by_role("img", name=re.compile(f"^{caller} to {callee}: "))
