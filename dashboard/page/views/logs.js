// A function's log, as it is written.

import { pieces, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { clock, count } from "../core/format.js";
import { rest } from "../core/poll.js";
import { filter } from "../core/route.js";
import { changing, kept, redraw } from "../core/screen.js";
import { asError, request } from "../core/session.js";
import { alarm, button, empty, loaded } from "../parts/basics.js";
import { search } from "../parts/fields.js";

const MAX_LINES = 1000;
/** Of a line that has not ended yet. qfaas splits its own at 16 KiB. */
const MAX_LINE_LENGTH = 1 << 20;
const RECONNECT_MS = 3000;
// eslint-disable-next-line no-control-regex -- A terminal's colour codes begin with ESC.
const COLOUR_CODES = /\x1b\[[0-9;]*m/g;

/** @typedef {{ searched: string, view: View }} Line */

/** @param {FunctionStatus} status */
export function logsView({ id, name, namespace }) {
  const log = kept(`log ${id}`, () => ({
    value: /** @type {Line[] | undefined} */ (undefined),
    error: /** @type {Error | undefined} */ (undefined),
    follows: true,
    isAtEnd: true,
  }));
  const path = withQuery("/system/logs", { name, namespace, tail: MAX_LINES, follow: true });
  if (log.follows) kept(`following ${id}`, (signal) => follow(path, log, signal));
  const toggle = changing(() => (log.follows = !log.follows));
  const box = {
    role: "log",
    "aria-label": "Log",
    "aria-live": "off",
    tabindex: 0,
    onscroll: (/** @type {{ target: Element }} */ { target }) =>
      (log.isAtEnd = target.scrollHeight - target.scrollTop - target.clientHeight < 30),
    drawn: (/** @type {Element} */ element) => log.follows && log.isAtEnd && (element.scrollTop = element.scrollHeight),
  };
  const lines = (/** @type {Line[]} */ all) => {
    const wanted = filter("q").toLowerCase();
    const found = all.filter(({ searched }) => searched.includes(wanted));
    if (found.length)
      return h(
        "div.log",
        box,
        found.map(({ view }) => view),
      );
    return all.length
      ? empty("No line matches", `The search looks at the last ${count(MAX_LINES)} lines.`)
      : empty("The log is empty", "What the function prints appears here.");
  };
  return h(
    "div.panel",
    h("div.toolbar", search("q", "Find in the log"), button(log.follows ? "Stop following" : "Follow", toggle)),
    log.value && log.error && alarm("The log is not being followed", log.error.message),
    loaded(log, "the log", lines),
  );
}

/**
 * Each connection brings the log's end again, which replaces what was there. A hidden tab holds none, since a
 * browser has only six for all its tabs.
 * @param {string} path
 * @param {Polled<Line[]>} log
 * @param {AbortSignal} signal
 */
async function follow(path, log, signal) {
  let shown = new AbortController();
  document.addEventListener("visibilitychange", () => document.hidden && shown.abort(), { signal });
  while (!signal.aborted) {
    if (document.hidden)
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    shown = new AbortController();
    try {
      const response = await request(path, { signal: AbortSignal.any([signal, shown.signal]) });
      Object.assign(log, { value: log.value ?? [], error: undefined });
      redraw();
      /** @type {Line[]} */
      let lines = [];
      let [unfinished, serial] = ["", 0];
      const decoder = new TextDecoder();
      for await (const piece of pieces(response)) {
        const texts = (unfinished + decoder.decode(piece, { stream: true })).split("\n");
        unfinished = (texts.pop() ?? "").slice(0, MAX_LINE_LENGTH);
        const more = texts.filter(Boolean).slice(-MAX_LINES);
        log.value = lines = [...lines, ...more.map((text) => lineOf(JSON.parse(text), serial++))].slice(-MAX_LINES);
        redraw();
      }
    } catch (error) {
      if (signal.aborted || shown.signal.aborted) continue;
      log.error = asError(error);
      redraw();
    }
    await rest(RECONNECT_MS, signal);
  }
}

/**
 * @param {LogLine} line
 * @param {number} key
 * @returns {Line}
 */
function lineOf({ timestamp, instance, text }, key) {
  const plain = String(text ?? "")
    .replace(COLOUR_CODES, "")
    .trimEnd();
  const cells = [
    h("time", { title: timestamp }, clock(timestamp)),
    h("span.clipped.wide", { title: instance }, instance),
    h("span", plain),
  ];
  return {
    searched: `${instance} ${plain}`.toLowerCase(),
    view: h("div", { key, class: instance === "qfaas" && "remark" }, cells),
  };
}
