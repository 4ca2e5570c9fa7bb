/** The short form of a call: a value in, a value out. */
export interface CallOptions {
    /** `POST` by default. */
    method?: string;
    headers?: RequestInit["headers"];
    signal?: AbortSignal | null;
}
/**
 * Calls a function, and returns its answer: a value for JSON, a string for text, otherwise a `Buffer`.
 * An answer that is not a 2xx throws a `CallError`.
 *
 * ```js
 * const { total } = await invoke("pricing", { sku: "tea" });
 * ```
 */
export declare function invoke<T = unknown>(callee: string | URL, body?: unknown, options?: CallOptions): Promise<T>;
/** What `fetch` takes as a body is sent as it is. Any other value is sent as JSON. */
export declare function toInit(body: unknown, { method, headers, signal }: CallOptions): RequestInit;
/** A callee as errors name it. Its query, and whatever precedes `/function/`, may hold a secret. */
export declare function label(callee: string | URL): string;
