"""Handlers written for the node templates, behind a real gateway."""

from __future__ import annotations

import gzip
import json
import tarfile
from io import BytesIO
from pathlib import Path
from typing import Any

import pytest
import requests

from harness import Launcher, Up, eventually, need
from up_fixtures import problem

HANDLER = """
    const { Readable } = require("node:stream");
    const { setTimeout: sleep } = require("node:timers/promises");

    async function* drip(context) {
      try {
        for (;;) {
          yield "drop\\n";
          await sleep(20);
        }
      } finally {
        console.log("the stream was closed");
      }
    }

    async function* cut() {
      yield "begun";
      await sleep(20);
      throw new Error("halfway");
    }

    module.exports = async (event, context, callback) =>
      event.headers["x-return"] ? eval(event.headers["x-return"]) : { ...event, headers: undefined };
"""
FILES = {
    "any/handler.js": HANDLER,
    "any/page.txt": "a page",
    "common/word.js": "module.exports = 'shared'",
    "callback/handler.js": "module.exports = (event, context, cb) => { setTimeout(cb, 20, null, 'late') }",
    "esm/package.json": '{"type": "module"}',
    "esm/handler.js": """
        import { fetch } from "qfaas";
        const word = await Promise.resolve("esm");
        export default async () => `${word} ${await (await fetch("callback")).text()}`;
    """,
    # The data folder is below this, and a function without a manifest is CommonJS all the same.
    "package.json": '{"type": "module"}',
    "stack.yml": """
        configuration:
          copy: [./common]
        functions:
          new: {lang: node22, handler: any}
          old: {lang: node20-debian, handler: any}
          raw: {lang: node, handler: any, environment: {RAW_BODY: true, MAX_RAW_SIZE: 1mb, exec_timeout: 0}}
          callback: {lang: node18, handler: callback}
          esm: {lang: node22, handler: esm}
    """,
}
HTML, JSON, FORM = "text/html; charset=utf-8", "application/json", "application/x-www-form-urlencoded"


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    need("node")
    return launch_shared(Path("stack.yml"), files=FILES)


def returning(up: Up, result: str, name: str = "new", **options: Any) -> requests.Response:
    headers = {"X-Return": result, **options.pop("headers", {})}
    return up.call(name, headers=headers, **options)


@pytest.mark.parametrize(
    ("result", "status", "content_type", "body"),
    [
        ("undefined", 200, None, b""),
        ("'text'", 200, HTML, b"text"),
        ("({a: [1]})", 200, HTML, b'{"a":[1]}'),
        ("true", 200, f"{JSON}; charset=utf-8", b"true"),
        ("Buffer.from([255])", 200, "application/octet-stream", b"\xff"),
        ("context.headers({'Content-Type': 'image/png'}).succeed(Buffer.from('a'))", 200, "image/png", b"a"),
        (
            "context.status(201).headers({'content-type': 'json'}).succeed([])",
            201,
            f"{JSON}; charset=utf-8",
            b"[]",
        ),
        ("context.headers({'Content-Length': 99}).succeed('\\u00e9')", 200, HTML, b"\xc3\xa9"),
        ("context.status(204).succeed('unsent')", 204, None, b""),
        ("callback(null, 'first'); 'second'", 200, HTML, b"first"),
        ("context.fail('no')", 500, HTML, b"no"),
        ("context.status(404).fail(new Error('no'))", 404, HTML, b"Error: no"),
        ("throw new RangeError('no')", 500, HTML, b"RangeError: no"),
        ("Readable.from(['a', 'b'])", 200, "application/octet-stream", b"ab"),
        ("new Blob(['ab']).stream()", 200, "application/octet-stream", b"ab"),
        ("require('fs').readFileSync('./function/page.txt', 'utf8')", 200, HTML, b"a page"),
        ("require('./common/word')", 200, HTML, b"shared"),
    ],
)
def test_results_become_responses(up: Up, result: str, status: int, content_type: str, body: bytes) -> None:
    answer = returning(up, result)
    assert (answer.status_code, answer.headers.get("Content-Type"), answer.content) == (
        status,
        content_type,
        body,
    )


@pytest.mark.parametrize(
    ("result", "logged"),
    [
        ("context.headers({'X-A': 'a\\r\\nX-B: 1'}).succeed('')", "Invalid character in header"),
        ("context.status(99).succeed('')", "99 is not the status"),
        ("const loop = {}; loop.loop = loop; loop", "circular"),
    ],
)
def test_an_answer_that_cannot_be_sent_gives_500(up: Up, result: str, logged: str) -> None:
    answer = returning(up, result)
    assert (answer.status_code, answer.text) == (500, "the function's answer cannot be sent: see its log\n")
    up.wait_output(logged)


