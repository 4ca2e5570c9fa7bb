/** Sends undici's calls to the gateway, and so those of the built-in `fetch`. */
import { type ParsedUrlQueryInput } from "node:querystring";
import { type Handler } from "./delivery.js";
import { type Target } from "./target.js";
/** What this package reads of undici's `DispatchOptions`. */
export interface DispatchOptions {
    origin?: string | URL;
    path: string;
    method: string;
    headers?: unknown;
    body?: unknown;
    query?: ParsedUrlQueryInput;
    upgrade?: unknown;
    headersTimeout?: number | null;
    bodyTimeout?: number | null;
}
export interface Dispatcher {
    dispatch(options: DispatchOptions, handler: Handler): boolean;
}
/**
 * Wraps an undici dispatcher. Calls to the gateway go the way that `fetch` takes, and `others` gets the rest.
 *
 * ```js
 * undici.setGlobalDispatcher(qfaas.dispatcher(new undici.Agent()));
 * ```
 */
export declare function dispatcher<T extends {
    dispatch(options: never, handler: never): boolean;
}>(others: T): T;
export declare function dispatchToOthers(others: Dispatcher, options: DispatchOptions, handler: Handler): boolean;
/** Makes the call if it is to the gateway, and returns its target. */
export declare function dispatchToGateway(options: DispatchOptions, handler: Handler): Target | undefined;
