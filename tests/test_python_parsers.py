"""The hand-written HTTP/1.1 readers of the Python library and of the Python runtime, on generated input."""

from __future__ import annotations

import importlib.util
import io
import itertools
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness import ROOT
from qfaas._http1 import Http1, _Broken
from qfaas.exceptions import ChunkedEncodingError

_spec = importlib.util.spec_from_file_location(
    "request", ROOT / "openfaas-provider/runtimes/python/qfaas_runtime/request.py"
)
runtime = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(runtime)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

read_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=4)
values = st.text(st.characters(min_codepoint=32, max_codepoint=255, exclude_characters="\x7f"), max_size=8)
fields = st.dictionaries(
    st.sampled_from(["x-a", "x-b", "x-content-length"]), values.map(lambda v: v.strip(" "))
)
pieces = st.lists(st.binary(min_size=1, max_size=20) | st.just(b"\r\n0\r\n\r\n"), max_size=3)
tokens = st.binary(max_size=2) | st.sampled_from(
    [
        b"\r\n",
        b"\n",
        b"\r\n\r\n",
        b" ",
        b"\t",
        b":",
        b",",
        b"-1",
        b"+",
        b"0x",
        b"\xb2",
        b"f" * 20,
        b"9" * 5000,
    ]
)
edits = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), tokens), min_size=1, max_size=3)


@st.composite
def messages(draw):
    """What follows a message's first line, then its headers and its body."""
    headers, chunks = draw(fields), draw(pieces)
    body = b"".join(chunks)
    if draw(st.booleans()):
        framing, sent = f"Content-Length: {len(body)}", body
    else:
        size = draw(st.sampled_from([b"%x", b"%03X", b"%x;name=value"]))
        sent = b"".join(size % len(chunk) + b"\r\n" + chunk + b"\r\n" for chunk in chunks)
        framing, sent = (
            "Transfer-Encoding: chunked",
            sent + draw(st.sampled_from([b"0\r\n\r\n", b"0\r\nx-t: 1\r\n\r\n"])),
        )
    lines = [framing, *(f"{name}: {value}" for name, value in headers.items())]
    return "".join(f"{line}\r\n" for line in lines).encode("latin-1") + b"\r\n" + sent, headers, body


def receiver(data, sizes):
    """A socket's `recv`, which gives so many bytes at a time."""
    source, sizes = io.BytesIO(data), itertools.cycle(sizes)
    return lambda most: source.read(min(most, next(sizes)))


def read_answer(data, sizes):
    """Its headers and its body, or None if the library refuses it."""
    exchange = Http1(None, SimpleNamespace(io=None, read_timeout=None))
    recv = receiver(data, sizes)

    async def receive(size=65536):
        return recv(size)

    async def read():
        await exchange.read_head("GET")
        body = b""
        while piece := await exchange.read():
            body += piece
        return dict(exchange.headers), body

    exchange._receive = receive
    try:
        read().send(None)
    except StopIteration as end:
        return end.value
    except (_Broken, ChunkedEncodingError):
        return None
    pytest.fail("the reader waited for something else than its socket")


def read_request(data, sizes):
    """The same, of the runtime."""
    try:
        request = runtime.Reader(SimpleNamespace(recv=receiver(data, sizes))).request()
    except (runtime.BadRequestError, EOFError):
        return None
    names = [line.partition(":")[0] for line in request.fields.split("\r\n")]
    return {name: request.header(name.lower()) or "" for name in names}, request.body


each_reader = pytest.mark.parametrize(
    ("read", "start"),
    [
        (read_answer, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n"),
        (read_request, b"POST /a HTTP/1.1\r\n"),
    ],
    ids=["library", "runtime"],
)


@each_reader
@seeded
@given(message=messages(), sizes=read_sizes, cut=st.integers(1, 60))
def test_a_message_is_read_whole_or_not_at_all(read, start, message, sizes, cut):
    rest, headers, body = message
    found, found_body = read(start + rest + start, sizes)
    assert found.items() >= headers.items()
    assert found_body == body
    assert read((start + rest)[:-cut], sizes) is None


@each_reader
@seeded
@given(message=messages(), edits=edits, sizes=read_sizes)
@example(message=(b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n",), edits=[], sizes=[40])
def test_damage_is_refused_or_read_alike_however_it_arrives(read, start, message, edits, sizes):
    data = bytearray(start + message[0])
    for place, length, token in edits:
        at = place % (len(data) + 1)
        data[at : at + length] = token
    assert read(data, sizes) == read(data, [len(data) + 1])
