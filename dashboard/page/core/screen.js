// Draws the whole page again whenever anything changes, and holds what views remember in between.

import { patch } from "./dom.js";

/** @type {Map<string, { value: unknown, ending: AbortController }>} */
const memory = new Map();
/** @type {Set<string>} */
const used = new Set();
/** @type {(() => void) | undefined} */
let draw;
let isDue = false;

/**
 * @param {Element} root
 * @param {() => Content} view
 */
export function show(root, view) {
  draw = () => {
    isDue = false;
    used.clear();
    const focused = document.activeElement;
    patch(root, view());
    // An element that has only moved has lost the focus. One that is gone must not leave the keyboard at the top.
    if (document.activeElement === document.body && focused instanceof HTMLElement && focused !== document.body) {
      (focused.isConnected ? focused : document.querySelector("main"))?.focus({ preventScroll: true });
    }
    for (const [key, { ending }] of memory) {
      if (used.has(key)) continue;
      memory.delete(key);
      ending.abort();
    }
  };
  draw();
}

export function redraw() {
  if (isDue || !draw) return;
  isDue = true;
  requestAnimationFrame(draw);
}

/**
 * A value that lives for as long as each draw asks for it. Then its signal is aborted.
 * @template T
 * @param {string} key
 * @param {(signal: AbortSignal) => T} create
 * @returns {T}
 */
export function kept(key, create) {
  used.add(key);
  let entry = memory.get(key);
  if (!entry) {
    const ending = new AbortController();
    entry = { value: create(ending.signal), ending };
    memory.set(key, entry);
  }
  return /** @type {T} */ (entry.value);
}

/**
 * An event handler that changes what is shown.
 * @template {unknown[]} A
 * @param {(...event: A) => unknown} change
 */
export function changing(change) {
  return (/** @type {A} */ ...event) => {
    change(...event);
    redraw();
  };
}
