"""`mode: static`."""

from __future__ import annotations

import email
import os
import random
from collections.abc import Iterator
from contextlib import closing
from html.parser import HTMLParser

import pytest

from harness import write_files
from watchdog_rig import Starter, Watchdog

LARGE = random.Random(1).randbytes(3_000_000)
ODD_NAMES = ["<img src=x>.txt", 'a"b&amp;c', "javascript:go()", "q?#%41 é"]
DATE = "Sun, 09 Sep 2001 01:46:40 GMT"


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Watchdog]:
    folder = tmp_path_factory.mktemp("static")
    root = folder / "public"
    write_files(folder, {"secret": "hidden", "public-too/secret": "hidden"})
    pages = {
        "index.html": "home",
        "docs/index.html": "docs",
        "digits.txt": "0123456789",
        "a.css": "",
        "old": "a",
    }
    write_files(root, {**pages, **{f"odd/{name}": name for name in ODD_NAMES}, "odd/sub/a": ""})
    (root / "large").write_bytes(LARGE)
    os.utime(root / "digits.txt", (1e9, 1e9))
    os.utime(root / "old", (-5, -5))
    os.mkfifo(root / "pipe")
    (root / "linked").mkdir()
    links = {"in": "digits.txt", "out": "../secret", "up": "..", "near": "../public-too", "loop": "loop"}
    for name, target in {**links, "linked/index.html": "../../secret"}.items():
        (root / name).symlink_to(target)
    with closing(Starter(folder)) as start:
        yield start(mode="static", static_path=str(root))


class Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.tags: set[str] = set()
        self.by_text: dict[str, str] = {}
        self._link: str | None = None
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.add(tag)
        self._link = dict(attrs).get("href")

    def handle_data(self, data: str) -> None:
        if self._link:
            self.by_text[data], self._link = self._link, None


def test_files_have_their_content_and_type(site: Watchdog) -> None:
    for target, content, kind in [
        ("/", b"home", "text/html; charset=utf-8"),
        ("/docs/", b"docs", "text/html; charset=utf-8"),
        ("/a.css", b"", "text/css; charset=utf-8"),
        ("/in", b"0123456789", "text/plain; charset=utf-8"),
        ("/old", b"a", "text/plain; charset=utf-8"),
        ("/large", LARGE, "application/octet-stream"),
    ]:
        response = site.call(target)
        assert (response.content == content, response.headers["Content-Type"]) == (True, kind), target
    assert site.call("/", "POST").text == "home"
    assert site.call("/large", "HEAD").headers["Content-Length"] == str(len(LARGE))


def test_redirects_are_relative(site: Watchdog) -> None:
    for target, location in [
        ("/docs?a=1", "./docs/?a=1"),
        ("/docs/index.html", "./"),
        ("/a.css/", "../a.css"),
    ]:
        response = site.call(target)
        assert (response.status_code, response.headers["Location"]) == (301, location)


def test_a_listing_keeps_names_as_text(site: Watchdog) -> None:
    page = Links(site.call("/odd/").content.decode())
    assert (list(page.by_text), page.tags) == ([*ODD_NAMES, "sub/"], {"meta", "pre", "a"})
    for name in ODD_NAMES:
        assert ":" not in page.by_text[name]
        assert site.raw(f"/odd/{page.by_text[name]}") == (200, name.encode())


@pytest.mark.parametrize(
    "target",
    [
        "/missing",
        "/../secret",
        "/%2e%2e/secret",
        "/..%2fsecret",
        "/docs/../../secret",
        "/out",
        "/up/secret",
        "/up/",
        "/near/secret",
        "/loop",
        "/pipe",
        "/a%00",
        "/digits.txt/x",
    ],
)
def test_nothing_outside_the_root_is_served(site: Watchdog, target: str) -> None:
    assert site.raw(target) == (404, b"there is no such file\n")


def test_an_index_that_points_outside_is_passed_over(site: Watchdog) -> None:
    assert list(Links(site.call("/linked/").text).by_text) == ["index.html"]


@pytest.mark.parametrize(
    ("headers", "status", "text", "described"),
    [
        ({"Range": "bytes=2-4"}, 206, "234", "bytes 2-4/10"),
        ({"Range": "bytes=-3"}, 206, "789", "bytes 7-9/10"),
        ({"Range": "bytes=8-99", "If-Range": DATE}, 206, "89", "bytes 8-9/10"),
        ({"Range": "bytes=10-"}, 416, "", "bytes */10"),
        ({"Range": "bytes=4-2"}, 200, "0123456789", None),
        ({"Range": "bytes=2-4", "If-Range": '"another"'}, 200, "0123456789", None),
        ({"If-Modified-Since": DATE}, 304, "", None),
        ({"If-Modified-Since": DATE.replace(":40", ":39")}, 200, "0123456789", None),
        ({"If-Unmodified-Since": DATE.replace(":40", ":39")}, 412, "", None),
    ],
)
def test_ranges_and_conditions(
    site: Watchdog, headers: dict[str, str], status: int, text: str, described: str | None
) -> None:
    response = site.call("/digits.txt", headers=headers)
    assert (response.status_code, response.text) == (status, text)
    assert (response.headers.get("Content-Range"), response.headers["Last-Modified"]) == (described, DATE)


def test_several_ranges_come_as_parts(site: Watchdog) -> None:
    response = site.call("/digits.txt", headers={"Range": "bytes=0-1, 7-"})
    message = email.message_from_string(
        f"Content-Type: {response.headers['Content-Type']}\n\n{response.text}"
    )
    parts = [(part["Content-Range"], part.get_payload()) for part in message.get_payload()]
    assert parts == [("bytes 0-1/10", "01"), ("bytes 7-9/10", "789")]
    assert site.call("/large", headers={"Range": "bytes=65530-200000"}).content == LARGE[65530:200001]
