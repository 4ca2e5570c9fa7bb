/**
 * Keeps other servers from steering a function to a private one.
 *
 * A client that follows a redirect makes a call like any other, which would go under the function's identity.
 * So it is the redirect itself that fails.
 */

import { IncomingMessage, type ClientRequest } from "node:http";

import type { Handler } from "./delivery.js";
import { locate } from "./target.js";

/** The handler for a request to another server. undici fails a request with what its handler throws. */
export function guardHandler(handler: Handler, url: string): Handler {
  if (!process.env.QFAAS_SOCKET) return handler;
  const check = (status: number, locations: unknown) => {
    const error = refusal(url, status, locations);
    if (error) throw error;
  };
  const guarded: Handler = {
    onHeaders(status, headers, ...rest) {
      const isLocation = (_: Buffer, at: number) => at % 2 === 1 && /^location$/i.test(String(headers[at - 1]));
      check(status, status >= 300 ? headers.filter(isLocation) : []);
      return handler.onHeaders?.(status, headers, ...rest);
    },
    onResponseStart(controller, status, headers, ...rest) {
      check(status, headers.location);
      handler.onResponseStart?.(controller, status, headers, ...rest);
    },
  };
  // undici tells its two interfaces apart by their methods, and handlers have private fields.
  return new Proxy(handler, {
    get(target, key): unknown {
      const member: unknown = Reflect.get(target, key);
      if (typeof member !== "function") return member;
      return Object.hasOwn(guarded, key) ? Reflect.get(guarded, key) : member.bind(target);
    },
  });
}

/** The same for a request of `node:http`. */
export function guardRequest(request: ClientRequest, url: string): void {
  if (!process.env.QFAAS_SOCKET) return;
  const emit = request.emit.bind(request) as (name: string, ...values: unknown[]) => boolean;
  request.emit = (name: string, ...values: unknown[]) => {
    const [answer] = values;
    if (name !== "response" || !(answer instanceof IncomingMessage)) return emit(name, ...values);
    const error = refusal(url, answer.statusCode ?? 0, answer.headers.location);
    if (error === undefined) return emit(name, answer);
    answer.destroy();
    return emit("error", error);
  };
}

function refusal(from: string, status: number, given: unknown): Error | undefined {
  if (status < 300 || status > 399 || given === undefined) return undefined;
  // Clients differ in how they read a header that is repeated, or is not ASCII.
  const values = [given].flat().map((one) => (one instanceof Buffer ? one.toString("latin1") : (one as string)));
  const readings = [...values, values.join(", ")].flatMap((text) => [text, Buffer.from(text, "latin1").toString()]);
  for (const location of readings) {
    const url = URL.canParse(location, from) ? new URL(location, from) : undefined;
    if (url === undefined || locate(url, url.pathname + url.search)?.door.route !== "handler") continue;
    const message =
      `another server redirected to ${url.origin}${url.pathname}, which would be called under this ` +
      "function's identity: make that call yourself if you trust it";
    return Object.assign(new Error(message), { code: "QFAAS_REDIRECT" });
  }
  return undefined;
}
