/**
 * Keeps other servers from steering a function to a private one.
 *
 * A client that follows a redirect makes a call like any other, which would go under the function's identity.
 * So it is the redirect itself that fails.
 */
import { type ClientRequest } from "node:http";
import type { Handler } from "./delivery.js";
/** The handler for a request to another server. undici fails a request with what its handler throws. */
export declare function guardHandler(handler: Handler, url: string): Handler;
/** The same for a request of `node:http`. */
export declare function guardRequest(request: ClientRequest, url: string): void;
