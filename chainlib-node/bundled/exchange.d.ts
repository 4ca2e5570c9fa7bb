/** One request to the gateway and its answer. Nothing here is ever sent twice. */
import http from "node:http";
import { type HeaderFields } from "./context.js";
import type { Target } from "./target.js";
export type Payload = string | Uint8Array | AsyncIterable<unknown> | Iterable<unknown> | null;
export interface Outgoing {
    readonly method: string;
    /** Context and framing are added to this object. */
    readonly headers: HeaderFields;
    readonly body: Payload;
    /** Milliseconds of silence to wait for the answer's head, and within its body. 0 is no limit. */
    readonly headersTimeout?: number | null;
    readonly bodyTimeout?: number | null;
}
export declare class Exchange {
    #private;
    /** Settles at the answer's head. Later failures destroy the answer, and show in its `errored`. */
    readonly answer: Promise<http.IncomingMessage>;
    constructor({ door, host, path }: Target, outgoing: Outgoing);
    /** Closes the connection, which cancels the call at the callee. */
    cancel(reason?: Error): void;
}
export declare function asError(thrown: unknown): Error;
