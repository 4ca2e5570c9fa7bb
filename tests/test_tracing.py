"""OpenTelemetry traces, as a collector gets them."""

from __future__ import annotations

import secrets
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import grpc
import pytest

from chain_fixtures import STEP_COMMAND, chain, step
from harness import Launcher, Up, eventually, need, python_command
from otlp_collector import Collector, Span

CLIENT_SPAN = "00f067aa0ba902b7"
PROMPT = {"OTEL_BSP_SCHEDULE_DELAY": "30"}
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
CAT = {"cat": {"fprocess": "cat"}}


@pytest.fixture(scope="module")
def shared() -> Iterator[Collector]:
    with closing(Collector()) as collector:
        yield collector


@pytest.fixture
def collector() -> Iterator[Collector]:
    with closing(Collector()) as collector:
        yield collector


@pytest.fixture(scope="module")
def up(shared: Collector, launch_shared: Launcher) -> Up:
    functions = {
        "a": step(),
        "b": step(),
        "fresh": step(),
        "renamed": step(OTEL_SERVICE_NAME="own-name"),
        "own": {"fprocess": python_command(Path(__file__).with_name("traced_function.py"))},
        "cut": {"fprocess": "sh -c 'echo first; until [ -e $Http_Query ]; do sleep 0.02; done; exit 1'"},
    }
    functions["cut"]["environment"] = {"exec_timeout": "0"}
    env = {
        **PROMPT,
        ENDPOINT: f"http://127.0.0.1:{shared.serve_http()}/otlp/",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20key",
        "OTEL_SERVICE_NAME": "edge",
        "OTEL_RESOURCE_ATTRIBUTES": "team=tea%2C%20etc,service.name=unused",
        "QFAAS_THREADS": "1",
    }
    return launch_shared(functions, env=env)


def new_trace(flags: str = "01") -> tuple[str, dict[str, str]]:
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CLIENT_SPAN}-{flags}"}


def outline(spans: list[Span], parent: str = CLIENT_SPAN) -> list[str]:
    """The tree under `parent`, indented. Which connections are new depends on the tests before."""
    children = [s for s in spans if s.message.parent_span_id.hex() == parent and s.message.name != "connect"]
    lines = []
    for span in sorted(children, key=lambda span: span.message.start_time_unix_nano):
        lines += [span.label, *(f" {line}" for line in outline(spans, span.message.span_id.hex()))]
    return lines


def assert_outline(collector: Collector, trace_id: str, *expected: str) -> None:
    eventually(lambda: len(outline(collector.trace(trace_id))) >= len(expected), "the whole trace")
    assert outline(collector.trace(trace_id)) == list(expected)


def assert_traced(up: Up, collector: Collector) -> None:
    trace_id, headers = new_trace()
    assert up.call("cat", headers=headers).status_code == 200
    labels = ["qfaas-gateway: GET /function/cat.openfaas-fn", " qfaas-gateway: call cat.openfaas-fn"]
    assert_outline(collector, trace_id, *labels, "  cat: function")


def test_a_chain_with_a_pipeline_is_one_trace(up: Up, shared: Collector) -> None:
    trace_id, headers = new_trace("03")
    response = up.call("a/relay/chain/b%3Fkey=hidden,renamed", headers={**headers, "tracestate": "v=1"})
    assert response.json()["headers"]["tracestate"] == "v=1"
    assert_outline(
        shared,
        trace_id,
        "edge: GET /function/a.openfaas-fn",
        " edge: call a.openfaas-fn",
        "  a: function",
        "   a: call gateway",
        "    edge: POST /chain",
        "     edge: call b.openfaas-fn",
        "      b: function",
        "     edge: call renamed.openfaas-fn",
        "      own-name: function",
    )
    inner = shared.wait(trace_id, "edge: POST /chain")
    assert inner.attributes["qfaas.caller"] == "a.openfaas-fn"
    assert inner.attributes["qfaas.call_id"] == response.headers["X-Call-Id"]
    assert "hidden" not in str(shared.wait(trace_id, "a: call gateway").attributes)
    for span in shared.trace(trace_id):
        assert (span.resource["team"], span.failed, span.attributes.get("qfaas.cancelled")) == (
            "tea, etc",
            False,
            None,
        )
    assert {(sent[":path"], sent["authorization"]) for sent in shared.requests} == {
        ("/otlp/v1/traces", "Bearer key")
    }


