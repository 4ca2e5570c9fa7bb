/** Standard `Response` objects that also say which way the call went. */
import type { IncomingMessage } from "node:http";
import type { Route } from "./door.js";
export interface FunctionResponse extends Response {
    /** How the call left this process. */
    readonly route: Route;
    /** How the gateway reached the callee: `quic-0rtt`, `quic-warm`, `quic-handshake`, `tls` or `tcp`. */
    readonly transport: string | null;
    readonly clone: () => FunctionResponse;
}
/** Adds this package's members. With `url`, also those that the `Response` constructor can't set. */
export declare function describe(response: Response, route: Route, url?: string): FunctionResponse;
/** Whether the answer is final and its body needs no decoding. */
export declare function isPlain({ statusCode, headers }: IncomingMessage): boolean;
export declare function toResponse(answer: IncomingMessage, method: string, signal?: AbortSignal | null): Response;
