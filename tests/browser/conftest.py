"""One browser, and one `qfaas up` for the tests that need none of their own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

import pytest
from playwright.sync_api import Browser

from chain_fixtures import step
from harness import Launcher, Up, mirror

from .rig import Visitor, chromium

PAGE = {"fprocess": "echo '<title>A page</title>'", "environment": {"content_type": "text/html"}}
STACK = {
    "front": step(),
    "middle": step(),
    "back": step(callers="middle"),
    "faulty": step(),
    "mirror": mirror(),
    "site": PAGE,
    "fresh": {"fprocess": "cat"},
    "html": {"fprocess": "cat", "environment": {"content_type": "text/html"}},
    "talker": {"fprocess": "sh -c 'cat >&2; echo >&2'"},
    "picky": {
        "fprocess": "sh -c 'test -e open && cat >> taken'",
        "annotations": {"com.openfaas.retry.attempts": "1"},
    },
    "broken": {"fprocess": "sh -c 'echo no database >&2; exit 3'", "environment": {"mode": "http"}},
}


# Playwright holds this thread's event loop while it runs, and other tests need that.
@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser: Browser) -> Iterator[Visitor]:
    """`page = visit(up, "functions")`."""
    with closing(Visitor(browser)) as visitor:
        yield visitor
    assert visitor.faults == []


@pytest.fixture(scope="package")
def shared_up(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Up]:
    with closing(Launcher(tmp_path_factory.mktemp("dashboard"))) as launch:
        yield launch(STACK)


@pytest.fixture
def up(shared_up: Up) -> Up:
    """With new calls for each test, since the gateway forgets them after five minutes."""
    for _ in range(2):
        chain = "front/relay/function/middle/relay/function/back/sleep/0.02"
        assert shared_up.call(chain, headers={"X-Call-Id": "three-deep"}).ok
        assert shared_up.call("faulty/status/500", headers={"X-Call-Id": "refused"}).status_code == 500
    return shared_up