def test_a_functions_own_spans_join_it(up: Up, shared: Collector) -> None:
    trace_id, headers = new_trace()
    assert up.call("own", headers=headers).status_code == 200
    assert_outline(
        shared,
        trace_id,
        "edge: GET /function/own.openfaas-fn",
        " edge: call own.openfaas-fn",
        "  own: function",
        "   own: own work",
        "    own: call gateway",
        "     edge: GET /function/b.openfaas-fn",
        "      edge: call b.openfaas-fn",
        "       b: function",
    )


def test_only_a_new_connection_has_a_span_and_it_is_marked(up: Up, shared: Collector) -> None:
    for transport, marks in [("quic-0rtt", [True]), ("quic-warm", [])]:
        trace_id, headers = new_trace()
        up.call("fresh", headers=headers)
        call = shared.wait(trace_id, "edge: call fresh.openfaas-fn")
        connects = [span for span in shared.trace(trace_id) if span.label == "edge: connect"]
        assert call.attributes["qfaas.transport"] == transport
        assert [span.attributes["qfaas.zero_rtt"] for span in connects] == marks
        assert all(span.message.parent_span_id == call.message.span_id for span in connects)


def test_a_cold_start_shows_within_the_wait(up: Up, shared: Collector) -> None:
    spec = {
        "envProcess": STEP_COMMAND,
        "envVars": {"mode": "http"},
        "labels": {"com.openfaas.scale.min": "0"},
    }
    assert up.deploy("asleep", **spec).status_code == 202
    assert up.api("POST", "/system/scale-function/asleep", json={"replicas": 0}).status_code == 202
    trace_id, headers = new_trace()
    assert up.call("asleep", headers=headers).status_code == 200
    assert_outline(
        shared,
        trace_id,
        "edge: GET /function/asleep.openfaas-fn",
        " edge: call asleep.openfaas-fn",
        "  edge: wait",
        "   edge: cold start",
        "  asleep: function",
    )


def test_a_call_with_no_valid_parent_starts_a_trace(up: Up, shared: Collector) -> None:
    seen = up.call("b", headers={"traceparent": "nonsense", "tracestate": "v=1"}).json()["headers"]
    _, trace_id, span_id, flags = seen["traceparent"].split("-")
    assert (flags, "tracestate" in seen) == ("01", False)
    assert shared.wait(trace_id, "b: function").message.span_id.hex() == span_id
    assert shared.wait(trace_id, "edge: GET /function/b.openfaas-fn").message.parent_span_id == b""


def test_an_unsampled_trace_travels_on_and_is_not_exported(up: Up, shared: Collector) -> None:
    (unsampled, first), (sampled, second) = new_trace("00"), new_trace()
    seen = up.call("b", headers=first).json()["headers"]["traceparent"]
    assert (seen.split("-")[1], seen[-2:]) == (unsampled, "00")
    up.call("b", headers=second)
    shared.wait(sampled, "b: function")
    shared.wait(sampled, "edge: GET /function/b.openfaas-fn")
    assert shared.trace(unsampled) == []


def test_failures_and_cancellations_are_marked(up: Up, shared: Collector) -> None:
    trace_id, headers = new_trace()
    chain(up, "cut%3Freading,b/mark/reading", headers=headers)
    assert shared.wait(trace_id, "edge: call cut.openfaas-fn").attributes["error.type"] == "broke-off"
    whole = shared.wait(trace_id, "edge: POST /chain")
    assert (whole.failed, whole.attributes["error.type"]) == (True, "step-broke-off")

    trace_id, headers = new_trace()
    up.call("cut?never", headers=headers, stream=True).close()
    assert shared.wait(trace_id, "cut: function").attributes["qfaas.cancelled"] is True


def test_the_operators_key_does_not_follow_a_function_to_its_own_collector(
    up: Up, collector: Collector
) -> None:
    variables = {"mode": "http", ENDPOINT: f"http://127.0.0.1:{collector.serve_http()}"}
    assert up.deploy("apart", envProcess=STEP_COMMAND, envVars=variables).status_code == 202
    trace_id, headers = new_trace()
    assert "Bearer" not in up.call("apart", headers=headers).text
    collector.wait(trace_id, "apart: function")
    assert "authorization" not in collector.requests[0]


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_SDK_DISABLED", "true"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "smoke-signals")]
)
def test_off_it_touches_nothing(launch: Launcher, collector: Collector, name: str, value: str) -> None:
    up = launch({"b": step()}, env={ENDPOINT: f"http://127.0.0.1:{collector.serve_http()}", name: value})
    _, headers = new_trace()
    assert up.call("b", headers=headers).json()["headers"]["traceparent"] == headers["traceparent"]
    assert "traceparent" not in up.call("b").json()["headers"]
    assert (up.stop(), collector.requests) == (0, [])
    assert (f"tracing is off: {name}" in up.output) == (value != "true")


