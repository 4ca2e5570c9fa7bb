"""Serves the request handler's connections, each on a thread of its own.

The request handler is the only client. It keeps connections alive, closes the idle ones, and
enforces `max_inflight` and `exec_timeout`, so none of that is repeated here.
"""

from __future__ import annotations

import _socket
import _thread
import sys
import time

from qfaas import _context

from .hangups import CallerLeft, Hangups, Line
from .request import BadRequestError, Reader, Request
from .response import Response, StreamError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Application = Callable[[Request], Response]

BACKLOG = 4096
PAUSE_WHEN_EXHAUSTED_SECONDS = 0.1


def serve(path: str, application: Application) -> None:
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    # The function may have called socket.setdefaulttimeout(), which is meant for its own sockets.
    listener.settimeout(None)
    listener.bind(path)
    listener.listen(BACKLOG)
    hangups = Hangups()
    while True:
        try:
            _thread.start_new_thread(_converse, (_accept(listener), application, hangups))
        except (OSError, RuntimeError) as error:
            sys.stderr.write(f"can't take another call ({error}): set max_inflight to limit them\n")
            time.sleep(PAUSE_WHEN_EXHAUSTED_SECONDS)


def _accept(listener: _socket.socket) -> _socket.socket:
    descriptor, _ = listener._accept()  # type: ignore[attr-defined]
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)
    connection.settimeout(None)
    return connection


def _converse(connection: _socket.socket, application: Application, hangups: Hangups) -> None:
    reader = Reader(connection)
    try:
        line = hangups.watch(connection.fileno())
        try:
            while _serve_one(connection, reader, application, line):
                pass
        finally:
            line.close()
    except StreamError:
        _log_exception()  # Closing before the last chunk tells the caller that the answer was cut.
    except CallerLeft:
        sys.stderr.write("a call was interrupted: its caller left, or its time ran out\n")
    except (EOFError, OSError):
        pass  # The caller left.
    finally:
        connection.close()


def _serve_one(connection: _socket.socket, reader: Reader, application: Application, line: Line) -> bool:
    try:
        request = reader.request()
    except BadRequestError as error:
        Response.text(error.status, str(error)).send(connection)
        return False
    entered = _context.enter(request.header)
    context = entered[0]
    context.caller, line.busy = line, True
    try:
        response = _respond(application, request)
        # Once the answer is out, the connection may close without anybody having left.
        if isinstance(response.body, bytes):
            context.caller, line.busy = None, False
        try:
            response.send(connection, head_only=request.method == "HEAD", keep_alive=request.keep_alive)
            context.caller = None
        finally:
            line.busy = False
            if response.finish:
                _finish(response.finish)
    finally:
        _context.leave(entered)
    return request.keep_alive


def _respond(application: Application, request: Request) -> Response:
    try:
        return application(request)
    except CallerLeft:
        raise
    except BaseException as error:  # Even sys.exit() ends only the call that it was made in.
        _log_exception()
        # The message may hold secrets, so it goes to the log alone.
        return Response.text(500, f"the function raised {type(error).__name__}: see its log")


def _finish(finish: Callable[[], object]) -> None:
    try:
        finish()
    except Exception:
        _log_exception()


def _log_exception() -> None:
    import traceback

    # One write, so that the tracebacks of concurrent calls don't mix.
    sys.stderr.write(traceback.format_exc())
    sys.stderr.flush()
