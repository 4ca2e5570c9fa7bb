/** What a call hands on to the calls that it makes: its id, trace, deadline and callers. */

import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import type { EventEmitter } from "node:events";
import { IncomingMessage, ServerResponse } from "node:http";
import { performance } from "node:perf_hooks";

import { activeSpan, underCaller } from "./span.js";

/** Headers by lower-case name, as in `request.headers` of `node:http`. */
export type HeaderFields = Record<string, string | string[] | undefined>;

interface Context {
  readonly headers: Readonly<HeaderFields>;
  /** When the call arrived, by `performance.now()`. */
  readonly since: number;
  readonly response?: ServerResponse;
}

const DEADLINE = "x-qfaas-deadline";
const ATTEMPT = "x-qfaas-attempt";
const COPIED = ["x-call-id", "baggage", "x-qfaas-chain"];
const NAMES = [...COPIED, DEADLINE, ATTEMPT, "traceparent", "tracestate"];

// A function may install its own copy of this package beside the runtime's. All copies share one store.
const SHARED = Symbol.for("qfaas.context.1");
const storage = ((globalThis as { [SHARED]?: AsyncLocalStorage<Context> })[SHARED] ??= followServers());
const processContext = fromCgiVariables();

/**
 * Runs `work` as part of the call that brought these headers, and returns its result.
 *
 * Servers built on `node:http` don't need it. With `{}`, the work belongs to no call.
 */
export function withContext<T>(headers: Readonly<HeaderFields> | Headers, work: () => T): T {
  if (storage.getStore()?.headers === headers) return work();
  const fields = isHeaders(headers) ? pick((name) => headers.get(name) ?? undefined) : headers;
  return runWithin(storage, { headers: fields, since: performance.now() }, work);
}

function runWithin<T>(store: AsyncLocalStorage<Context>, context: Context, work: () => T): T {
  return store.run(context, underCaller<T>, context.headers, work);
}

/** Which run of a queued call this is, from 1. `undefined` if the call being served was not queued. */
export function attempt(): number | undefined {
  const number = (storage.getStore() ?? processContext)?.headers[ATTEMPT];
  return typeof number === "string" && /^\d{1,15}$/.test(number) ? Number(number) : undefined;
}

/** Adds the current call's context to an outgoing call's headers. What the author set stays. */
export function addContext(outgoing: HeaderFields): void {
  const context = storage.getStore() ?? processContext;
  if (outgoing.traceparent === undefined) {
    // The two describe one span, so they come from one place.
    const trace = activeSpan() ?? context?.headers;
    if (trace?.traceparent !== undefined) {
      outgoing.traceparent = trace.traceparent;
      if (trace.tracestate) outgoing.tracestate ??= trace.tracestate;
    }
  }
  if (context === undefined) return;
  for (const name of COPIED) {
    const value = context.headers[name];
    if (value !== undefined) outgoing[name] ??= value;
  }
  // Nobody waits for work that goes on after the answer, so it has no deadline.
  const allowed = context.response?.writableEnded ? undefined : context.headers[DEADLINE];
  if (typeof allowed === "string" && /^\d{1,15}$/.test(allowed)) {
    const remaining = Number(allowed) - (performance.now() - context.since);
    outgoing[DEADLINE] ??= String(Math.max(0, Math.floor(remaining)));
  }
}

/** Makes a store in which each request to any `node:http` server of this process has its own context. */
function followServers(): AsyncLocalStorage<Context> {
  const store = new AsyncLocalStorage<Context>();
  const followed = new WeakSet<EventEmitter>();
  // This is published just before the server emits the request.
  subscribe("http.server.request.start", (message) => {
    const { server } = message as { server: EventEmitter };
    if (followed.has(server)) return;
    followed.add(server);
    const emit = server.emit.bind(server);
    server.emit = (name: string, ...values: unknown[]) => {
      const [request, second] = values;
      if (!(request instanceof IncomingMessage)) return emit(name, ...values);
      const response = second instanceof ServerResponse ? (second as ServerResponse) : undefined;
      const context = { headers: request.headers, since: performance.now(), response };
      // Their events come from the connection, which belongs to no one request.
      emitWithin(store, context, request);
      if (response) emitWithin(store, context, response);
      return runWithin(store, context, () => emit(name, ...values));
    };
  });
  return store;
}

function emitWithin(store: AsyncLocalStorage<Context>, context: Context, events: EventEmitter): void {
  const emit = events.emit.bind(events);
  events.emit = (name: string, ...values: unknown[]) => runWithin(store, context, () => emit(name, ...values));
}

/** In the forking modes a process serves one call, which began when the process did. */
function fromCgiVariables(): Context | undefined {
  if (process.env.Http_Method === undefined) return undefined;
  const variable = (name: string) => `Http-${name}`.replace(/-(.)/g, (_, first: string) => `_${first.toUpperCase()}`);
  // Node decodes variables as UTF-8, and writes headers as Latin-1.
  const asSent = (value?: string) => value && Buffer.from(value).toString("latin1");
  return { headers: pick((name) => asSent(process.env[variable(name)])), since: 0 };
}

function pick(read: (name: string) => string | undefined): HeaderFields {
  return Object.fromEntries(NAMES.map((name) => [name, read(name)]));
}

function isHeaders(headers: Readonly<HeaderFields> | Headers): headers is Headers {
  return typeof headers.get === "function";
}