def test_the_sampler_is_obeyed_and_a_stop_exports_the_rest(launch: Launcher, collector: Collector) -> None:
    env = {ENDPOINT: f"http://127.0.0.1:{collector.serve_http()}", "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    env.update(
        OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0", QFAAS_TRANSPORT="tls"
    )
    up = launch(CAT, env=env)
    trace_id, headers = new_trace()
    up.call("cat", headers=headers)
    up.call("cat")
    up.stop()
    collector.wait(trace_id, "cat: function")
    assert collector.wait(trace_id, "qfaas-gateway: connect").attributes["qfaas.zero_rtt"] is False
    assert collector.spans == collector.trace(trace_id)


def certificate(folder: Path, name: str) -> tuple[Path, Path]:
    public, key = folder / f"{name}.pem", folder / f"{name}-key.pem"
    command = [
        need("openssl"),
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", public, "-keyout", key], check=True, capture_output=True)
    return public, key


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_mutual_tls(launch: Launcher, collector: Collector, tmp_path: Path, protocol: str) -> None:
    (server, server_key), (client, client_key) = (
        certificate(tmp_path, name) for name in ("server", "client")
    )
    if protocol == "grpc":
        pair = (server_key.read_bytes(), server.read_bytes())
        port = collector.serve_grpc(grpc.ssl_server_credentials([pair], client.read_bytes(), True))
    else:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client)
        context.load_cert_chain(server, server_key)
        context.verify_mode = ssl.CERT_REQUIRED
        port = collector.serve_http(context)

    def trusting(authority: Path) -> Up:
        settings = {"ENDPOINT": f"https://127.0.0.1:{port}", "PROTOCOL": protocol, "CERTIFICATE": authority}
        settings.update(CLIENT_CERTIFICATE=client, CLIENT_KEY=client_key)
        return launch(CAT, env={**PROMPT, **{f"OTEL_EXPORTER_OTLP_{k}": str(v) for k, v in settings.items()}})

    up = trusting(client)
    up.call("cat")
    up.wait_output("spans are dropped")
    assert (up.stop(), collector.spans) == (0, [])
    assert "cert" in up.output.partition("spans are dropped")[2].splitlines()[0].lower()
    assert_traced(trusting(server), collector)


@pytest.mark.parametrize(
    ("protocol", "cause"), [("http/protobuf", "answered 503"), ("grpc", '14: "not now"')]
)
def test_an_outage_is_logged_once_and_passes(
    launch: Launcher, collector: Collector, protocol: str, cause: str
) -> None:
    port = collector.serve_grpc() if protocol == "grpc" else collector.serve_http()
    env = {**PROMPT, ENDPOINT: f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    up = launch(CAT, env={**env, "OTEL_EXPORTER_OTLP_HEADERS": "hang-up=yes"})
    # The second finds its kept HTTP connection closed.
    assert_traced(up, collector)
    assert_traced(up, collector)
    collector.refusing = True
    eventually(lambda: up.call("cat").ok and up.output.count(cause) == 2, "both exporters to fail")
    collector.refusing = False
    eventually(lambda: up.call("cat").ok and up.output.count("takes spans again") == 2, "both to recover")
    assert_traced(up, collector)
    assert up.output.count("spans are dropped") == 2
    assert collector.requests[0]["hang-up"] == "yes"


def test_a_hanging_collector_holds_up_neither_calls_nor_the_stop(launch: Launcher) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent:
        # Whatever waited for an export would outlast the test's deadlines.
        env = {
            ENDPOINT: f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600000",
        }
        up = launch({"b": step()}, env={**env, **PROMPT, "OTEL_BSP_MAX_QUEUE_SIZE": "4"})
        assert [up.call("b/status/204").status_code for _ in range(50)] == [204] * 50
        assert up.stop() == 0
    assert "the last spans are lost" in up.output
