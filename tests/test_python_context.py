"""The served call's context travels on, from wherever the function calls, and only to functions."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import flask
import pytest

import qfaas
from harness import DEADLINE
from python_fixtures import Fence, StandIn, redirect, run_python
from qfaas import _context

pytestmark = pytest.mark.usefixtures("fence")

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
INCOMING = {
    "x-call-id": "call-1",
    "traceparent": f"00-{TRACE}-{PARENT}-01",
    "tracestate": "vendor=1",
    "baggage": "tenant=a%20b;ttl=1",
    "x-qfaas-chain": "a.openfaas-fn",
    "x-qfaas-deadline": "600000",
}


@contextlib.contextmanager
def serving(call_id: str = "call-1", **headers: str) -> Iterator[None]:
    token = _context.enter({**INCOMING, "x-call-id": call_id, "authorization": "mine", **headers}.get)
    try:
        yield
    finally:
        _context.leave(token)


def carried(server: StandIn) -> dict[str, str]:
    headers = server.calls[-1].headers
    return {name: ",".join(headers.get_all(name)) for name in (*INCOMING, "authorization") if name in headers}


def tell(call_id: str) -> None:
    """Makes a call whose body says which id it should carry."""
    qfaas.post("echo", data=call_id, timeout=DEADLINE)


def assert_unmixed(handler: StandIn, count: int) -> None:
    assert [call.headers["X-Call-Id"] for call in handler.calls] == [c.body.decode() for c in handler.calls]
    assert len(handler.calls) == count


def test_the_headers_travel_on_and_the_deadline_shrinks(handler: StandIn) -> None:
    with serving():
        time.sleep(0.05)
        qfaas.get("echo")
    sent = carried(handler)
    assert 500_000 < int(sent["x-qfaas-deadline"]) <= 599_950
    assert {**sent, "x-qfaas-deadline": "600000"} == INCOMING
    qfaas.get("echo")
    assert carried(handler) == {}


@pytest.mark.parametrize(("received", "sent"), [("0", "0"), ("soon", None), ("-5", None), ("9" * 5000, None)])
def test_odd_deadlines(handler: StandIn, received: str, sent: str | None) -> None:
    with serving(**{"x-qfaas-deadline": received}):
        qfaas.get("echo")
    assert carried(handler).get("x-qfaas-deadline") == sent


def test_the_author_has_the_last_word(handler: StandIn) -> None:
    with serving():
        qfaas.get("echo", headers={"X-Call-ID": "own", "Traceparent": "own", "baggage": None})
    sent = carried(handler)
    assert (sent["x-call-id"], sent["traceparent"]) == ("own", "own")
    assert not {"baggage", "tracestate"} & sent.keys()


def test_other_hosts_learn_nothing(handler: StandIn, fence: Fence) -> None:
    other = fence.server(("gateway.example.test", 8080), ("gateway", 8080))
    handler.script = [redirect(307, f"{other.url}/function/echo")]
    urls = ("echo", "http://gateway.example.test:8080/function/echo", "http://gateway:8080/healthz")
    with serving():
        for url in urls:
            assert qfaas.get(url).route == "http"
            assert carried(other) == {}
    assert (len(handler.calls), len(other.calls)) == (1, 3)


def in_thread(work: Callable[[], None]) -> None:
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def test_threads_and_shared_pools_carry_each_calls_own(handler: StandIn) -> None:
    all_inside = threading.Barrier(4)
    pools: list[ThreadPool] = []
    with serving("starts-the-pools"):
        executor = ThreadPoolExecutor(2)
        executor.submit(int).result()
        pools.append(ThreadPool(2))

    def serve(name: str) -> None:
        class Subclass(threading.Thread):
            def run(self) -> None:
                tell(name)

        with serving(name):
            all_inside.wait(DEADLINE)
            in_thread(lambda: in_thread(lambda: tell(name)))
            for thread in (Subclass(), threading.Timer(0, tell, [name])):
                thread.start()
                thread.join()
            list(executor.map(tell, [name] * 3))
            pools[0].map(tell, [name] * 3)
            pools[0].apply(func=tell, args=[name])
            list(pools[0].imap_unordered(tell, [name]))
            qfaas.fan_out(["echo"] * 3, data=name)

    with executor, pools[0], ThreadPoolExecutor(4) as server:
        list(server.map(serve, "abcd"))
        assert_unmixed(handler, 4 * 14)
        executor.submit(qfaas.get, "echo").result()
        assert carried(handler) == {}
        pools[0].apply(qfaas.get, ["echo"])
        assert carried(handler) == {}


def test_tasks_carry_each_calls_own(handler: StandIn) -> None:
    async def application(scope: dict, receive: object, send: object) -> None:
        name = scope["headers"][0][1].decode()
        await asyncio.gather(
            qfaas.aio.post("echo", data=name),
            asyncio.create_task(qfaas.aio.fan_out(["echo"] * 2, data=name)),
            asyncio.get_running_loop().run_in_executor(None, tell, name),
        )

    async def server() -> None:
        app = qfaas.ASGIMiddleware(application)
        await asyncio.gather(*(app({"headers": [(b"x-call-id", b"%d" % n)]}, None, None) for n in range(5)))

    asyncio.run(server())
    assert_unmixed(handler, 20)


def test_bind_carries_it_through_a_queue(handler: StandIn) -> None:
    jobs: queue.Queue = queue.Queue()
    for name in "ab":
        with serving(name):
            jobs.put((qfaas.bind(tell), name))
    in_thread(lambda: [job(name) for job, name in (jobs.get(), jobs.get())])
    assert_unmixed(handler, 2)


def test_work_after_the_answer_keeps_its_depth_but_has_no_deadline(handler: StandIn) -> None:
    answered = threading.Event()
    with serving():
        thread = threading.Thread(target=lambda: (answered.wait(DEADLINE), qfaas.get("echo")))
        thread.start()
    answered.set()
    thread.join()
    assert carried(handler).keys() == INCOMING.keys() - {"x-qfaas-deadline"}


def test_a_finished_thread_is_freed_at_once() -> None:
    gc.disable()
    try:
        with serving():
            thread = threading.Thread(target=int)
            thread.start()
            thread.join()
        reference = weakref.ref(thread)
        del thread
        assert reference() is None
    finally:
        gc.enable()


def test_pools_that_are_imported_later_and_process_pools(handler: StandIn) -> None:
    run_python("""
        import qfaas
        from qfaas import _context
        threads = processes = None
        for name in "ab":
            token = _context.enter({"x-call-id": name}.get)
            from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
            processes = processes or ProcessPoolExecutor(1)
            processes.submit(qfaas.post, "echo", data=name).result()
            threads = threads or ThreadPoolExecutor(1)
            threads.submit(qfaas.post, "echo", data=name).result()
            _context.leave(token)
    """)
    assert_unmixed(handler, 4)


def test_forking_modes_read_the_cgi_variables(handler: StandIn) -> None:
    variables = {f"Http_{name.title().replace('-', '_')}": value for name, value in INCOMING.items()}
    run_python(
        "import time; time.sleep(0.2); import qfaas; qfaas.get('echo')", Http_Method="GET", **variables
    )
    sent = carried(handler)
    assert 400_000 < int(sent["x-qfaas-deadline"]) <= 599_800
    assert {**sent, "x-qfaas-deadline": "600000"} == INCOMING


def test_flask_needs_no_setup_even_while_it_streams(handler: StandIn) -> None:
    app = flask.Flask(__name__)

    @app.route("/<name>")
    def view(name: str) -> Iterator[str]:
        in_thread(lambda: tell(name))
        return (str(tell(name)) for _ in range(2))

    for name in "ab":
        assert app.test_client().get(f"/{name}", headers={"X-Call-Id": name}).text == "NoneNone"
    assert_unmixed(handler, 6)


def test_flask_with_the_import_inside_the_view(handler: StandIn) -> None:
    run_python("""
        import flask
        app = flask.Flask("function")

        @app.route("/<name>")
        def view(name):
            import qfaas
            return qfaas.post("echo", data=name).text

        for name in "ab":
            app.test_client().get("/" + name, headers={"X-Call-Id": name})
    """)
    assert_unmixed(handler, 2)


def test_any_wsgi_application_takes_one_line(handler: StandIn) -> None:
    closed = []

    def application(environ: dict, start_response: object) -> Iterator[bytes]:
        try:
            yield qfaas.post("echo", data="a").content
        finally:
            closed.append(True)

    body = qfaas.WSGIMiddleware(application)({"HTTP_X_CALL_ID": "a"}, None)
    assert next(iter(body)) == b"a"
    assert _context.current() is None
    body.close()
    assert closed
    assert_unmixed(handler, 1)


@pytest.mark.parametrize(
    "early", ["import opentelemetry.sdk.trace", "", "import opentelemetry.trace as _, qfaas"]
)
def test_the_functions_own_spans_join_the_trace_and_parent_its_calls(handler: StandIn, early: str) -> None:
    output = run_python(f"""
        {early}
        import qfaas, threading
        token = qfaas._context.enter({INCOMING!r}.get)
        from opentelemetry import baggage, context
        from opentelemetry.sdk.trace import TracerProvider
        qfaas.get("no-span")
        with TracerProvider().get_tracer("function").start_as_current_span("work") as span:
            thread = threading.Thread(target=qfaas.get, args=["from-a-thread"])
            thread.start()
            thread.join()
            context.attach(baggage.set_baggage("plan", "gold"))
            qfaas.get("with-baggage")
        print(f"{{span.parent.span_id:016x}} {{span.get_span_context().span_id:016x}}")
        qfaas._context.leave(token)
        qfaas._context.enter({{}}.get)
        qfaas.get("next-call")
    """)
    parent, own = output.split()
    assert parent == PARENT
    sent = [(it.headers["traceparent"], it.headers["tracestate"]) for it in handler.calls]
    assert sent == [(f"00-{TRACE}-{span}-01", "vendor=1") for span in (PARENT, own, own)] + [(None, None)]
    assert handler.calls[1].headers["baggage"] == INCOMING["baggage"]
    members = handler.calls[2].headers["baggage"].split(",")
    assert sorted(member.partition("=")[0] for member in members) == ["plan", "tenant"]
