"""Whom an HTTP/1.1 call is sent to."""

from __future__ import annotations

import _socket

from ._io import Countdown
from .exceptions import ConnectionError, ConnectTimeout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable

    from ._wire import Settings

_BUSY_SECONDS = 30


class Peer:
    """A Unix socket. `_tcp` has the others."""

    would_block: tuple[type[OSError], ...] = (BlockingIOError,)
    # A peer that has closed must give an error, even in a program that lets SIGPIPE end it.
    send_flags: int = getattr(_socket, "MSG_NOSIGNAL", 0)
    encrypted = False

    def __init__(self, path: str, name: str) -> None:
        self.key: Hashable = path
        self.name = name

    async def connect(self, settings: Settings) -> _socket.socket:
        patience = Countdown(settings.connect_timeout or _BUSY_SECONDS)
        while True:
            connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
            try:
                connection.setblocking(False)
                # A large body then takes fewer wake-ups. The kernel caps it, and charges only what is queued.
                connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 1024 * 1024)
                connection.connect(str(self.key))
                return connection
            except OSError as error:
                connection.close()
                if not isinstance(error, BlockingIOError):
                    raise ConnectionError(f"can't reach {self.name} at {self.key}: {error}") from error
            # Its backlog is full, and nothing signals when there is room.
            if not patience.left():
                raise ConnectTimeout(f"{self.name} at {self.key} took no connection in time")
            await settings.io.sleep(0.005)

    def is_usable(self, connection: _socket.socket) -> bool:
        """Nothing to ask: a Unix socket whose peer has closed takes no byte, so the first write tells."""
        return True
