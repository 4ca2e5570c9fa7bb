/** Joins the function's own OpenTelemetry spans to the call's trace, without depending on `@opentelemetry/api`. */
/** The W3C headers that make a call a child of the active span, if there is one. */
export declare function activeSpan(): {
    traceparent: string;
    tracestate: string | undefined;
} | undefined;
/** Runs `work` so that the spans which it starts are children of the call that brought these headers. */
export declare function underCaller<T>(headers: {
    traceparent?: unknown;
    tracestate?: unknown;
}, work: () => T): T;
