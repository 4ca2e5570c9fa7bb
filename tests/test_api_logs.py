"""Reading and following a function's log."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

import pytest

from api_fixtures import logs, refusal, wait_condition
from harness import DEADLINE, Launcher, Up, eventually
from up_fixtures import private_session

SAY = "sh -c 'cat >&2'"
"""Logs the request's body."""


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    return launch_shared()


def said(lines: list[dict[str, str]]) -> list[str]:
    """The tests' own lines, without the handler's lines and prefixes."""
    return [line["text"].split("said ", 1)[1] for line in lines if "said " in line["text"]]


def say(up: Up, name: str, *texts: str) -> None:
    assert up.call(name, "POST", data="".join(f"said {text}\n" for text in texts).encode()).ok
    eventually(lambda: said(logs(up, name, tail=20))[-1:] == [texts[-1]], "the lines to be logged")


@contextmanager
def following(up: Up, name: str, **query: object) -> Iterator[Iterator[str]]:
    options = {"params": {"name": name, "follow": "true", **query}, "auth": up.auth, "timeout": DEADLINE}
    with (
        private_session() as session,
        session.get(f"{up.url}/system/logs", stream=True, **options) as response,
    ):
        assert (response.status_code, response.headers["Content-Type"]) == (200, "application/x-ndjson")
        yield (text for line in response.iter_lines(chunk_size=None) for text in said([json.loads(line)]))


def test_tail_since_and_instance_choose_lines(up: Up) -> None:
    assert up.deploy("talker", namespace="shop", envProcess=SAY).ok
    say(up, "talker.shop", "one", 'two "é" \\')
    between = datetime.now(timezone(timedelta(hours=2))).isoformat()
    assert up.update("talker", namespace="shop", envProcess=SAY, envVars={"revision": "2"}).ok
    wait_condition(up, "talker.shop", "ready")
    eventually(lambda: len(up.processes()) == 2, "the old worker to end")
    say(up, "talker.shop", "three", "four")

    everything = logs(up, "talker", namespace="shop")
    assert said(everything) == ["one", 'two "é" \\', "three", "four"]
    first, *_, last = (line for line in everything if "said " in line["text"])
    assert first.keys() == {"name", "namespace", "instance", "timestamp", "text"}
    assert (first["name"], first["namespace"]) == ("talker", "shop") and first["instance"] != last["instance"]
    assert said(logs(up, "talker.shop", tail=-1)) == said(logs(up, "talker.shop", tail=0)) == said(everything)
    assert said(logs(up, "talker.shop", since=between)) == ["three", "four"]
    assert said(logs(up, "talker.shop", since=last["timestamp"])) == ["four"]
    unescaped = up.api("GET", f"/system/logs?name=talker.shop&since={between}&follow=1&follow=no")
    assert said([json.loads(line) for line in unescaped.iter_lines()]) == ["three", "four"]
    earlier = logs(up, "talker.shop", instance=first["instance"])
    assert said(earlier) == said(everything)[:2]
    assert logs(up, "talker.shop", instance=first["instance"], tail=2) == earlier[-2:]
    assert logs(up, "talker.shop", instance="absent") == []


def test_a_bad_query_is_named(up: Up) -> None:
    for query, named in (
        ("", "name"),
        ("name=A", "name"),
        ("name=a&tail=x", "tail"),
        ("name=a&since=5m", "since"),
    ):
        response = up.api("GET", f"/system/logs?{query}")
        assert refusal(response) == (400, "bad-request") and f'"{named}"' in response.text
    assert refusal(up.api("GET", "/system/logs?name=absent")) == (404, "function-not-found")


def test_following_gives_each_line_as_it_comes_until_the_function_is_deleted(up: Up) -> None:
    assert up.deploy("followed", envProcess=SAY).ok
    say(up, "followed", "before")
    with following(up, "followed") as everything, following(up, "followed", instance="absent") as nothing:
        assert next(everything) == "before"
        for text in ("first", "second"):
            say(up, "followed", text)
            assert next(everything) == text
        assert up.delete("followed").ok
        assert list(everything) == list(nothing) == []


def test_a_flood_pushes_out_only_its_own_old_lines(up: Up) -> None:
    for name in ("flood", "quiet"):
        assert up.deploy(name, envProcess=SAY).ok
    say(up, "quiet", "kept")
    for batch in range(30):
        say(up, "flood", *(f"{batch} {number} {'x' * 1000}" for number in range(50)))
    kept = logs(up, "flood")
    assert 900_000 < sum(len(line["text"]) for line in kept) <= 1 << 20
    assert said(kept)[-1].startswith("29 49 ") and said(logs(up, "quiet")) == ["kept"]


def test_a_follower_does_not_hold_up_a_stop(launch: Launcher) -> None:
    up = launch({"talker": {"fprocess": SAY, "environment": {"exec_timeout": "1h"}}})
    with following(up, "talker") as lines:
        assert up.stop() == 0
        assert list(lines) == []
