"""An OTLP collector that decodes what it gets with OpenTelemetry's own protobuf classes."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services

from harness import eventually


@dataclass
class Span:
    resource: dict[str, Any]
    attributes: dict[str, Any]
    message: Any

    @property
    def label(self) -> str:
        return f"{self.resource['service.name']}: {self.message.name}"

    @property
    def failed(self) -> bool:
        return self.message.status.code == self.message.status.STATUS_CODE_ERROR


def _values(attributes: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Collector(services.TraceServiceServicer):
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.requests: list[dict[str, str]] = []
        """The headers of each export, with `:path` over HTTP."""
        self.refusing = False
        self._stops: list[Any] = []

    def serve_http(self, tls: ssl.SSLContext | None = None) -> int:
        collector = self

        class Receiver(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                headers = {name.lower(): value for name, value in self.headers.items()}
                headers[":path"] = self.path
                taken = collector._take(messages.ExportTraceServiceRequest.FromString(body), headers)
                self.send_response(200 if taken else 503)
                self.send_header("Content-Length", "0")
                self.end_headers()
                # Unannounced, as a collector's idle timeout would.
                self.close_connection = "hang-up" in headers

            def log_message(self, *arguments: Any) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self._stops += [server.shutdown, server.server_close]
        return server.server_port

    def serve_grpc(self, credentials: grpc.ServerCredentials | None = None) -> int:
        server = grpc.server(ThreadPoolExecutor(2))
        services.add_TraceServiceServicer_to_server(self, server)
        address = "127.0.0.1:0"
        port = (
            server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        )
        server.start()
        self._stops.append(lambda: server.stop(None).wait())
        return port

    def Export(self, request: Any, context: Any) -> Any:
        if not self._take(request, dict(context.invocation_metadata())):
            context.abort(grpc.StatusCode.UNAVAILABLE, "not now")
        return messages.ExportTraceServiceResponse()

    def close(self) -> None:
        for stop in self._stops:
            stop()

    def trace(self, trace_id: str) -> list[Span]:
        return [span for span in list(self.spans) if span.message.trace_id.hex() == trace_id]

    def wait(self, trace_id: str, label: str) -> Span:
        return eventually(lambda: next((s for s in self.trace(trace_id) if s.label == label), None), label)

    def _take(self, request: Any, headers: dict[str, str]) -> bool:
        if self.refusing:
            return False
        self.requests.append(headers)
        for group in request.resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                self.spans.append(Span(_values(group.resource.attributes), _values(span.attributes), span))
        return True
