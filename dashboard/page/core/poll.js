// Reads what the views on the screen need, again and again, and nothing while the tab is hidden.

import { kept, redraw } from "./screen.js";
import { asError } from "./session.js";

const INTERVAL_MS = 2000;
const LONGEST_INTERVAL_MS = 15_000;
const TIMEOUT_MS = 30_000;

const wakeUp = new EventTarget();
export const polling = { paused: false, failing: /** @type {Set<Polled<unknown>>} */ (new Set()) };
let changes = 0;

/** Reads everything again at once, as after a change. */
export function refresh() {
  changes += 1;
  wakeUp.dispatchEvent(new Event("wake"));
}

document.addEventListener("visibilitychange", () => document.hidden || polling.paused || refresh());

/**
 * @template T
 * @param {string} key
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {{ once?: boolean }} [options] With `once`, it is read only until that succeeds.
 * @returns {Polled<T>}
 */
export function polled(key, load, { once = false } = {}) {
  return kept(key, (signal) => {
    /** @type {Polled<T>} */
    const state = {};
    keepReading(state, load, once, signal);
    return state;
  });
}

/**
 * @template T
 * @param {Polled<T>} state
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {boolean} once
 * @param {AbortSignal} signal
 */
async function keepReading(state, load, once, signal) {
  while (!signal.aborted) {
    const [start, seen] = [performance.now(), changes];
    try {
      state.value = await load(AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]));
      state.error = undefined;
      polling.failing.delete(state);
    } catch (error) {
      if (signal.aborted) break;
      state.error = asError(error);
      polling.failing.add(state);
    }
    redraw();
    if (once && !state.error) break;
    // An answer that took long was dear, so the gateway is asked less often.
    const interval = Math.min(INTERVAL_MS + 4 * (performance.now() - start), LONGEST_INTERVAL_MS);
    while (seen === changes && !signal.aborted) {
      await rest(interval, signal);
      if (!polling.paused && !document.hidden) break;
    }
  }
  if (polling.failing.delete(state)) redraw();
}

/**
 * Ends early at a `refresh`, or with `signal`.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function rest(milliseconds, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      wakeUp.removeEventListener("wake", end);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, milliseconds);
    wakeUp.addEventListener("wake", end);
    signal.addEventListener("abort", end);
  });
}
