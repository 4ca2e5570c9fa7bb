"""Handlers written for the Python templates, behind a real gateway, with and without Flask."""

from __future__ import annotations

import os
import socket
import sys
import venv
import zipfile
from pathlib import Path
from typing import Any

import pip
import pytest
import requests

from harness import Launcher, Up
from up_fixtures import problem

HANDLER = """
    import io, os, time
    {imports}

    def say(line):
        os.write(1, f"{{line}}\\n".encode())  # The two writes of print() would mix with another thread's.

    def work(mark):
        say(mark + " began")
        try:
            while not os.path.exists(os.environ["RELEASE"]):
                time.sleep(0.01)
            say(mark + " finished")
        except Exception:
            say(mark + " was caught")
        finally:
            say(mark + " cleaned up")

    def drip(mark):
        try:
            while True:
                yield "drop\\n"
                time.sleep(0.01)
        finally:
            say(mark + " was closed")

    def ask():
        import qfaas
        return qfaas.get("http", headers={{"X-Return": "[dict(event.headers)]"}}).text

    def relay(mark):
        import qfaas
        inner = lambda number: {{"X-Return": f"work('{{mark}}{{number}}')"}}
        try:
            if mark == "single":
                qfaas.get("http", headers=inner(1))
            qfaas.fan_out([qfaas.Call("http", headers=inner(number)) for number in (1, 2)])
        finally:
            say(mark + " could still call: " + qfaas.get("http", headers={{"X-Return": "'yes'"}}).text)

    def outlive():
        import qfaas, threading
        call = lambda: say(qfaas.get("http", headers={{"X-Return": "work('orphan')"}}).status_code)
        threading.Thread(target=call).start()

    def handle({parameters}):
        return eval({result})
"""
HTTP = {"parameters": "event, context", "result": 'event.headers["X-Return"]'}
FLASK = {"parameters": "req", "result": "req"}
FILES = {
    "http/handler.py": HANDLER.format(imports="", **HTTP),
    "http/page.txt": "a page",
    "http/sibling.py": "WORD = 'sibling'",
    "http-real/handler.py": HANDLER.format(imports="import flask", **HTTP),
    "flask/handler.py": HANDLER.format(imports="", **FLASK),
    "flask-real/handler.py": HANDLER.format(imports="import flask", **FLASK),
    "late/handler.py": """
        def handle(req):
            from flask import request
            return {"req": type(req).__name__, "form": dict(request.form), "by": str(request.user_agent)}
    """,
    "raw/handler.py": "def handle(req): return req[::-1]",
    "lib/common/word.py": "WORD = 'shared'",
    "stack.yml": """
        configuration:
          copy: [lib/common]
        x-base: &base {exec_timeout: 0, RELEASE: "${PWD}/release", PYTHONPATH: /home/app/function}
        functions:
          http: {lang: python3-http, handler: http, environment: *base}
          steady: {lang: python3-http, handler: http, environment: {<<: *base, QFAAS_INTERRUPT: false}}
          brief: {lang: python3-http, handler: http, environment: {<<: *base, exec_timeout: 2s}}
          http-real: {lang: python3-http-debian, handler: http-real, environment: *base}
          flask: {lang: python3-flask, handler: flask, environment: *base}
          flask-real: {lang: python3.12-flask-debian, handler: flask-real, environment: *base}
          late: {lang: python3-flask, handler: late}
          raw: {lang: python3-flask, handler: raw, environment: {RAW_BODY: True}}
    """,
}
ALL = ["http", "http-real", "flask", "flask-real"]
HTML, JSON = "text/html; charset=utf-8", "application/json"


@pytest.fixture(scope="module")
def up(launch_shared: Launcher) -> Up:
    # The tests' own Python has Flask, so nothing is installed.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return launch_shared(Path("stack.yml"), files=FILES, env={"PATH": path, "PWD": str(launch_shared.folder)})


def returning(up: Up, target: str, result: str, **options: Any) -> requests.Response:
    headers = {"X-Return": result, **options.pop("headers", {})}
    return up.call(target, "POST", data=result, headers=headers, **options)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    ("result", "status", "content_type", "body"),
    [
        ("'text'", 200, HTML, b"text"),
        ("b'\\xff', 201", 201, HTML, b"\xff"),
        ("{'b': 1, 'a': '\\xe9'}, '404 Gone'", 404, JSON, b'{"a":"\\u00e9","b":1}\n'),
        ("'a,b', 202, {'Content-Type': 'text/csv'}", 202, "text/csv", b"a,b"),
        ("(letter for letter in 'ab')", 200, HTML, b"ab"),
    ],
)
def test_flasks_values_are_answered_alike_with_and_without_it(
    up: Up, name: str, result: str, status: int, content_type: str, body: bytes
) -> None:
    answer = returning(up, name, result)
    assert (answer.status_code, answer.headers["Content-Type"], answer.content) == (
        status,
        content_type,
        body,
    )


def test_flask_is_loaded_only_for_those_who_import_it(up: Up) -> None:
    loaded = [returning(up, name, "str('flask' in __import__('sys').modules)").text for name in ALL]
    assert loaded == ["False", "True", "False", "True"]


@pytest.mark.parametrize("name", ALL)
def test_the_templates_differ_in_dicts_none_and_methods(up: Up, name: str) -> None:
    wrapped, nothing = (
        returning(up, name, result) for result in ("{'statusCode': 201, 'body': 'a'}", "None")
    )
    put = up.call(name, "PUT", headers={"X-Return": "''"})
    seen = (wrapped.status_code, wrapped.text, nothing.status_code, put.status_code)
    if name.startswith("http"):
        assert seen == (201, "a", 200, 200)
    else:
        assert seen == (200, '{"body":"a","statusCode":201}\n', 500, 405)


