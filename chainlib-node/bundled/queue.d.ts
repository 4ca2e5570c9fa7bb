/** Calls that the gateway stores and runs later. */
import { type CallOptions } from "./invoke.js";
export interface EnqueueOptions extends Omit<CallOptions, "method"> {
    /** Where the last answer is posted: a URL, or a public function. */
    callback?: string | URL;
}
/** What has become of a queued call. Times are in RFC 3339. */
export interface CallStatus {
    readonly id: string;
    /** Its `X-Call-Id`, which other calls may have too. */
    readonly callId: string;
    readonly function: string;
    readonly state: "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled";
    /** Whether it will run no more. Its callback may still be on the way. */
    readonly finished: boolean;
    readonly attempts: number;
    readonly acceptedAt: string;
    readonly nextAttemptAt?: string;
    readonly finishedAt?: string;
    readonly lastStatus?: number;
    /** `X-Qfaas-Error`, if it was the platform that failed the last attempt. */
    readonly lastError?: string;
    readonly callback?: "pending" | "delivered" | "failed";
}
/**
 * Has the gateway store a call and run it later, at least once. Returns its id once it is stored.
 *
 * ```js
 * const id = await enqueue("render", { page: 7 }, { callback: "https://example.com/done" });
 * ```
 */
export declare function enqueue(callee: string | URL, body?: unknown, options?: EnqueueOptions): Promise<string>;
/** Asks after a queued call. An id that the gateway does not know throws a `CallError`. */
export declare function status(id: string, options?: Omit<CallOptions, "method">): Promise<CallStatus>;
/** Stops a queued call, even while it runs. Returns `false` if it had succeeded or died already. */
export declare function cancel(id: string, options?: Omit<CallOptions, "method">): Promise<boolean>;
