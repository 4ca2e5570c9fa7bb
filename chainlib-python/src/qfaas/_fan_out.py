"""Many calls at once, with a limit."""

from __future__ import annotations

import _thread

from ._handover import bind
from .exceptions import RequestException

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from typing_extensions import Unpack

    from ._verbs import AllOptions, Verbs


class Call:
    """One call of a `fan_out`: `Call("thumbnail", data=image)`. The arguments are those of `request`."""

    def __init__(self, url: str, *, method: str = "POST", **kwargs: Unpack[AllOptions]) -> None:
        self.url, self.method, self.arguments = url, method, kwargs

    def __repr__(self) -> str:
        return f"<Call {self.method} {self.url}>"


class FanOut:
    """Workers draw from one iterator, so a long generator of calls is never held whole."""

    def __init__(
        self,
        session: Verbs[Any],
        calls: Iterable[str | Call],
        limit: int,
        return_exceptions: bool,
        shared: dict[str, Any],
    ) -> None:
        if isinstance(calls, str):
            raise TypeError(f"calls must be a list, such as [{calls!r}]")
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"limit must be a positive number of calls, not {limit!r}")
        data = shared.get("data")
        if shared.get("files") or any(hasattr(data, it) for it in ("read", "__next__", "__aiter__")):
            raise ValueError("a file or an iterator can be sent only once: give each Call its own")
        self._session, self._calls, self._limit, self._shared = session, iter(calls), limit, shared
        self._tolerated = (RequestException,) if return_exceptions else ()
        self._results: list[Any] = []
        self._failure: BaseException | None = None
        self._lock = _thread.allocate_lock()

    def _draw(self) -> tuple[int, Call] | None:
        with self._lock:
            if self._failure is None:
                for call in self._calls:
                    self._results.append(None)
                    return len(self._results) - 1, call if isinstance(call, Call) else Call(call)
        return None

    def _start(self, call: Call) -> Any:
        arguments = {**self._shared, **call.arguments}
        if self._shared.get("headers") and call.arguments.get("headers"):
            from ._headers import Headers

            own: Any = call.arguments["headers"]
            arguments["headers"] = Headers(self._shared["headers"])
            arguments["headers"]._fields.update(Headers(own)._fields)
        return self._session.request(call.method, call.url, **arguments)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def _outcome(self) -> list[Any]:
        if self._failure is None:
            return self._results
        for result in self._results:
            if hasattr(result, "close"):
                result.close()
        raise self._failure

    def on_threads(self) -> list[Any]:
        from threading import Thread

        def work(job: tuple[int, Call] | None) -> None:
            try:
                while job:
                    try:
                        self._results[job[0]] = self._start(job[1])
                    except self._tolerated as error:
                        self._results[job[0]] = error
                    job = self._draw()
            except BaseException as error:
                self._fail(error)

        threads: list[Thread] = []
        try:
            try:
                while len(threads) < self._limit and (job := self._draw()):
                    thread = Thread(target=bind(work), args=(job,), name="qfaas-fan-out", daemon=True)
                    thread.start()
                    threads.append(thread)
            except Exception as error:
                self._fail(error)
            for thread in threads:
                thread.join()
        except BaseException as interruption:
            self._fail(interruption)
            raise
        return self._outcome()

    async def on_tasks(self) -> list[Any]:
        import asyncio

        async def work(job: tuple[int, Call] | None) -> None:
            try:
                while job:
                    try:
                        self._results[job[0]] = await self._start(job[1])
                    except self._tolerated as error:
                        self._results[job[0]] = error
                    job = self._draw()
            except Exception as error:
                self._fail(error)

        tasks: list[asyncio.Task[None]] = []
        try:
            while len(tasks) < self._limit and (job := self._draw()):
                tasks.append(asyncio.create_task(work(job)))
        except Exception as error:
            self._fail(error)
        await asyncio.gather(*tasks)
        return self._outcome()
