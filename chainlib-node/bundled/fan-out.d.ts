/** Many calls at once, but no more than a limit. */
import { type CallOptions } from "./invoke.js";
/** A callee, or the arguments of `invoke`. */
export type Call = string | URL | readonly [callee: string | URL, body?: unknown, options?: Omit<CallOptions, "signal">];
export interface FanOutOptions {
    /** How many calls may run at once. 8 by default. */
    limit?: number;
    /** Run every call whatever the others do, and return what `Promise.allSettled` would. */
    settle?: boolean;
    signal?: AbortSignal | null;
}
/**
 * Makes each call as `invoke` does, and returns the answers in the calls' order.
 * The first failure cancels the calls that are running, starts no more, and is thrown.
 *
 * ```js
 * const thumbnails = await fanOut(images.map((image) => ["resize", image]), { limit: 4 });
 * ```
 */
export declare function fanOut<T = unknown>(calls: Iterable<Call>, options: FanOutOptions & {
    settle: true;
}): Promise<PromiseSettledResult<T>[]>;
export declare function fanOut<T = unknown>(calls: Iterable<Call>, options?: FanOutOptions & {
    settle?: false;
}): Promise<T[]>;
