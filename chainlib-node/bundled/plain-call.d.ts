/** Recognises the arguments of `fetch` that need none of the standard's rarer steps. */
import type { Outgoing } from "./exchange.js";
/** The request that the built-in `fetch` would send, or nothing if only the built-in one can tell. */
export declare function plainCall(url: URL, init: RequestInit): Outgoing | undefined;
export declare function isStream(body: unknown): body is AsyncIterable<Uint8Array>;
