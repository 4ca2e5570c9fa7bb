"""A forked function with a span of its own, made by the OpenTelemetry SDK with no settings in code."""

import os
import urllib.request

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
parent = propagate.extract({"traceparent": os.environ["Http_Traceparent"]})  # noqa: SIM112
with provider.get_tracer("own").start_as_current_span("own work", parent):
    headers = {}
    propagate.inject(headers)
    request = urllib.request.Request(os.environ["QFAAS_GATEWAY_URL"] + "/function/b", headers=headers)
    urllib.request.urlopen(request).read()
