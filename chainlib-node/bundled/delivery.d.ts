/** Hands an answer to an undici handler, in whichever of its two interfaces the handler has. */
import type { HeaderFields } from "./context.js";
import { type Exchange } from "./exchange.js";
export interface Handler {
    onConnect?(abort: (reason?: unknown) => void): void;
    onHeaders?(status: number, headers: Buffer[], resume: () => void, statusText: string): boolean | undefined;
    onData?(piece: Buffer): boolean | undefined;
    onComplete?(trailers: Buffer[]): void;
    onError?(error: unknown): void;
    onRequestStart?(controller: Delivery, context: object): void;
    onResponseStart?(controller: Delivery, status: number, headers: HeaderFields, statusText: string): void;
    onResponseData?(controller: Delivery, piece: Buffer): void;
    onResponseEnd?(controller: Delivery, trailers: HeaderFields): void;
    onResponseError?(controller: Delivery, error: unknown): void;
}
/** Its public members, but for `start`, are those of undici's `DispatchController`. */
export declare class Delivery {
    #private;
    aborted: boolean;
    paused: boolean;
    reason: unknown;
    rawHeaders: Buffer[];
    rawTrailers: Buffer[];
    constructor(handler: Handler);
    /** Calls `send`, unless the handler has already given up. */
    start(send: () => Exchange): void;
    pause(): void;
    resume(): void;
    abort(reason?: unknown): void;
}
