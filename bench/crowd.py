"""Many kept-alive HTTP/1.1 connections that call many functions at a fixed rate, which wrk can't do."""

from __future__ import annotations

import random
import select
import socket
import time
from collections import deque
from collections.abc import Sequence

from .model import PATIENCE_SECONDS, BenchError

MOST_IN_FLIGHT = 50
SUCCESS = b"HTTP/1.1 200 "
END = b"\r\n\r\nok\n"


class Crowd:
    """The connections take turns. None is ever opened again, so one that closes is an error."""

    def __init__(self, address: str, functions: Sequence[str]) -> None:
        host, _, port = address.rpartition(":")
        self._address = (host, int(port))
        self._requests = [f"GET /function/{it} HTTP/1.1\r\nHost: bench\r\n\r\n".encode() for it in functions]
        self._random = random.Random(0)
        self._poller = select.epoll()
        self._connections: dict[int, socket.socket] = {}
        self._idle: deque[int] = deque()
        self._answers: dict[int, bytes] = {}
        self.used: set[int] = set()

    def grow_to(self, connections: int) -> None:
        """Each new connection makes a call at once."""
        while len(self._connections) < connections:
            connection = socket.create_connection(self._address, PATIENCE_SECONDS)
            connection.setblocking(False)
            self._poller.register(connection, select.EPOLLIN)
            self._connections[connection.fileno()] = connection
            self._send(connection.fileno())
            self._receive(leaving=MOST_IN_FLIGHT - 1)
        self._receive(leaving=0)

    def call(self, calls: int, rate: float) -> None:
        start = time.monotonic()
        for number in range(calls):
            if (early := start + number / rate - time.monotonic()) > 0:
                time.sleep(early)
            self._receive(leaving=min(MOST_IN_FLIGHT, len(self._connections)) - 1)
            self._send(self._idle.popleft())
        self._receive(leaving=0)

    def close(self) -> None:
        self._poller.close()
        for connection in self._connections.values():
            connection.close()

    def _send(self, descriptor: int) -> None:
        # By chance, since in turn each function would be called from one of the gateway's threads alone.
        self._connections[descriptor].sendall(self._random.choice(self._requests))
        self._answers[descriptor] = b""

    def _receive(self, leaving: int) -> None:
        """Reads what has come, and waits until no more calls than `leaving` are open."""
        for descriptor, _ in self._poller.poll(0):
            self._read(descriptor)
        while len(self._answers) > leaving:
            ready = self._poller.poll(PATIENCE_SECONDS)
            if not ready:
                raise BenchError(f"{len(self._answers)} calls got no whole answer in {PATIENCE_SECONDS} s")
            for descriptor, _ in ready:
                self._read(descriptor)

    def _read(self, descriptor: int) -> None:
        more = self._connections[descriptor].recv(4096)
        if not more:
            raise BenchError(f"the gateway closed one of {len(self._connections):,} connections")
        answer = self._answers.pop(descriptor, b"") + more
        if not SUCCESS.startswith(answer[: len(SUCCESS)]):
            raise BenchError(f"a call failed:\n{answer.decode(errors='replace')}")
        if answer.endswith(END):
            self._idle.append(descriptor)
            self.used.add(descriptor)
        else:
            self._answers[descriptor] = answer
