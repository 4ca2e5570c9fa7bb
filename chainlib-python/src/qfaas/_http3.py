"""Calls over HTTP/3, from outside a worker."""

from __future__ import annotations

import atexit
import http
import importlib
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._headers import Headers
from ._io import Countdown, Io
from ._url import Url
from ._wire import PIECE_BYTES, Exchange, Message, Settings, announced_length, has_body
from .exceptions import (
    ChunkedEncodingError,
    ConnectionError,
    ConnectTimeout,
    SSLError,
    _NoAnswer,
)

if TYPE_CHECKING:
    from ._quic import Connection, Signal, Stream

FIRST_REPLY_SECONDS = 2
"""After this much silence a call takes HTTPS over TCP, while the handshake goes on for later calls."""
RETRY_SECONDS = 30
TRUSTED_QUIET_SECONDS = 1
"""After a longer quiet, a ping goes first: a call sent to a restarted gateway would be lost."""
PING_REPLY_SECONDS = 1
_SEND_BUFFER_BYTES = 1024 * 1024
_EARLY_BYTES = 512 * 1024
"""Like `MAX_EARLY_BYTES`, but within the stream's window, which the gateway stops at."""
_HOP_BY_HOP = ("host", "connection", "keep-alive", "proxy-connection", "te", "upgrade")
_REASONS = {status.value: status.phrase for status in http.HTTPStatus}

_connections: dict[tuple[str, Any], Connection] = {}
_reported: set[str] = set()
_lock = threading.Lock()
_engine: Any = None


def _forget_parent() -> None:
    global _lock
    _lock = threading.Lock()
    while _connections:
        _connections.popitem()[1].close_sockets()


def close_all() -> None:
    while _connections:
        _connections.popitem()[1].say_goodbye()


os.register_at_fork(after_in_child=_forget_parent)
atexit.register(close_all)


async def send(message: Message, url: Url, target: str, verify: Any, settings: Settings) -> Exchange | None:
    """None means that this call must take TCP, and that nothing was sent."""
    global _engine
    if settings.cert or not isinstance(verify, (bool, str, os.PathLike)):
        return None
    if _engine is None:
        try:
            _engine = await settings.io.blocking(importlib.import_module, f"{__package__}._quic")
        except ImportError as error:
            _report(url, f"{error}; pip install aioquic")
            return None
    patience = Countdown(settings.connect_timeout)
    for _ in range(3):
        connection = await _connect(url, verify, settings.io, patience)
        if connection is None:
            return None
        exchange = _Http3(connection, settings)
        try:
            opened = await exchange.open(message, url, target, patience)
        except _HeadTooLong:
            return None
        if opened:
            await exchange.read_head(message.method)
            return exchange
    raise ConnectionError(f"the gateway {url.authority} keeps closing its connections; the call did not run")


def _report(url: Url, cause: str) -> None:
    if url.origin not in _reported:
        _reported.add(url.origin)
        logging.getLogger("qfaas").warning("no HTTP/3 to %s (%s): using HTTPS over TCP", url.authority, cause)


async def _until(
    connection: Connection, signal: Signal, condition: Callable[[], object], io: Io, timeout: float | None
) -> bool:
    patience = Countdown(timeout)
    waker: Callable[[], None] | None = None

    def subscribe(wake: Callable[[], None]) -> bool:
        nonlocal waker
        with connection.lock:
            waker = None if connection.failure or condition() else wake
            if waker:
                signal.waiters.append(waker)
            return waker is not None

    while await io.woken(subscribe, patience.left()):
        if waker is None:
            return True
    return False


async def _connect(url: Url, verify: Any, io: Io, patience: Countdown) -> Connection | None:
    key = (url.origin, verify)
    if not isinstance(verify, bool) and key not in _connections:
        from ._tls import context

        await io.blocking(context, verify, None)  # Says plainly if the file is unreadable.
    with _lock:
        known = _connections.get(key)
        gave_up = known and not known.established and not known.untrusted
        resting = known and gave_up and time.monotonic() - known.started < RETRY_SECONDS
        if known is None or known.retired or (known.failure and not resting):
            known = _connections[key] = _engine.Connection(url, verify)
    connection: Connection = known
    changed = connection.changed

    if not connection.established:
        # Half of a short timeout is left for TCP.
        left, silence = patience.left(), max(connection.started + FIRST_REPLY_SECONDS - time.monotonic(), 0)
        await _until(connection, changed, lambda: connection.heard, io, min(silence, (left or 1e9) / 2))
        if connection.heard and not await _until(
            connection, changed, lambda: connection.established, io, patience.left()
        ):
            raise ConnectTimeout(f"the gateway {url.authority} did not finish its handshake in time")
    if connection.untrusted:
        raise SSLError(
            f"TLS with the gateway {url.authority} failed: {connection.failure}. "
            "Set QFAAS_CA to the PEM file of the authority that signed its certificate"
        )
    if not connection.established:
        _report(url, connection.failure or "it does not answer over UDP")
        return None
    _reported.discard(url.origin)
    if time.monotonic() - (heard := connection.heard or 0) > TRUSTED_QUIET_SECONDS:
        with connection.lock:
            connection.ping()
            connection.flush()
        wait = patience.left(PING_REPLY_SECONDS)
        if not await _until(connection, changed, lambda: connection.heard != heard, io, wait):
            connection.retire()
    return connection


