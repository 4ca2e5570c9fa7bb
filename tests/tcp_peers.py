"""Step-by-step HTTP/1.1 and HTTP/2 clients over TLS, on h11 and h2."""

from __future__ import annotations

import socket
import ssl
import time
from collections import defaultdict

import h2.config
import h2.connection
import h2.events
import h11

from harness import DEADLINE
from peer import Answer, Peer


class TlsPeer(Peer):
    def __init__(self, address, authority) -> None:
        self.address, self.answers, self.socket = address, defaultdict(Answer), None
        self.context = ssl.create_default_context(cafile=authority)
        self.context.set_alpn_protocols([self.alpn])

    def connect(self) -> None:
        self.close()
        host, _, port = self.address.rpartition(":")
        plain = socket.create_connection((host, int(port)), DEADLINE)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = self.context.wrap_socket(plain, server_hostname="localhost")

    def write(self, data: bytes) -> None:
        self.socket.settimeout(DEADLINE)
        self.socket.sendall(data)

    def run_until(self, condition) -> None:
        deadline = time.monotonic() + DEADLINE
        while not condition():
            assert time.monotonic() < deadline, "the server did not do what was awaited"
            if self.socket is None:
                time.sleep(0.02)
                continue
            self.socket.settimeout(0.02)
            try:
                data = self.socket.recv(1 << 20)
            except (socket.timeout, TimeoutError):
                continue
            except OSError:
                data = b""
            self.receive(data)
            if not data:
                self.close()

    def close(self) -> None:
        if self.socket is not None:
            self.socket.close()
            self.socket = None


class Http1Peer(TlsPeer):
    """One call at a time, each on a connection of its own."""

    alpn = "http/1.1"

    def start(self, method, path, headers=(), end=True) -> int:
        self.connect()
        self.http, self.stream = h11.Connection(h11.CLIENT), len(self.answers)
        self.answer = self.answers[self.stream]
        fields = [("host", self.host), *headers]
        if not end and "content-length" not in dict(fields):
            fields.append(("transfer-encoding", "chunked"))
        fields = [(name, value.encode()) for name, value in fields]
        self.write(self.http.send(h11.Request(method=method, target=path, headers=fields)))
        if end:
            self.send_trailers(self.stream, [])
        return self.stream

    def send(self, stream, data, end=False) -> None:
        switched = self.http.our_state is h11.SWITCHED_PROTOCOL
        self.write(data if switched else self.http.send(h11.Data(data)))
        if end:
            self.send_trailers(stream, [])

    def send_trailers(self, stream, trailers) -> None:
        self.write(self.http.send(h11.EndOfMessage(headers=trailers)))

    def cancel(self, stream) -> None:
        self.close()

    def receive(self, data: bytes) -> None:
        answer = self.answer
        if self.http.their_state is h11.SWITCHED_PROTOCOL:
            answer.body, answer.ended = answer.body + data, not data
            return
        self.http.receive_data(data)
        try:
            while not answer.ended and (event := self.http.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
                if isinstance(event, (h11.Response, h11.InformationalResponse)):
                    answer.note_fields([(b":status", b"%d" % event.status_code), *event.headers])
                elif isinstance(event, h11.Data):
                    answer.body += event.data
                else:
                    answer.note_fields(event.headers)
                    answer.ended = True
        except h11.RemoteProtocolError:
            answer.reset = True
        if self.http.their_state is h11.SWITCHED_PROTOCOL:
            answer.body += self.http.trailing_data[0]


class Http2Peer(TlsPeer):
    alpn = "h2"

    def __init__(self, address, authority) -> None:
        super().__init__(address, authority)
        self.connect()
        self.http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=True))
        self.http.initiate_connection()
        self.flush()

    def flush(self) -> None:
        self.write(self.http.data_to_send())

    def start(self, method, path, headers=(), end=True) -> int:
        stream = self.http.get_next_available_stream_id()
        fields = [(":method", method), (":scheme", "https"), (":authority", self.host), (":path", path)]
        self.http.send_headers(stream, [*fields, *headers], end)
        self.flush()
        return stream

    def send(self, stream, data, end=False) -> None:
        while data:
            self.run_until(lambda: self.http.local_flow_control_window(stream))
            room = min(self.http.local_flow_control_window(stream), self.http.max_outbound_frame_size)
            self.http.send_data(stream, data[:room])
            self.flush()
            data = data[room:]
        if end:
            self.http.end_stream(stream)
            self.flush()

    def send_trailers(self, stream, trailers) -> None:
        self.http.send_headers(stream, trailers, True)
        self.flush()

    def cancel(self, stream) -> None:
        self.http.reset_stream(stream, 8)
        self.flush()

    def receive(self, data: bytes) -> None:
        assert data, "the server closed the connection"
        for event in self.http.receive_data(data):
            if getattr(event, "headers", None):
                self.answers[event.stream_id].note_fields(event.headers)
            elif isinstance(event, h2.events.DataReceived):
                self.answers[event.stream_id].body += event.data
                self.http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                self.answers[event.stream_id].ended = True
            elif isinstance(event, h2.events.StreamReset) and not self.answers[event.stream_id].ended:
                self.answers[event.stream_id].reset = True
        self.flush()
