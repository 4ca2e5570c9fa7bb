/** Pipelines: each function's answer is the next one's request. */
import { type CallOptions } from "./invoke.js";
import type { FunctionResponse } from "./response.js";
type Steps = readonly (string | URL)[];
/**
 * Sends `body` to the first function and each answer to the next, and returns the last answer as it streams.
 * A step that does not answer with a 2xx stops the chain, and throws a `CallError` that names it.
 *
 * ```js
 * const response = await chain(["extract", "tokenize", "rank?top=5"], page);
 * ```
 */
export declare function chain(steps: Steps, body?: unknown, options?: CallOptions): Promise<FunctionResponse>;
export {};