class _HeadTooLong(Exception):
    """aioquic 1.2, the last for Python 3.9, encodes at most 4 KiB of headers."""


class _Http3(Exchange):
    version = "HTTP/3"
    _stream: Stream
    _open = False

    def __init__(self, connection: Connection, settings: Settings) -> None:
        self.io, self.timeout, self._connection = settings.io, settings.read_timeout, connection
        self._unsent = memoryview(b"")
        self._received = 0
        self._ended = False

    async def open(self, message: Message, url: Url, target: str, patience: Countdown) -> bool:
        """False if the connection can take no more calls."""
        connection, self._message = self._connection, message
        fields = [(name.lower(), value.strip(" \t")) for name, value in message.fields]
        authority = next((value for name, value in fields if name == "host"), url.authority)
        head = [
            (":method", message.method),
            (":scheme", "https"),
            (":authority", authority),
            (":path", target),
        ]
        head += [field for field in fields if field[0] not in _HOP_BY_HOP]
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in head]
        whole = isinstance(message.body, bytes) and len(message.body) <= PIECE_BYTES

        def can_go_on() -> bool:
            return connection.retired or connection.quic.has_room_for_a_call()

        while True:
            with connection.lock:
                if connection.failure or connection.retired:
                    return False
                if can_go_on():
                    stream_id = connection.quic.get_next_available_stream_id()
                    try:
                        connection.http.send_headers(
                            stream_id, encoded, end_stream=whole and not message.body
                        )
                    except (ValueError, RuntimeError) as error:
                        connection.retire()  # Its header compression may be out of step now.
                        raise _HeadTooLong from error
                    if whole and message.body:
                        connection.http.send_data(stream_id, message.body, end_stream=True)
                    self._stream = connection.streams[stream_id] = _engine.Stream(stream_id, not whole)
                    self._open = True
                    connection.flush()
                    return True
            if not await _until(connection, connection.changed, can_go_on, self.io, patience.left()):
                raise ConnectTimeout(
                    "the gateway allows no more open calls on this connection; none ended in time"
                )

    async def read_head(self, method: str) -> None:
        stream = self._stream
        try:
            await self._wait(lambda: stream.head or stream.ended)
            try:
                if stream.head is None:
                    raise ValueError(stream.failure or "the stream ended")
                fields = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in stream.head]
                self.headers = Headers([field for field in fields if field[0][:1] != ":"])
                self.status = int(dict(fields)[":status"])
                self.length = announced_length(self.headers) if has_body(method, self.status) else 0
            except ValueError as error:
                raise _NoAnswer(f"the gateway gave no answer ({error}); the call may have run") from None
            self.reason = _REASONS.get(self.status, "")
        except BaseException:
            self.close()
            raise

    async def read(self) -> bytes:
        if self._ended:
            return b""
        connection, stream = self._connection, self._stream
        try:
            if not self._open or connection.is_inherited:
                raise _cut("the response is closed, or belongs to the parent process")
            await self._wait(lambda: stream.pieces or stream.ended)
            with connection.lock:
                piece = b"".join(stream.pieces)
                stream.pieces.clear()
                stream.unread = 0
                self._received += len(piece)
                complete = stream.ended and self.length in (None, self._received)
                if complete:
                    self._ended, self._open = True, False
                    connection.forget(stream)
                connection.flush()
            if not (piece or complete) or (self.length is not None and self._received > self.length):
                raise _cut(stream.failure or "it does not match its Content-Length")
            return piece
        except BaseException:
            self.close()
            raise

    async def _wait(self, condition: Callable[[], object]) -> None:
        stream = self._stream
        if stream.sending:
            await self._upload()
        if not await _until(
            self._connection, stream, lambda: stream.failure or condition(), self.io, self.timeout
        ):
            raise self.timed_out()

    async def _upload(self) -> None:
        """Goes on until the body is sent, or the answer can't wait any longer to be read."""
        connection, stream = self._connection, self._stream

        def answer_is_due() -> bool:
            refused = stream.ended and not dict(stream.head or ()).get(b":status", b"").startswith(b"2")
            return refused or not stream.sending or bool(stream.failure) or stream.unread >= _EARLY_BYTES

        def can_go_on() -> bool:
            return answer_is_due() or connection.quic.unacknowledged_bytes(stream.id) < _SEND_BUFFER_BYTES

        while True:
            if not await _until(connection, stream, can_go_on, self.io, self.timeout):
                raise self.timed_out()
            if answer_is_due():
                return
            self._unsent = self._unsent or memoryview(await self._message.next_piece(self.io))
            piece, self._unsent = bytes(self._unsent[:PIECE_BYTES]), self._unsent[PIECE_BYTES:]
            with connection.lock:
                if stream.sending and not connection.quic.ending():
                    connection.http.send_data(stream.id, piece, end_stream=not piece)
                    stream.sending = bool(piece)
                    connection.flush()

    def close(self) -> None:
        if self._open:
            self._open = False
            self._connection.abandon(self._stream)


def _cut(cause: str) -> ChunkedEncodingError:
    return ChunkedEncodingError(f"the answer was cut short ({cause}): the callee failed or ran out of time")
