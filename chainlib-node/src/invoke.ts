/** The short form of a call: a value in, a value out. */

import { failure } from "./call-error.js";
import { fetch } from "./fetch.js";
import { isStream } from "./plain-call.js";

export interface CallOptions {
  /** `POST` by default. */
  method?: string;
  headers?: RequestInit["headers"];
  signal?: AbortSignal | null;
}

/**
 * Calls a function, and returns its answer: a value for JSON, a string for text, otherwise a `Buffer`.
 * An answer that is not a 2xx throws a `CallError`.
 *
 * ```js
 * const { total } = await invoke("pricing", { sku: "tea" });
 * ```
 */
export async function invoke<T = unknown>(callee: string | URL, body?: unknown, options: CallOptions = {}): Promise<T> {
  const response = await fetch(callee, toInit(body, options));
  if (!response.ok) throw await failure(label(callee), response);
  return (await decode(response)) as T;
}

/** What `fetch` takes as a body is sent as it is. Any other value is sent as JSON. */
export function toInit(body: unknown, { method = "POST", headers, signal }: CallOptions): RequestInit {
  if (isStream(body)) return { method, headers, signal, body, duplex: "half" };
  if (body === undefined || isBody(body)) return { method, headers, signal, body };
  const json = JSON.stringify(body) as string | undefined;
  if (json === undefined)
    throw new TypeError(`a ${typeof body} can't be sent: pass text, bytes, a stream or a JSON value`);
  const typed = new Headers(headers);
  if (!typed.has("content-type")) typed.set("content-type", "application/json");
  return { method, headers: typed, signal, body: json };
}

/** A callee as errors name it. Its query, and whatever precedes `/function/`, may hold a secret. */
export function label(callee: string | URL): string {
  return String(callee)
    .replace(/[?#].*/s, "")
    .replace(/^[a-z]+:\/\/.*?\/(async-)?function\//is, "");
}

function isBody(body: unknown): body is NonNullable<RequestInit["body"]> {
  if (typeof body === "string" || ArrayBuffer.isView(body)) return true;
  return [ArrayBuffer, Blob, FormData, URLSearchParams].some((kind) => body instanceof kind);
}

async function decode(response: Response): Promise<unknown> {
  const type = response.headers.get("content-type") ?? "";
  const bytes = Buffer.from(await response.arrayBuffer());
  if (/^text\//i.test(type)) {
    const text = decoderFor(type).decode(bytes);
    return /^text\/html\s*(;|$)/i.test(type) ? objectOrText(text) : text;
  }
  if (bytes.length === 0) return undefined;
  return /^[^;]*[/+]json\s*(;|$)/i.test(type) ? JSON.parse(new TextDecoder().decode(bytes)) : bytes;
}

/** OpenFaaS's Node templates send the object that a handler returns as JSON, but call it `text/html`. */
function objectOrText(text: string): unknown {
  try {
    return /^[{[]/.test(text) ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

function decoderFor(type: string): InstanceType<typeof TextDecoder> {
  try {
    return new TextDecoder(/;\s*charset="?([\w-]+)/i.exec(type)?.[1]);
  } catch {
    // The call has run, so an unknown charset must not lose its answer.
    return new TextDecoder();
  }
}