def test_repeated_headers_stay_apart(up: Up) -> None:
    answer = returning(up, "context.headers({'Set-Cookie': ['a=1', 'b=2']}).succeed('')")
    assert answer.raw.headers.getlist("Set-Cookie") == ["a=1", "b=2"]


def test_a_caller_who_has_the_answer_gets_304(up: Up) -> None:
    tag = returning(up, "'a'").headers["ETag"]
    assert tag == 'W/"1-hvfkN/qlp/zhXR3cuerq6jd2Z7g"'
    statuses = [
        returning(up, result, headers={"If-None-Match": tag}).status_code for result in ("'a'", "'b'")
    ]
    assert statuses == [304, 200]


def test_the_event_follows_the_templates_version(up: Up) -> None:
    target, common = "/a%20b/?x[y]=1&z=1&z=2", {"method": "DELETE", "path": "/a%20b/"}
    new, old = (up.session.delete(f"{up.url}/function/{name}{target}").json() for name in ("new", "old"))
    # requests sends a DELETE with an empty body, which is text.
    assert new == {**common, "body": "", "query": {"x[y]": "1", "z": ["1", "2"]}}
    assert old == {**common, "body": "", "query": {"x": {"y": "1"}, "z": ["1", "2"]}}
    assert [returning(up, "typeof event.body", name).text for name in ("new", "old")] == [
        "undefined",
        "object",
    ]


