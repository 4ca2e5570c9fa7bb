"""Idle connections, shared by every session, thread and event loop of one process.

Each operation on these lists and dicts is atomic, so there is no lock for a fork to inherit.
"""

from __future__ import annotations

import atexit
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Hashable

MAX_IDLE_PER_PEER = 64
MAX_PEERS = 16
MAX_IDLE_SECONDS = 60
"""Firewalls forget a quiet connection without telling either end."""

_idle: dict[Hashable, list[tuple[socket, float]]] = {}
generation = 0
"""Changes in a forked child, which must not keep a connection that was busy in its parent."""


def take(peer: Hashable) -> socket | None:
    try:
        while True:
            connection, since = _idle[peer].pop()
            if time.monotonic() - since < MAX_IDLE_SECONDS:
                return connection
            connection.close()
    except LookupError:
        return None


def keep(peer: Hashable, connection: socket) -> None:
    idle = _idle.get(peer)
    if idle is None:
        for oldest in list(_idle)[: 1 - MAX_PEERS]:
            _close(oldest)
        idle = _idle.setdefault(peer, [])
    if len(idle) < MAX_IDLE_PER_PEER:
        idle.append((connection, time.monotonic()))
    else:
        connection.close()


def _close(peer: Hashable) -> None:
    while connection := take(peer):
        connection.close()
    _idle.pop(peer, None)


def close_all() -> None:
    global generation
    generation += 1
    for peer in list(_idle):
        _close(peer)


os.register_at_fork(after_in_child=close_all)
atexit.register(close_all)
