"""The blocking interface."""

from __future__ import annotations

from ._io import BLOCKING, run
from ._response import Response
from ._verbs import Verbs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Coroutine, Iterable
    from typing import Any, Literal, overload

    from typing_extensions import Self, Unpack

    from ._fan_out import Call
    from ._queue import CallStatus
    from ._verbs import AllOptions, Options, QueryOptions
    from .exceptions import RequestException


class Session(Verbs[Response]):
    """Like `requests.Session`, and safe to share between threads."""

    _io = BLOCKING
    _response_class = Response

    def _drive(self, call: Coroutine[Any, Any, Response]) -> Response:
        return run(call)

    if TYPE_CHECKING:

        @overload
        def fan_out(
            self,
            calls: Iterable[str | Call],
            *,
            limit: int = ...,
            return_exceptions: Literal[False] = ...,
            **kwargs: Unpack[AllOptions],
        ) -> list[Response]: ...

        @overload
        def fan_out(
            self,
            calls: Iterable[str | Call],
            *,
            limit: int = ...,
            return_exceptions: bool,
            **kwargs: Unpack[AllOptions],
        ) -> list[Response | RequestException]: ...

        def fan_out(self, calls: Any, **kwargs: Any) -> Any: ...
    else:

        def fan_out(self, calls, *, limit=8, return_exceptions=False, **kwargs):
            """Makes the calls, `limit` at a time, and gives their answers in order.

            A name stands for a POST to it, and the other arguments go to every call. After an exception no
            further call starts, unless `return_exceptions` puts it into the list.
            """
            from ._fan_out import FanOut

            return FanOut(self, calls, limit, return_exceptions, kwargs).on_threads()

    def enqueue(
        self,
        url: str,
        data: Any = None,
        json: Any = None,
        *,
        callback: str | None = None,
        **kwargs: Unpack[QueryOptions],
    ) -> str:
        """Has the gateway store a POST and run it later, at least once. Gives its id once it is stored.

        The last answer is posted to `callback`: a URL, or a public function. A refusal raises HTTPError.
        """
        from ._queue import enqueue

        return run(enqueue(self, url, callback, {"data": data, "json": json, **kwargs}))

    def status(self, call_id: str, /, **kwargs: Unpack[Options]) -> CallStatus:
        """Asks after a queued call. An id that the gateway does not know raises HTTPError."""
        from ._queue import status

        return run(status(self, call_id, {**kwargs}))

    def cancel(self, call_id: str, /, **kwargs: Unpack[Options]) -> bool:
        """Stops a queued call, even while it runs. Gives False if it had succeeded or died already."""
        from ._queue import cancel

        return run(cancel(self, call_id, {**kwargs}))

    def close(self) -> None:
        """Has nothing to release: connections stay open for the next call of the process."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


session = Session

_stateless = Session()
_stateless._keeps_cookies = False
request = _stateless.request
get = _stateless.get
options = _stateless.options
head = _stateless.head
post = _stateless.post
put = _stateless.put
patch = _stateless.patch
delete = _stateless.delete
chain = _stateless.chain
fan_out = _stateless.fan_out
enqueue = _stateless.enqueue
status = _stateless.status
cancel = _stateless.cancel
