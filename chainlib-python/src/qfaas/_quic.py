"""One HTTP/3 connection to the gateway.

A thread of its own receives, and keeps the timers, so the connection lives between calls and serves any
thread or event loop. Callers write under the lock, and wait on a `Signal`.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic import events

from ._quic_engine import Http3, Quic
from ._url import Url

HANDSHAKE_SECONDS = 10
NEXT_ADDRESS_SECONDS = 0.5
PING_SECONDS = 2
SILENCE_SECONDS = 15
_BATCH = 32
_TLS_ALERTS = range(0x100, 0x200)
_NO_APPLICATION_PROTOCOL = 0x178


class Signal:
    """Use it under the connection's lock."""

    def __init__(self) -> None:
        self.waiters: list[Callable[[], None]] = []

    def fire(self) -> None:
        while self.waiters:
            self.waiters.pop()()


class Stream(Signal):
    def __init__(self, stream_id: int, sending: bool) -> None:
        super().__init__()
        self.id, self.sending = stream_id, sending
        self.head: list[tuple[bytes, bytes]] | None = None
        self.pieces: deque[bytes] = deque()
        self.unread = 0
        self.ended = False
        self.failure: str | None = None


class Connection:
    def __init__(self, url: Url, verify: Any) -> None:
        self.lock = threading.Lock()
        self.changed = Signal()
        self.streams: dict[int, Stream] = {}
        self.established = self.retired = self.untrusted = False
        self.failure: str | None = None
        self.heard: float | None = None
        self.started = time.monotonic()
        self.quic: Quic
        self.http: Http3
        self._url, self._verify, self._process = url, verify, os.getpid()
        self._socket: socket.socket | None = None
        self._pinged = self._wakes_at = 0.0
        self._abandoned: deque[Stream] = deque()
        self._bell, self._ringer = socket.socketpair()
        self._bell.setblocking(False)
        self._ringer.setblocking(False)
        threading.Thread(target=self._run, name="qfaas-http3", daemon=True).start()

    @property
    def is_inherited(self) -> bool:
        return self._process != os.getpid()

    def abandon(self, stream: Stream) -> None:
        """Takes no lock, since the garbage collector may call it from anywhere."""
        if not self.is_inherited:
            self._abandoned.append(stream)
            self._ring()

    def retire(self) -> None:
        """It takes no more calls, and closes after the open ones."""
        self.retired = True
        self._ring()

    def close_sockets(self) -> None:
        for each in (self._socket, self._bell, self._ringer):
            if each:
                each.close()

    def say_goodbye(self) -> None:
        with self.lock:
            if self.established and not self.failure:
                self.quic.close(error_code=0x100)
                self.flush()
                self._fail("the connection was closed")

    def forget(self, stream: Stream) -> None:
        """Under the lock. Cancels whatever is still open of the stream."""
        if self.streams.pop(stream.id, None) and not self.failure:
            self.quic.abandon(stream.id, stream.sending)
            self.http.forget(stream.id)
        stream.sending = False
        stream.failure = stream.failure or "the response is closed"
        stream.fire()

    def ping(self) -> None:
        """Under the lock."""
        self._pinged = time.monotonic()
        self.quic.send_ping(0)

    def flush(self) -> None:
        """Under the lock."""
        if self.failure or self._socket is None:
            return
        now = time.monotonic()
        for datagram, _ in self.quic.datagrams_to_send(now):
            try:
                self._socket.send(datagram)
            except ConnectionRefusedError as error:
                if not self.established:
                    raise
                self._fail(str(error))
                self._ring()
                return
            except OSError:
                if not self.established:
                    raise  # Otherwise it is one more lost packet.
        if min(self.quic.get_timer() or now, now + PING_SECONDS) < self._wakes_at:
            self._wakes_at = 0
            self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(OSError):
            self._ringer.send(b"!")

    def _fail(self, reason: str) -> None:
        self.failure = self.failure or reason
        for stream in self.streams.values():
            stream.failure = stream.failure or self.failure
            stream.sending = False
            stream.fire()
        self.changed.fire()

    def _run(self) -> None:
        reason = "its name has no address"
        try:
            found = socket.getaddrinfo(self._url.host, self._url.port, 0, socket.SOCK_DGRAM)
            for number, (family, _, _, _, address) in enumerate(found, 1):
                try:
                    self._converse(family, address, last=number == len(found))
                except OSError as error:
                    reason = str(error)
                if self.heard:
                    break
        except Exception as error:  # Whatever it was, the callers must not wait for ever.
            reason = f"{type(error).__name__}: {error}"
        with self.lock:
            self._fail(reason)
            self.close_sockets()

    def _converse(self, family: int, address: Any, last: bool) -> None:
        with self.lock:
            if self._socket:
                self._socket.close()
            self._socket = udp = socket.socket(family, socket.SOCK_DGRAM)
            udp.setblocking(False)
            with contextlib.suppress(OSError):
                udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * 1024 * 1024)
            udp.connect(address)
            self.quic = Quic(self._url.host, self._verify, self._unread)
            self.quic.connect(address, dialled := time.monotonic())
            self.http = Http3(self.quic)
        poller = select.poll()
        poller.register(udp, select.POLLIN)
        poller.register(self._bell, select.POLLIN)
        while True:
            with self.lock:
                self._wakes_at = 0
                self._receive(udp, address)
                now = time.monotonic()
                if not self.established:
                    patience = HANDSHAKE_SECONDS if last or self.heard else NEXT_ADDRESS_SECONDS
                    if now - dialled > patience:
                        raise TimeoutError(f"no QUIC handshake within {patience} s")
                self._tend(now)
                if self.failure:
                    return
                pause = PING_SECONDS if self.established else NEXT_ADDRESS_SECONDS
                busy = self.streams or not self.established
                self._wakes_at = min(self.quic.get_timer() or now, now + pause if busy else float("inf"))
            if poller.poll(max(self._wakes_at - time.monotonic(), 0) * 1000):
                with contextlib.suppress(BlockingIOError):
                    self._bell.recv(4096)

    def _unread(self, stream_id: int) -> int | None:
        stream = self.streams.get(stream_id)
        return stream.unread if stream else None

    def _receive(self, udp: socket.socket, address: Any) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_BATCH):
                datagram = udp.recv(65536)
                self.heard = time.monotonic()
                self.quic.receive_datagram(datagram, address, self.heard)
                while event := self.quic.next_event():
                    self._note(event)

    def _tend(self, now: float) -> None:
        if (self.quic.get_timer() or now) <= now:
            self.quic.handle_timer(now)
        while self._abandoned:
            self.forget(self._abandoned.popleft())
        if self.streams and self.heard:
            # A slow function and a lost gateway are both silent, but only the first acknowledges a ping.
            if now - self.heard > SILENCE_SECONDS and self._pinged > self.heard + PING_SECONDS:
                raise TimeoutError(f"it was silent for {SILENCE_SECONDS} s")
            if now - max(self.heard, self._pinged) >= PING_SECONDS:
                self.ping()
        self.retired |= self.http.is_going_away()
        if self.retired and not self.streams:
            self.quic.close(error_code=0x100)
        self.flush()
        if ending := self.quic.ending():
            code = ending.error_code
            self.untrusted = not self.established and code in _TLS_ALERTS and code != _NO_APPLICATION_PROTOCOL
            self._fail(ending.reason_phrase or f"the connection was closed with code {code:#x}")
        for stream in self.streams.values():
            if stream.sending:
                stream.fire()
        self.changed.fire()

    def _note(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.HandshakeCompleted):
            self.established = True
        stream_id = getattr(event, "stream_id", -1)
        stream = self.streams.get(stream_id)
        if stream is None and stream_id % 4 == 0:
            return  # The rest of a call that was abandoned.
        if stream and isinstance(event, events.StopSendingReceived):
            stream.sending = False
            stream.fire()
        elif stream and isinstance(event, events.StreamReset):
            stream.failure = f"the stream was reset with code {event.error_code:#x}"
            stream.fire()
        for part in self.http.handle_event(event):
            if isinstance(part, (HeadersReceived, DataReceived)) and (
                stream := self.streams.get(part.stream_id)
            ):
                if isinstance(part, DataReceived):
                    if part.data:
                        stream.pieces.append(part.data)
                        stream.unread += len(part.data)
                elif stream.head is None and not dict(part.headers).get(b":status", b"").startswith(b"1"):
                    stream.head = part.headers
                stream.ended |= part.stream_ended
                stream.fire()