@pytest.mark.parametrize(
    ("headers", "sent", "body"),
    [
        ({}, "é".encode(), "é"),
        ({"Content-Type": "text/csv; charset=iso-8859-1"}, b"\xe9", "é"),
        ({"Content-Type": JSON}, b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        ({"Content-Type": JSON, "Content-Encoding": "gzip"}, gzip.compress(b"[1]", mtime=0), [1]),
        (
            {"Content-Type": FORM},
            b"a[0][n]=1&a[1][n]=%2B+&b[]=x&c",
            {"a": [{"n": "1"}, {"n": "+ "}], "b": ["x"], "c": ""},
        ),
        ({"Content-Type": FORM}, b"__proto__[x]=1&a[9999999]=1", {"a": {"9999999": "1"}}),
        ({"Content-Type": "image/png"}, b"unread", None),
    ],
)
def test_bodies_are_parsed_by_their_type(up: Up, headers: dict[str, str], sent: bytes, body: Any) -> None:
    assert up.call("new", "POST", data=sent, headers=headers).json().get("body") == body


@pytest.mark.parametrize(
    ("headers", "sent", "status", "cause"),
    [
        ({"Content-Type": JSON}, b"{", 400, "not JSON"),
        ({"Content-Type": JSON}, b"1", 400, "object or an array"),
        ({"Content-Type": JSON}, b" " * 102_401, 413, "MAX_JSON_SIZE"),
        ({"Content-Encoding": "gzip"}, gzip.compress(b" " * 102_401), 413, "MAX_RAW_SIZE"),
        ({"Content-Encoding": "gzip"}, b"plain", 400, "not valid gzip"),
        ({"Content-Type": "text/plain; charset=runes"}, b"a", 415, "runes"),
        ({"Content-Type": FORM}, b"a&" * 1001, 413, "1000 fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(
    up: Up, headers: dict[str, str], sent: bytes, status: int, cause: str
) -> None:
    for data in (sent, iter([sent])):
        answer = up.call("new", "POST", data=data, headers=headers)
        assert answer.status_code == status and cause in answer.text


def test_a_raw_body_is_a_buffer_up_to_its_limit(up: Up) -> None:
    data = bytes(range(256)) * 4096
    assert returning(up, "event.body", "raw", method="POST", data=data).content == data
    assert returning(up, "event.body", "raw", method="POST", data=data + b"x").status_code == 413


def test_an_es_module_imports_the_library_and_a_plain_function_calls_back(up: Up) -> None:
    assert up.call("esm").text == "esm late"


def test_a_call_from_the_function_carries_its_context(up: Up) -> None:
    inner = "{headers: {'x-return': 'event.headers'}}"
    result = f"sleep(5).then(() => require('qfaas').fetch('old', {inner})).then((r) => r.json())"
    seen = returning(up, result, headers={"X-Call-Id": "order-7", "baggage": "a=1"}).json()
    assert (seen["x-call-id"], seen["baggage"], seen["x-qfaas-caller"]) == (
        "order-7",
        "a=1",
        "new.openfaas-fn",
    )


def test_a_stream_that_fails_is_cut(up: Up) -> None:
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        returning(up, "cut()")
    up.wait_output("Error: halfway")


def test_a_caller_who_leaves_ends_the_stream(up: Up) -> None:
    with returning(up, "drip()", "raw", stream=True) as answer:
        assert next(answer.iter_lines(chunk_size=None)) == b"drop"
    up.wait_output("the stream was closed")


def test_a_timeout_aborts_the_signal(launch: Launcher) -> None:
    need("node")
    up = launch(
        {"new": {"lang": "node", "handler": "any", "environment": {"exec_timeout": "2s"}}}, files=FILES
    )
    result = "sleep(600_000, 0, {signal: context.signal}).finally(() => console.log('it was aborted'))"
    assert returning(up, result).status_code == 504
    up.wait_output("it was aborted")


def write_package(path: Path, version: str) -> None:
    manifest = json.dumps({"name": "greeting", "version": version})
    with tarfile.open(path, "w:gz") as archive:
        for name, text in {"package.json": manifest, "index.js": f"module.exports = '{version}'"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, BytesIO(text.encode()))


def test_packages_are_installed_once_and_outside_the_functions_folder(launch: Launcher) -> None:
    need("npm")
    archive = launch.folder / "greeting.tgz"
    write_package(archive, "1.0.0")
    shared = {"dependencies": {"greeting": f"file:{archive}", "qfaas": "*"}}
    files = {
        "a/package.json": json.dumps({"name": "a", **shared}),
        "a/handler.js": "module.exports = async () => require('greeting')",
        "b/package.json": json.dumps({"name": "b", **shared}),
        "b/handler.mjs": "import greeting from 'greeting'; export default async () => greeting",
        "c/package.json": json.dumps({"dependencies": {"greeting": "file:./own"}}),
        "c/handler.js": "module.exports = async () => require('greeting')",
        "c/own/package.json": json.dumps({"name": "greeting", "version": "2.0.0"}),
        "c/own/index.js": "module.exports = 'own'",
    }
    offline = {"npm_config_offline": "true", "npm_config_cache": str(launch.folder / "npm")}
    for installations in (2, 0):
        up = launch({name: {"lang": "node", "handler": name} for name in "abc"}, files=files, env=offline)
        assert [up.call(name).text for name in "abc"] == ["1.0.0", "1.0.0", "own"]
        up.stop()
        assert up.output.count("installing ") == installations
    assert sorted(path.name for path in (launch.folder / "a").iterdir()) == ["handler.js", "package.json"]


def test_a_function_that_cannot_start_says_why(launch: Launcher) -> None:
    need("npm")
    works = "module.exports = async () => ''"
    files = {
        "syntax/handler.js": "const x = ;",
        "module/handler.mjs": "export default ;",
        "missing/handler.js": "require('left-out')",
        "export/handler.js": "exports.handle = async () => ''",
        "size/handler.js": works,
        "manifest/handler.js": works,
        "manifest/package.json": "{,}",
        "package/handler.js": works,
        "package/package.json": '{"dependencies": {"absent": "file:/absent/absent.tgz"}}',
    }
    causes = {
        "syntax": "const x = ;",
        "module": "export default ;",
        "missing": "Cannot find module 'left-out'",
        "export": "exports no function",
        "size": 'MAX_JSON_SIZE is "much"',
        "manifest": "package.json is not valid JSON",
        "package": "npm exited",
    }
    stack: dict[str, Any] = {name: {"lang": "node", "handler": name} for name in causes}
    stack["size"]["environment"] = {"MAX_JSON_SIZE": "much"}
    offline = {"npm_config_offline": "true", "npm_config_cache": str(launch.folder / "npm")}
    up = launch(stack, files=files, env=offline)
    for name, cause in causes.items():
        assert cause in problem(up, name)


def test_without_node_or_npm_the_error_names_it(launch: Launcher) -> None:
    node, programs = need("node"), launch.folder / "bin"
    files = {"f/handler.js": "", "f/package.json": '{"dependencies": {"a": "file:./a"}}'}
    up = launch({"f": {"lang": "node", "handler": "f"}}, files=files, env={"PATH": str(programs)})
    assert "put Node 18 or later on the PATH" in problem(up, "f")
    programs.mkdir()
    (programs / "node").symlink_to(Path(node).resolve())
    eventually(lambda: "cannot run npm" in problem(up, "f"), "the next try to find node")
