/** Joins the function's own OpenTelemetry spans to the call's trace, without depending on `@opentelemetry/api`. */

interface SpanContext {
  traceId: string;
  spanId: string;
  traceFlags: number;
  traceState?: { serialize(): string };
  isRemote?: boolean;
}

interface Span {
  spanContext(): SpanContext;
  isRecording(): boolean;
}

interface Scope {
  getValue(key: symbol): Span | undefined;
  setValue(key: symbol, span: Span | undefined): Scope;
}

interface Api {
  context?: { active(): Scope; with<T>(scope: Scope, work: () => T): T };
}

// Every 1.x copy of the API meets the others under these two symbols.
const API = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");
const TRACEPARENT = /^(?!ff)[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(?:$|-)/;

const manager = () => (globalThis as { [API]?: Api })[API]?.context;

/** The W3C headers that make a call a child of the active span, if there is one. */
export function activeSpan(): { traceparent: string; tracestate: string | undefined } | undefined {
  const span = manager()?.active().getValue(SPAN)?.spanContext();
  // With no tracer set up, spans have ids of all zeros.
  if (span === undefined || /^0*$/.test(span.traceId) || /^0*$/.test(span.spanId)) return undefined;
  const flags = (span.traceFlags & 0xff).toString(16).padStart(2, "0");
  return { traceparent: `00-${span.traceId}-${span.spanId}-${flags}`, tracestate: span.traceState?.serialize() };
}

/** Runs `work` so that the spans which it starts are children of the call that brought these headers. */
export function underCaller<T>(headers: { traceparent?: unknown; tracestate?: unknown }, work: () => T): T {
  const scopes = manager();
  if (scopes === undefined) return work();
  const scope = scopes.active();
  const active = scope.getValue(SPAN);
  const [, traceId, spanId, flags] = TRACEPARENT.exec(textOf(headers.traceparent)) ?? [];
  if (traceId === undefined || spanId === undefined || flags === undefined) {
    // Another call's parent must not adopt work that belongs to no trace.
    return active?.spanContext().isRemote ? scopes.with(scope.setValue(SPAN, undefined), work) : work();
  }
  // A server's own instrumentation has gone first, and its span is the better parent.
  if (active?.isRecording() && active.spanContext().traceId === traceId) return work();
  const traceState = toTraceState(textOf(headers.tracestate).split(","));
  const parent = remoteSpan({ traceId, spanId, traceFlags: parseInt(flags, 16), traceState, isRemote: true });
  return scopes.with(scope.setValue(SPAN, parent), work);
}

function textOf(header: unknown): string {
  return typeof header === "string" ? header : "";
}

/** The API's `Span`, for one that another process records. */
function remoteSpan(context: SpanContext): Span {
  const span = { spanContext: () => context, isRecording: () => false };
  const same = (): Span => span;
  const setters = { setAttribute: same, setAttributes: same, setStatus: same, updateName: same };
  const recorders = { addEvent: same, addLink: same, addLinks: same, recordException: same, end: same };
  return Object.assign(span, setters, recorders);
}

/** The API's `TraceState`, which samplers read and change. */
function toTraceState(list: string[]): { serialize(): string } {
  const members = list.map((member) => member.trim()).filter(Boolean);
  const without = (key: string) => members.filter((member) => !member.startsWith(`${key}=`));
  const state = {
    get: (key: string) => members.find((member) => member.startsWith(`${key}=`))?.slice(key.length + 1),
    set: (key: string, value: string) => toTraceState([`${key}=${value}`, ...without(key)]),
    unset: (key: string) => toTraceState(without(key)),
    serialize: () => members.join(","),
  };
  return state;
}
