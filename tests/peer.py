"""What the step-by-step clients of HTTP/1.1, HTTP/2 and HTTP/3 share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field


@dataclass
class Answer:
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytes = b""
    interim: list[int] = field(default_factory=list)
    trailers: list[tuple[str, str]] = field(default_factory=list)
    ended: bool = False
    reset: bool = False

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key == name]

    @property
    def status(self) -> int:
        return int(self.values(":status")[0])

    def note_fields(self, raw: Iterable[tuple[bytes, bytes]]) -> None:
        fields = [(name.decode(), value.decode()) for name, value in raw]
        if self.headers:
            self.trailers += fields
        elif fields[0][1] in ("100", "103"):
            self.interim.append(int(fields[0][1]))
        else:
            self.headers = fields


class Peer:
    """Subclasses have `answers`, `start`, `send`, `send_trailers`, `cancel`, `run_until` and `close`."""

    host = "shop.test"

    def finish(self, stream: int) -> Answer:
        answer = self.answers[stream]
        self.run_until(lambda: answer.ended or answer.reset)
        return answer

    def request(
        self, method: str, path: str, headers: Sequence[tuple[str, str]] = (), body: bytes = b""
    ) -> Answer:
        stream = self.start(method, path, headers, end=not body)
        if body:
            self.send(stream, body, end=True)
        return self.finish(stream)