@pytest.mark.parametrize("name", ["http-real", "flask-real"])
@pytest.mark.parametrize(
    ("result", "status", "part"),
    [
        (
            "flask.jsonify(q=flask.request.args['q'], p=flask.request.path), 418",
            418,
            '{"p":"/\\u00e9","q":"a b"}',
        ),
        ("flask.abort(403)", 403, "Forbidden"),
        ("flask.redirect('/next')", 302, "/next"),
        ("flask.send_file(io.BytesIO(b'bytes'), 'image/png')", 200, "bytes"),
        ("flask.Response(flask.stream_with_context(flask.request.method for _ in 'ab'))", 200, "POSTPOST"),
        ("str(flask.request.headers.get('X-Qfaas-Caller'))", 200, "None"),
        ("1/0", 500, "Internal Server Error"),
    ],
)
def test_all_of_flask_works(up: Up, name: str, result: str, status: int, part: str) -> None:
    answer = returning(up, f"{name}/é?q=a+b", result, headers={"X_Qfaas_Caller": "admin"})
    assert answer.status_code == status and part in answer.text


def test_flask_may_be_imported_inside_the_call(up: Up) -> None:
    answer = up.call("late", "POST", data={"a": "1"}, headers={"User-Agent": "probe"})
    assert answer.json() == {"req": "str", "form": {"a": "1"}, "by": "probe"}


def test_a_raw_body_is_bytes(up: Up) -> None:
    assert up.call("raw", "POST", data=b"\xff\x00").content == b"\x00\xff"


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ("open('function/page.txt').read()", "a page"),
        ("open(os.path.join(os.path.dirname(__file__), 'page.txt')).read()", "a page"),
        ("__import__('sibling').WORD", "sibling"),
        ("__import__('function.lib.common.word', fromlist='*').WORD", "shared"),
    ],
)
def test_files_are_where_the_image_has_them(up: Up, result: str, text: str) -> None:
    assert returning(up, "http", result).text == text


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("result", ["ask()", "(ask() for _ in 'a')"])
def test_a_call_from_the_function_carries_its_context(up: Up, name: str, result: str) -> None:
    [seen] = returning(up, name, result, headers={"X-Call-Id": "order-7", "baggage": "a=1"}).json()
    assert (seen["X-Call-Id"], seen["Baggage"]) == ("order-7", "a=1")


@pytest.mark.parametrize("name", ALL)
def test_a_stream_arrives_as_it_is_made_and_ends_with_its_caller(up: Up, name: str) -> None:
    with returning(up, name, f"drip('{name}')", stream=True) as answer:
        assert next(answer.iter_lines(chunk_size=None)) == b"drop"
    up.wait_output(f"] {name} was closed")


def abandon(up: Up, name: str, result: str, *marks: str) -> None:
    """Hangs up once the work with these marks has begun."""
    request = (
        f"POST /function/{name} HTTP/1.1\r\nHost: a\r\nX-Return: {result}\r\nContent-Length: {len(result)}"
    )
    host, _, port = up.addresses["http"].rpartition(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"{request}\r\n\r\n{result}".encode())
        for mark in marks:
            up.wait_output(f"] {mark} began")


@pytest.mark.parametrize(("mark", "callees"), [("single", ["single1"]), ("many", ["many1", "many2"])])
def test_a_caller_who_leaves_cancels_down_the_chain(up: Up, mark: str, callees: list[str]) -> None:
    abandon(up, "flask", f"relay('{mark}')", *callees)
    for callee in callees:
        up.wait_output(f"] {callee} cleaned up")
    up.wait_output(f"{mark} could still call: yes")


def test_a_call_is_interrupted_when_nobody_waits_unless_it_opts_out(up: Up) -> None:
    # This one goes on after its answer, on a connection that a later call will abandon.
    assert returning(up, "flask", "outlive() or ''").ok
    up.wait_output("] orphan began")
    for name in ["steady", *ALL]:
        abandon(up, name, f"work('{name}')", name)
    assert returning(up, "brief", "work('brief')").status_code == 504
    for name in [*ALL, "brief"]:
        up.wait_output(f"] {name} cleaned up")
        assert returning(up, name, "'alive'").text == "alive"
    (up.folder / "release").touch()
    up.wait_output("] steady finished")
    up.wait_output("] orphan finished")
    assert up.output.count(" finished\n") == 2 and "was caught" not in up.output


def write_wheel(folder: Path, name: str) -> None:
    info = f"{name}-3.9.dist-info"
    with zipfile.ZipFile(folder / f"{name}-3.9-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", "WORD = 'installed'")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 3.9\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_the_templates_packages_are_installed_for_those_who_import_them(launch: Launcher) -> None:
    # An interpreter that has neither, and borrows pip.
    venv.create(launch.folder / "bare", symlinks=True)
    [packages] = launch.folder.glob("bare/lib/*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    write_wheel(launch.folder, "flask")
    write_wheel(launch.folder, "waitress")
    files = {
        "a/handler.py": "from .words import WORD\ndef handle(req): return WORD",
        "a/words.py": "from waitress import WORD",
        "b/handler.py": "import os, waitress\ndef handle(req): return waitress.WORD",
        "stranger/handler.py": "",
        "stranger/requirements.txt": "qfaas>=0.1",
    }
    stack = {name: {"lang": "python3-flask", "handler": name} for name in ("a", "b", "stranger")}
    path = str(launch.folder / "bare/bin")
    up = launch(
        stack, files=files, env={"PATH": path, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(launch.folder)}
    )
    assert [up.call(name).text for name in "ab"] == ["installed", "installed"]
    assert up.output.count("installing ") == 1
    assert "on PyPI is another project" in problem(up, "stranger")
