/** Calls that the gateway stores and runs later. */

import { failure } from "./call-error.js";
import { fetch } from "./fetch.js";
import { label, toInit, type CallOptions } from "./invoke.js";
import { locate, toUrl } from "./target.js";

export interface EnqueueOptions extends Omit<CallOptions, "method"> {
  /** Where the last answer is posted: a URL, or a public function. */
  callback?: string | URL;
}

/** What has become of a queued call. Times are in RFC 3339. */
export interface CallStatus {
  readonly id: string;
  /** Its `X-Call-Id`, which other calls may have too. */
  readonly callId: string;
  readonly function: string;
  readonly state: "queued" | "running" | "retrying" | "succeeded" | "dead" | "cancelled";
  /** Whether it will run no more. Its callback may still be on the way. */
  readonly finished: boolean;
  readonly attempts: number;
  readonly acceptedAt: string;
  readonly nextAttemptAt?: string;
  readonly finishedAt?: string;
  readonly lastStatus?: number;
  /** `X-Qfaas-Error`, if it was the platform that failed the last attempt. */
  readonly lastError?: string;
  readonly callback?: "pending" | "delivered" | "failed";
}

/** What the gateway calls itself, and what OpenFaaS's queue worker calls it. */
const GATEWAY_FOR_CALLBACKS = "http://gateway:8080";
const FUNCTION_PATH = /^\/(async-)?function\//;
const ID = /^[\w-]{1,128}$/;
const FINAL_STATES = ["succeeded", "dead", "cancelled"];

/**
 * Has the gateway store a call and run it later, at least once. Returns its id once it is stored.
 *
 * ```js
 * const id = await enqueue("render", { page: 7 }, { callback: "https://example.com/done" });
 * ```
 */
export async function enqueue(callee: string | URL, body?: unknown, options: EnqueueOptions = {}): Promise<string> {
  const url = toUrl(String(callee));
  const path = pathAtGateway(url) ?? "";
  if (!FUNCTION_PATH.test(path)) {
    throw new TypeError(`${label(callee)} can't be queued: it is not a function at the gateway`);
  }
  const base = url.origin + (url.pathname + url.search).slice(0, -path.length);
  const headers = new Headers(options.headers);
  if (options.callback !== undefined) headers.set("x-callback-url", callbackUrl(options.callback));
  const init = toInit(body, { headers, signal: options.signal });
  const response = await fetch(base + path.replace(FUNCTION_PATH, "/async-function/"), { ...init, redirect: "manual" });
  // Stock OpenFaaS has only the second.
  const id = response.headers.get("x-qfaas-async-id") ?? response.headers.get("x-call-id");
  if (response.status !== 202 || id === null) throw await failure(label(callee), response);
  await response.arrayBuffer();
  return id;
}

/** Asks after a queued call. An id that the gateway does not know throws a `CallError`. */
export async function status(id: string, options: Omit<CallOptions, "method"> = {}): Promise<CallStatus> {
  const response = await ask("GET", id, options);
  if (response.status !== 200) throw await failure("status()", response);
  const fields = (await response.json()) as Omit<CallStatus, "finished">;
  return { ...fields, finished: FINAL_STATES.includes(fields.state) };
}

/** Stops a queued call, even while it runs. Returns `false` if it had succeeded or died already. */
export async function cancel(id: string, options: Omit<CallOptions, "method"> = {}): Promise<boolean> {
  const response = await ask("DELETE", id, options);
  const isLate = response.headers.get("x-qfaas-error") === "call-finished";
  if (response.status !== 202 && !isLate) throw await failure("cancel()", response);
  await response.arrayBuffer();
  return !isLate;
}

function ask(method: string, id: unknown, { headers, signal }: CallOptions): Promise<Response> {
  if (typeof id !== "string" || !ID.test(id)) {
    throw new TypeError(`${JSON.stringify(id)} is not the id of a queued call: pass what enqueue() returned`);
  }
  return fetch(`/async-function/${id}`, { method, headers, signal, redirect: "manual" });
}

/** This process's way to the gateway means nothing to the gateway, and in a worker may hold a secret. */
function callbackUrl(callback: string | URL): string {
  const url = toUrl(String(callback));
  const path = pathAtGateway(url);
  return path === undefined ? url.href : GATEWAY_FOR_CALLBACKS + path;
}

function pathAtGateway(url: URL): string | undefined {
  return locate(url, url.pathname + url.search)?.rest;
}
