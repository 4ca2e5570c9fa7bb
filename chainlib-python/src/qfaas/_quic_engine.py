"""aioquic's state machines, without I/O. Every use of its private names is here; 1.2 and 1.9 are tested."""

from __future__ import annotations

import contextlib
import os
import ssl
from collections.abc import Callable
from typing import Any

from aioquic.h3.connection import H3_ALPN, ErrorCode, H3Connection
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import MAX_STREAM_DATA_FRAME_CAPACITY, QuicConnection
from aioquic.quic.events import ConnectionTerminated
from aioquic.quic.packet import QuicFrameType
from aioquic.quic.stream import QuicStream

WINDOW_BYTES = 1024 * 1024
IDLE_SECONDS = 100
"""Less than the gateway's 120, so that this end is the first to give a connection up."""


class Quic(QuicConnection):
    """Grants a stream credit as its reader takes data. aioquic grants it on arrival, without bound."""

    def __init__(self, host: str, verify: Any, unread: Callable[[int], int | None]) -> None:
        configuration = QuicConfiguration(
            alpn_protocols=H3_ALPN,
            server_name=host.rstrip("."),
            idle_timeout=IDLE_SECONDS,
            max_data=16 * WINDOW_BYTES,
            max_stream_data=WINDOW_BYTES,
            verify_mode=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE,
        )
        if verify is True:
            # Without these, aioquic takes certifi's.
            system = ssl.get_default_verify_paths()
            configuration.load_verify_locations(system.cafile, system.capath if system.cafile else None)
        elif verify:
            path = os.fspath(verify)
            configuration.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        super().__init__(configuration=configuration)
        self._unread = unread

    def _write_stream_limits(self, builder: Any, space: Any, stream: QuicStream) -> None:
        stream_id: Any = stream.stream_id
        if stream_id % 4:
            return super()._write_stream_limits(builder=builder, space=space, stream=stream)
        unread = self._unread(stream_id)
        if unread is None or stream.receiver.is_finished:
            return
        limit = stream.receiver.starting_offset() - unread + WINDOW_BYTES
        if limit - stream.max_stream_data_local >= WINDOW_BYTES // 4:
            stream.max_stream_data_local = limit
        if stream.max_stream_data_local_sent != stream.max_stream_data_local:
            frame = builder.start_frame(
                QuicFrameType.MAX_STREAM_DATA,
                capacity=MAX_STREAM_DATA_FRAME_CAPACITY,
                handler=self._on_max_stream_data_delivery,
                handler_args=(stream,),
            )
            frame.push_uint_var(stream_id)
            frame.push_uint_var(stream.max_stream_data_local)
            stream.max_stream_data_local_sent = stream.max_stream_data_local

    def has_room_for_a_call(self) -> bool:
        return self.get_next_available_stream_id() // 4 < self._remote_max_streams_bidi

    def unacknowledged_bytes(self, stream_id: int) -> int:
        stream = self._streams.get(stream_id)
        return len(stream.sender._buffer) if stream else 0

    def ending(self) -> ConnectionTerminated | None:
        """Known at once, while the event comes only after three probe timeouts."""
        return self._close_event

    def abandon(self, stream_id: int, sending: bool) -> None:
        if stream := self._streams.get(stream_id):
            if sending:
                self.reset_stream(stream_id, ErrorCode.H3_REQUEST_CANCELLED)
            if not stream.receiver.is_finished:
                self.stop_stream(stream_id, ErrorCode.H3_REQUEST_CANCELLED)


class Http3(H3Connection):
    def _check_content_length(self, stream: object) -> None:
        """The exchange checks it. aioquic would close the connection over an answer to HEAD."""

    def is_going_away(self) -> bool:
        return getattr(self, "_received_goaway_id", None) is not None

    def forget(self, stream_id: int) -> None:
        with contextlib.suppress(KeyError):
            del self._stream[stream_id]
