"use strict";
/** What a call hands on to the calls that it makes: its id, trace, deadline and callers. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.withContext = withContext;
exports.attempt = attempt;
exports.addContext = addContext;
const node_async_hooks_1 = require("node:async_hooks");
const node_diagnostics_channel_1 = require("node:diagnostics_channel");
const node_http_1 = require("node:http");
const node_perf_hooks_1 = require("node:perf_hooks");
const span_js_1 = require("./span.js");
const DEADLINE = "x-qfaas-deadline";
const ATTEMPT = "x-qfaas-attempt";
const COPIED = ["x-call-id", "baggage", "x-qfaas-chain"];
const NAMES = [...COPIED, DEADLINE, ATTEMPT, "traceparent", "tracestate"];
// A function may install its own copy of this package beside the runtime's. All copies share one store.
const SHARED = Symbol.for("qfaas.context.1");
const storage = (globalThis[SHARED] ??= followServers());
const processContext = fromCgiVariables();
/**
 * Runs `work` as part of the call that brought these headers, and returns its result.
 *
 * Servers built on `node:http` don't need it. With `{}`, the work belongs to no call.
 */
function withContext(headers, work) {
    if (storage.getStore()?.headers === headers)
        return work();
    const fields = isHeaders(headers) ? pick((name) => headers.get(name) ?? undefined) : headers;
    return runWithin(storage, { headers: fields, since: node_perf_hooks_1.performance.now() }, work);
}
function runWithin(store, context, work) {
    return store.run(context, (span_js_1.underCaller), context.headers, work);
}
/** Which run of a queued call this is, from 1. `undefined` if the call being served was not queued. */
function attempt() {
    const number = (storage.getStore() ?? processContext)?.headers[ATTEMPT];
    return typeof number === "string" && /^\d{1,15}$/.test(number) ? Number(number) : undefined;
}
/** Adds the current call's context to an outgoing call's headers. What the author set stays. */
function addContext(outgoing) {
    const context = storage.getStore() ?? processContext;
    if (outgoing.traceparent === undefined) {
        // The two describe one span, so they come from one place.
        const trace = (0, span_js_1.activeSpan)() ?? context?.headers;
        if (trace?.traceparent !== undefined) {
            outgoing.traceparent = trace.traceparent;
            if (trace.tracestate)
                outgoing.tracestate ??= trace.tracestate;
        }
    }
    if (context === undefined)
        return;
    for (const name of COPIED) {
        const value = context.headers[name];
        if (value !== undefined)
            outgoing[name] ??= value;
    }
    // Nobody waits for work that goes on after the answer, so it has no deadline.
    const allowed = context.response?.writableEnded ? undefined : context.headers[DEADLINE];
    if (typeof allowed === "string" && /^\d{1,15}$/.test(allowed)) {
        const remaining = Number(allowed) - (node_perf_hooks_1.performance.now() - context.since);
        outgoing[DEADLINE] ??= String(Math.max(0, Math.floor(remaining)));
    }
}
/** Makes a store in which each request to any `node:http` server of this process has its own context. */
function followServers() {
    const store = new node_async_hooks_1.AsyncLocalStorage();
    const followed = new WeakSet();
    // This is published just before the server emits the request.
    (0, node_diagnostics_channel_1.subscribe)("http.server.request.start", (message) => {
        const { server } = message;
        if (followed.has(server))
            return;
        followed.add(server);
        const emit = server.emit.bind(server);
        server.emit = (name, ...values) => {
            const [request, second] = values;
            if (!(request instanceof node_http_1.IncomingMessage))
                return emit(name, ...values);
            const response = second instanceof node_http_1.ServerResponse ? second : undefined;
            const context = { headers: request.headers, since: node_perf_hooks_1.performance.now(), response };
            // Their events come from the connection, which belongs to no one request.
            emitWithin(store, context, request);
            if (response)
                emitWithin(store, context, response);
            return runWithin(store, context, () => emit(name, ...values));
        };
    });
    return store;
}
function emitWithin(store, context, events) {
    const emit = events.emit.bind(events);
    events.emit = (name, ...values) => runWithin(store, context, () => emit(name, ...values));
}
/** In the forking modes a process serves one call, which began when the process did. */
function fromCgiVariables() {
    if (process.env.Http_Method === undefined)
        return undefined;
    const variable = (name) => `Http-${name}`.replace(/-(.)/g, (_, first) => `_${first.toUpperCase()}`);
    // Node decodes variables as UTF-8, and writes headers as Latin-1.
    const asSent = (value) => value && Buffer.from(value).toString("latin1");
    return { headers: pick((name) => asSent(process.env[variable(name)])), since: 0 };
}
function pick(read) {
    return Object.fromEntries(NAMES.map((name) => [name, read(name)]));
}
function isHeaders(headers) {
    return typeof headers.get === "function";
}
