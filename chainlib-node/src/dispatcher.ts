/** Sends undici's calls to the gateway, and so those of the built-in `fetch`. */

import { stringify, type ParsedUrlQueryInput } from "node:querystring";

import type { HeaderFields } from "./context.js";
import { Delivery, type Handler } from "./delivery.js";
import { asError, Exchange, type Payload } from "./exchange.js";
import { guardHandler } from "./redirects.js";
import { locate, type Target } from "./target.js";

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
export function dispatcher<T extends { dispatch(options: never, handler: never): boolean }>(others: T): T {
  if (typeof (others as Partial<T> | undefined)?.dispatch !== "function") {
    throw new TypeError("dispatcher() takes the undici dispatcher for other hosts, such as `new undici.Agent()`");
  }
  const ours: Dispatcher["dispatch"] = (options, handler) =>
    dispatchToGateway(options, handler) !== undefined || dispatchToOthers(others, options, handler);
  // `request`, `stream`, `compose` and the rest stay those of the author's own undici, and call this `dispatch`.
  return new Proxy(others, { get: (target, key) => (key === "dispatch" ? ours : Reflect.get(target, key)) });
}

export function dispatchToOthers(others: Dispatcher, options: DispatchOptions, handler: Handler): boolean {
  // A `Client` or a `Pool` knows its origin, so a request need not name it.
  const origin = options.origin === undefined ? "http://unnamed.invalid" : new URL(options.origin).origin;
  return others.dispatch(options, guardHandler(handler, origin + options.path));
}

/** Makes the call if it is to the gateway, and returns its target. */
export function dispatchToGateway(options: DispatchOptions, handler: Handler): Target | undefined {
  if (options.origin === undefined) return undefined;
  const query = options.query ? stringify(options.query) : "";
  const target = locate(new URL(options.origin), query ? `${options.path}?${query}` : options.path);
  const tunnel = Boolean(options.upgrade) || options.method === "CONNECT";
  if (target === undefined || (tunnel && target.door.ordinary)) return undefined;

  new Delivery(handler).start(() => {
    if (tunnel) throw new Error(`a call through the ${target.door.route} can't be upgraded: send a plain request`);
    const { method, headersTimeout, bodyTimeout } = options;
    try {
      const headers = toFields(options.headers);
      return new Exchange(target, {
        method,
        headers,
        body: toPayload(options.body, headers),
        headersTimeout,
        bodyTimeout,
      });
    } catch (error) {
      const refusal: NodeJS.ErrnoException = asError(error);
      if (!refusal.code?.startsWith("UND_")) refusal.code = "UND_ERR_INVALID_ARG";
      throw refusal;
    }
  });
  return target;
}

/** undici takes an object, an iterable of pairs, or a flat array of names and values. */
function toFields(headers: unknown): HeaderFields {
  const fields = Object.create(null) as HeaderFields;
  const flat = Array.isArray(headers) && !Array.isArray(headers[0]);
  const given = (headers ?? {}) as Iterable<unknown[]> | Record<string, unknown>;
  const pairs = Symbol.iterator in given ? given : Object.entries(given);
  const list = flat ? (headers as unknown[]) : [...pairs].flat();
  for (let at = 0; at < list.length; at += 2) {
    const name = String(list[at]).toLowerCase();
    if (list[at + 1] === undefined) continue;
    if (/^(transfer-encoding|keep-alive|upgrade|expect)$/.test(name)) throw new Error(`invalid ${name} header`);
    const values = [fields[name] ?? [], list[at + 1] ?? ""].flat().map(String);
    fields[name] = values.length === 1 ? values[0] : values;
  }
  return fields;
}

function toPayload(body: unknown, headers: HeaderFields): Payload {
  if (body === undefined || body === null || typeof body === "string") return body ?? null;
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer, body.byteOffset, body.byteLength);
  if (body instanceof ArrayBuffer) return new Uint8Array(body);
  if (body instanceof Blob) {
    if (body.type) headers["content-type"] ??= body.type;
    headers["content-length"] ??= String(body.size);
    return body.stream();
  }
  if ((body as { [Symbol.toStringTag]?: string })[Symbol.toStringTag] === "FormData") {
    // Node's own Response encodes only Node's own FormData.
    const form = new FormData();
    for (const [name, value] of body as FormData) form.append(name, value);
    const encoded = new Response(form);
    headers["content-type"] ??= encoded.headers.get("content-type") ?? undefined;
    return encoded.body;
  }
  if (typeof body === "object" && (Symbol.asyncIterator in body || Symbol.iterator in body)) return body as Payload;
  throw new Error("body must be a string, bytes, a Blob, a FormData, a stream or an iterable");
}
