"""Joins the function's own OpenTelemetry spans to the call's trace, in W3C's format, which the gateway reads.

Loaded only in a program that has imported OpenTelemetry.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from opentelemetry import baggage, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context as State
from opentelemetry.context import attach, detach, get_current
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

if TYPE_CHECKING:
    from ._context import Context

__all__ = ["State", "attach", "detach", "get_current", "has_span", "state_of", "update"]

_SPAN = TraceContextTextMapPropagator()
_BAGGAGE = W3CBaggagePropagator()


def has_span() -> bool:
    return trace.get_current_span().get_span_context().is_valid


def state_of(context: Context) -> State:
    """Under this, a new span is a child of the incoming call."""
    # A server's own instrumentation has gone first, and its span is the better parent.
    if trace.get_current_span().is_recording():
        return get_current()
    headers = {key: value for key, (_, value) in context.read()[0].items()}
    return _BAGGAGE.extract(headers, _SPAN.extract(headers, State()))


def update(fields: dict[str, tuple[str, str]]) -> None:
    """Puts the current span, and any baggage that the function has changed, into an outgoing call."""
    own: dict[str, str] = {}
    if has_span():
        fields.pop("tracestate", None)
        _SPAN.inject(own)
    if members := baggage.get_all():
        received = _BAGGAGE.extract({"baggage": fields.get("baggage", ("", ""))[1]}, State())
        if members != baggage.get_all(received):
            _BAGGAGE.inject(own)
    fields.update((name, (name, value)) for name, value in own.items())
