"""An image, from the dashboard's form to its answer."""

from __future__ import annotations

from contextlib import closing

from machine import settings
from playwright.sync_api import expect

from browser.rig import Visitor, chromium, confirm, fill, go, press, region
from harness import Launcher


def test_an_image_is_deployed_and_called_from_the_page(launch: Launcher, shell: str) -> None:
    up = launch(env=settings("runc"))
    with chromium() as browser, closing(Visitor(browser)) as visit:
        page = visit(up)
        press(page, "Deploy a function")
        confirm(page, "Deploy", Name="typed", Image=shell, Memory_limit="64Mi", Environment="FROM=form")
        expect(region(page, "Replicas")).to_contain_text("1 of 1 ready")
        expect(page.get_by_text("Isolation: container")).to_be_visible()

        go(page, "functions/typed.openfaas-fn/invoke")
        fill(page, Body="echo $FROM $KEPT")
        press(page, "Send")
        expect(page.get_by_label("Body of the answer")).to_have_text("form image")
        expect(region(page, "Answer")).to_contain_text("QUIC 0-RTT")
        assert visit.faults == []
