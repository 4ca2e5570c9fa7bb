/** Pipelines: each function's answer is the next one's request. */

import { failure } from "./call-error.js";
import { fetch } from "./fetch.js";
import { label, toInit, type CallOptions } from "./invoke.js";
import type { FunctionResponse } from "./response.js";
import { locate, qfaasGateway, toUrl, type Target } from "./target.js";

type Steps = readonly (string | URL)[];

const FOR_EVERY_STEP = ["x-call-id", "x-timeout", "traceparent", "tracestate", "baggage"];
const FOR_LAST_STEP = [...FOR_EVERY_STEP, "accept", "accept-encoding"];

/**
 * Sends `body` to the first function and each answer to the next, and returns the last answer as it streams.
 * A step that does not answer with a 2xx stops the chain, and throws a `CallError` that names it.
 *
 * ```js
 * const response = await chain(["extract", "tokenize", "rank?top=5"], page);
 * ```
 */
export async function chain(steps: Steps, body?: unknown, options: CallOptions = {}): Promise<FunctionResponse> {
  if (!Array.isArray(steps) || steps.length === 0)
    throw new TypeError("chain() takes an array of one or more functions");
  const targets = steps.map(toTarget);
  const init: RequestInit = { ...toInit(body, options), redirect: "manual" };
  const door = qfaasGateway();
  if (door === undefined || targets.some((target) => target.door !== door)) return stepByStep(steps, init);

  const route = targets.map(({ rest }) => encodeURIComponent(rest.slice("/function/".length))).join(",");
  const response = await fetch(`/chain/${route}`, init);
  if (response.ok) return response;
  const step = Number(response.headers.get("x-qfaas-failed-step"));
  const failed = (steps as Steps)[step - 1];
  throw await (failed === undefined ? failure("the chain", response) : failure(label(failed), response, step));
}

function toTarget(step: string | URL): Target {
  const url = toUrl(String(step));
  const target = locate(url, url.pathname + url.search);
  if (!target?.rest.startsWith("/function/")) {
    throw new TypeError(`${label(step)} can't be a step of a chain: it is not a function at the gateway`);
  }
  return target;
}

/** Stock OpenFaaS has no `/chain/`, so there this process does what a qfaas gateway would. */
async function stepByStep(steps: Steps, first: RequestInit): Promise<FunctionResponse> {
  const given = new Headers(first.headers);
  const whole = new Headers(given);
  if (steps.length > 1) for (const name of ["range", "accept-encoding"]) whole.delete(name);

  async function run(at: number, init: RequestInit): Promise<FunctionResponse> {
    const step = steps[at] ?? "";
    const response = await fetch(step, init);
    if (!response.ok) throw await failure(label(step), response, at + 1);
    if (at === steps.length - 1) return response;
    const kept = at === steps.length - 2 ? FOR_LAST_STEP : FOR_EVERY_STEP;
    const headers = new Headers([...given].filter(([name]) => kept.includes(name)));
    const type = response.headers.get("content-type");
    if (type !== null) headers.set("content-type", type);
    return run(at + 1, { ...init, method: "POST", headers, body: response.body, duplex: "half" });
  }
  return run(0, { ...first, headers: whole });
}
