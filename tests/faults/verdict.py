"""What must hold of every call, at every hop, whatever the fault."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

EXEC_TIMEOUT = WAIT_TIMEOUT = 20
TIME_LIMIT = WAIT_TIMEOUT + EXEC_TIMEOUT + 5
"""Seconds. The gateway steps in 5 s after the handler should have."""

RAN = {"right", "424", "cut", "function-failed"}
"""With 424, a step says that its own call failed. A cut answer had begun."""
DID_NOT_RUN = {
    *("unreachable", "rejected", "not-ready", "cannot-start", "caller-not-deployed"),
    *("queue-full", "queue-busy", "connection-refused"),
}
MAY_HAVE_RUN = {"may-have-run", "exec-timeout", "deadline-exceeded", "queue-unavailable", "connection-lost"}
NO_GATEWAY = {"connection-refused", "connection-lost"}


@dataclass
class Run:
    """A function has begun a call."""

    id: str
    step: str = ""
    attempt: int | None = None
    """Set if the call was queued."""
    pid: int = 0
    handler: int = 0


@dataclass
class End:
    """What the caller saw."""

    id: str
    code: str
    """`X-Qfaas-Error`, or else `right`, `accepted`, a status, or what the connection did."""
    text: str = ""
    """For a right answer, its transport."""
    seconds: float = 0


def breaches(
    runs: Sequence[Run], ends: Sequence[End], unfinished: Container[str], gateway_was_killed: bool = False
) -> Iterator[str]:
    """`unfinished` holds the async calls whose callback has not brought the right answer."""
    for (call, attempt), count in Counter((run.id, run.attempt) for run in runs).items():
        if count > 1:
            yield f"{call} ran {count} times" + (f" as attempt {attempt}" if attempt else "")
    ran = {run.id for run in runs}
    for end in ends:
        if end.seconds > TIME_LIMIT:
            yield f"too late: {end}"
        if end.code == "accepted":
            if end.id in unfinished:
                yield f"lost: {end}"
        elif end.code in NO_GATEWAY and not gateway_was_killed:
            yield f"no answer from a live gateway: {end}"
        elif end.code not in RAN | DID_NOT_RUN | MAY_HAVE_RUN:
            yield f"neither the right answer nor a fitting error: {end}"
        elif end.code in DID_NOT_RUN and end.id in ran:
            yield f"it did run: {end}"
        elif end.code in RAN and end.id not in ran:
            yield f"it did not run: {end}"
