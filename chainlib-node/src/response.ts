/** Standard `Response` objects that also say which way the call went. */

import type { IncomingMessage } from "node:http";

import { toStream } from "./body.js";
import type { Route } from "./door.js";

export interface FunctionResponse extends Response {
  /** How the call left this process. */
  readonly route: Route;
  /** How the gateway reached the callee: `quic-0rtt`, `quic-warm`, `quic-handshake`, `tls` or `tcp`. */
  readonly transport: string | null;
  readonly clone: () => FunctionResponse;
}

const NO_BODY = new Set([204, 205, 304]);

/** Adds this package's members. With `url`, also those that the `Response` constructor can't set. */
export function describe(response: Response, route: Route, url?: string): FunctionResponse {
  const clone = () => describe(Response.prototype.clone.call(response), route, url);
  Object.defineProperties(response, {
    route: { value: route },
    transport: { value: response.headers.get("x-qfaas-transport") },
    clone: { value: clone, writable: true, configurable: true },
  });
  if (url !== undefined) Object.defineProperties(response, { url: { value: url }, type: { value: "basic" } });
  return response as FunctionResponse;
}

/** Whether the answer is final and its body needs no decoding. */
export function isPlain({ statusCode = 0, headers }: IncomingMessage): boolean {
  const redirect = statusCode >= 300 && statusCode < 400 && statusCode !== 304;
  return statusCode >= 200 && statusCode < 600 && !redirect && headers["content-encoding"] === undefined;
}

export function toResponse(answer: IncomingMessage, method: string, signal?: AbortSignal | null): Response {
  const { statusCode: status = 0, statusMessage: statusText, rawHeaders } = answer;
  let body: ReadableStream | null = null;
  if (method === "HEAD" || NO_BODY.has(status)) answer.resume();
  else body = toStream(answer, signal);

  const response = new Response(body, { status, statusText });
  const { headers } = response;
  for (let at = 0; at < rawHeaders.length; at += 2) headers.append(rawHeaders[at] ?? "", rawHeaders[at + 1] ?? "");
  return response;
}
