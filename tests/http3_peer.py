"""A blocking HTTP/3 client on aioquic, which shares no code with the gateway's QUIC."""

from __future__ import annotations

import select
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from aioquic.h3.connection import H3_ALPN, H3Connection, HeadersState
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, HandshakeCompleted, StreamReset

from harness import DEADLINE
from peer import Answer, Peer


class HeadAwareConnection(H3Connection):
    """aioquic holds every answer to its `content-length`, also one to HEAD, which has no body."""

    def __init__(self, quic: QuicConnection) -> None:
        super().__init__(quic)
        self.head_streams: set[int] = set()

    def _check_content_length(self, stream) -> None:
        if stream.stream_id not in self.head_streams:
            super()._check_content_length(stream)


class Http3Peer(Peer):
    def __init__(self, address: str, authority: Path, server_name: str = "localhost", **options) -> None:
        host, _, port = address.rpartition(":")
        self.address = (host, int(port))
        self.answers: dict[int, Answer] = defaultdict(Answer)
        self.tickets: list = []
        self.handshake: HandshakeCompleted | None = None
        self.terminated: ConnectionTerminated | None = None
        configuration = QuicConfiguration(alpn_protocols=H3_ALPN, server_name=server_name, **options)
        configuration.load_verify_locations(str(authority))
        self.quic = QuicConnection(configuration=configuration, session_ticket_handler=self.tickets.append)
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.quic.connect(self.address, time.monotonic())
        self.http = HeadAwareConnection(self.quic)
        self.run_until(lambda: self.handshake)

    def start(self, method: str, path: str, headers: Sequence[tuple[str, str]] = (), end: bool = True) -> int:
        stream = self.quic.get_next_available_stream_id()
        if method == "HEAD":
            self.http.head_streams.add(stream)
        fields = [
            (":method", method),
            (":scheme", "https"),
            (":authority", self.host),
            (":path", path),
            *headers,
        ]
        self.http.send_headers(stream, [(name.encode(), value.encode()) for name, value in fields], end)
        return stream

    def send(self, stream: int, data: bytes, end: bool = False) -> None:
        self.http.send_data(stream, data, end)

    def send_trailers(self, stream: int, trailers: Sequence[tuple[str, str]]) -> None:
        self.http.send_headers(stream, [(name.encode(), value.encode()) for name, value in trailers], True)

    def cancel(self, stream: int) -> None:
        self.quic.stop_stream(stream, 0x10C)

    def run_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + DEADLINE
        while True:
            self._send()
            if condition():
                return
            assert not self.terminated, self.terminated
            assert time.monotonic() < deadline, "the HTTP/3 server did not do what was awaited"
            wait = min(max((self.quic.get_timer() or deadline) - time.monotonic(), 0), 0.05)
            if select.select([self.socket], [], [], wait)[0]:
                self.quic.receive_datagram(*self.socket.recvfrom(65536), time.monotonic())
            if (self.quic.get_timer() or deadline) <= time.monotonic():
                self.quic.handle_timer(time.monotonic())
            while event := self.quic.next_event():
                self._note(event)

    def close(self) -> None:
        self.quic.close()
        self._send()
        self.socket.close()

    def _send(self) -> None:
        for datagram, _ in self.quic.datagrams_to_send(time.monotonic()):
            self.socket.sendto(datagram, self.address)

    def _note(self, event) -> None:
        if isinstance(event, HandshakeCompleted):
            self.handshake = event
        elif isinstance(event, ConnectionTerminated):
            self.terminated = event
        elif isinstance(event, StreamReset):
            self.answers[event.stream_id].reset = True
        for received in self.http.handle_event(event):
            answer = self.answers[received.stream_id]
            if isinstance(received, HeadersReceived):
                answer.note_fields(received.headers)
                if not answer.headers:
                    # aioquic knows no interim answers, and would take the final one for trailers.
                    self.http._stream[received.stream_id].headers_recv_state = HeadersState.INITIAL
            elif isinstance(received, DataReceived):
                answer.body += received.data
            answer.ended |= getattr(received, "stream_ended", False)
