"""The keyboard, a narrow screen, both themes, and the states with nothing to show."""

from __future__ import annotations

from contextlib import closing

import pytest
from playwright.sync_api import Locator, Page, Route, expect

from harness import Launcher, Up
from split_rig import Wiretap

from .rig import PHONE, Visitor, address, go, press, region, row, sign_in

# Each place, and something that is there once it has loaded.
PLACES = {
    "": "Since the gateway started",
    "functions": "Failing 1",
    "calls": "Took",
    "queues": "No dead letters",
    "secrets": "No secrets yet",
    "functions/middle.openfaas-fn": "p99",
    "functions/middle.openfaas-fn/invoke": "Nothing sent yet",
    "functions/broken.openfaas-fn/logs": "no database",
}

# The texts whose contrast is below WCAG's 4.5, against all the colours that lie behind them.
FAINT_TEXTS = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const linear = (byte) => (byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const behind = (element) =>
    element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : [];
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeValue?.trim());
  return [...document.body.querySelectorAll("*")]
    .filter((element) => hasText(element) && element.checkVisibility())
    .filter((element) => {
      const ink = getComputedStyle(element)[element instanceof SVGElement ? "fill" : "color"];
      const ratio = luminance([...behind(element), ink]) / luminance(behind(element));
      return Math.max(ratio, 1 / ratio) < 4.5;
    })
    .map((element) => element.textContent);
}"""


def tab_to(page: Page, target: Locator) -> None:
    expect(target).to_be_visible()
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") == "solid"
            return
        page.keyboard.press("Tab")
    pytest.fail("Tab does not get there")


def test_by_keyboard_alone(up: Up, visit: Visitor) -> None:
    page = visit.open(address(up))
    keys = page.keyboard
    expect(page.get_by_label("Password")).to_be_focused()
    keys.type(f"{up.auth[1]}\n")
    tab_to(page, page.get_by_role("link", name="Functions", exact=True))
    keys.press("Enter")
    # The overview's waterfall has a row for it too.
    expect(page.get_by_role("searchbox")).to_be_visible()
    expect(row(page, "front")).to_be_visible()
    keys.type("/front")
    expect(page.get_by_role("row")).to_have_count(2)
    tab_to(page, page.get_by_role("link", name="front"))
    with page.expect_response("**/system/live"):
        pass
    keys.press("Enter")

    scale = page.get_by_role("button", name="Scale")
    tab_to(page, scale)
    keys.press("Enter")
    expect(page.get_by_role("spinbutton", name="Replicas")).to_be_focused()
    keys.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(scale).to_be_focused()
    keys.press("Tab")
    keys.press("Tab")
    keys.press("Enter")
    expect(page.get_by_role("dialog", name="Delete front?").get_by_text("Cancel")).to_be_focused()
    keys.press("Enter")

    tab_to(page, page.get_by_role("navigation", name="Function").get_by_role("link", name="Calls"))
    keys.press("Enter")
    calls = page.get_by_role("list", name="Calls").get_by_role("button")
    tab_to(page, calls.first)
    keys.press("ArrowDown")
    expect(calls.nth(1)).to_be_focused()
    expect(calls.nth(1)).to_have_attribute("aria-pressed", "true")


def test_every_view_fits_a_phone(up: Up, visit: Visitor) -> None:
    page = visit(up, **PHONE)
    for place, text in PLACES.items():
        go(page, place)
        expect(page.get_by_text(text).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, place
        # Only a graph may need to be scrolled sideways.
        cut = "boxes => boxes.filter((box) => box.scrollWidth > box.clientWidth + 1).length"
        assert page.locator(".panel, .tiles, .scroller").evaluate_all(cut) == 0, place
    press(page, "Edit")
    box = page.get_by_role("dialog").bounding_box()
    assert box["x"] >= 0 and box["x"] + box["width"] <= 360


def test_both_themes_are_legible_and_the_choice_is_kept(up: Up, visit: Visitor) -> None:
    page = visit(up, color_scheme="dark")
    body = page.locator("body")
    for place, text in PLACES.items():
        go(page, place)
        expect(page.get_by_text(text).first).to_be_visible()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(FAINT_TEXTS) == [], (place, scheme)
    expect(body).to_have_css("background-color", "rgb(15, 18, 23)")
    page.get_by_label("Theme").select_option("light")
    page.reload()
    expect(body).to_have_css("background-color", "rgb(245, 246, 248)")


def test_empty_loading_and_failing(launch: Launcher, visit: Visitor) -> None:
    up = launch()
    with closing(Wiretap(up.addresses["dashboard"])) as wire:
        page = visit.open(f"http://{wire.address}/")
        sign_in(page, *up.auth)
        for place, text in [
            ("", "No functions yet"),
            ("calls", "No calls yet"),
            ("functions", "No functions yet"),
            ("queues", "Nothing is queued"),
            ("nowhere", "There is no such page"),
        ]:
            go(page, place)
            expect(page.get_by_text(text)).to_be_visible()

        held: list[Route] = []
        page.route("**/system/secrets?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/system/secrets?*"):
            go(page, "secrets")
        expect(page.get_by_role("status", name="Loading the secrets")).to_be_visible()
        held[0].continue_()
        expect(page.get_by_text("No secrets yet")).to_be_visible()

        wire.cut()
        expect(page.get_by_role("alert")).to_contain_text("These figures are out of date")
        expect(page.get_by_text("No secrets yet")).to_be_visible()
        go(page, "queues")
        expect(region(page, "Backlog").get_by_role("alert")).to_contain_text("The gateway cannot be reached.")
        wire.target = up.addresses["dashboard"]
        expect(page.get_by_text("Nothing is queued")).to_be_visible()
        expect(page.get_by_role("button", name="Live")).to_be_visible()
        assert up.stop() == 0, "an open page does not hold up a stop"
