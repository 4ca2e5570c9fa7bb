/** Many calls at once, but no more than a limit. */

import { invoke, type CallOptions } from "./invoke.js";

/** A callee, or the arguments of `invoke`. */
export type Call =
  string | URL | readonly [callee: string | URL, body?: unknown, options?: Omit<CallOptions, "signal">];

export interface FanOutOptions {
  /** How many calls may run at once. 8 by default. */
  limit?: number;
  /** Run every call whatever the others do, and return what `Promise.allSettled` would. */
  settle?: boolean;
  signal?: AbortSignal | null;
}

/**
 * Makes each call as `invoke` does, and returns the answers in the calls' order.
 * The first failure cancels the calls that are running, starts no more, and is thrown.
 *
 * ```js
 * const thumbnails = await fanOut(images.map((image) => ["resize", image]), { limit: 4 });
 * ```
 */
export function fanOut<T = unknown>(
  calls: Iterable<Call>,
  options: FanOutOptions & { settle: true },
): Promise<PromiseSettledResult<T>[]>;
export function fanOut<T = unknown>(calls: Iterable<Call>, options?: FanOutOptions & { settle?: false }): Promise<T[]>;
export async function fanOut(
  calls: Iterable<Call>,
  { limit = 8, settle, signal }: FanOutOptions = {},
): Promise<unknown[]> {
  if (typeof calls === "string") throw new TypeError('fanOut() takes a list of calls, such as [["resize", image]]');
  if (!(limit >= 1 && (Number.isInteger(limit) || limit === Infinity))) {
    throw new RangeError(`limit must be a whole number from 1, not ${limit}`);
  }
  signal?.throwIfAborted();
  const stop = new AbortController();
  const forward = () => stop.abort(signal?.reason);
  signal?.addEventListener("abort", forward);

  const results: unknown[] = [];
  let started = 0;
  let running = 0;
  let wake: (() => void) | undefined;
  const oneEnds = () => new Promise<void>((resolve) => (wake = resolve));

  async function run(call: Call, at: number): Promise<void> {
    running += 1;
    try {
      const [callee, body, options] = typeof call === "string" || call instanceof URL ? [call] : call;
      const value = await invoke(callee, body, { ...options, signal: stop.signal });
      results[at] = settle ? { status: "fulfilled", value } : value;
    } catch (reason) {
      if (settle) results[at] = { status: "rejected", reason };
      else stop.abort(reason);
    }
    running -= 1;
    wake?.();
  }

  try {
    // A generator is asked for a call only when there is room for it.
    for (const call of calls) {
      void run(call, started++);
      while (running >= limit) await oneEnds();
      if (stop.signal.aborted) break;
    }
  } catch (error) {
    stop.abort(error);
  }
  while (running > 0) await oneEnds();
  signal?.removeEventListener("abort", forward);
  stop.signal.throwIfAborted();
  return results;
}
