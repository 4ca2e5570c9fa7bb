// Recent calls, and the waterfall of the one that is chosen.

import { watchCalls } from "../core/api.js";
import { h } from "../core/dom.js";
import { clock, duration, plural, shortName } from "../core/format.js";
import { filter } from "../core/route.js";
import { changing, kept } from "../core/screen.js";
import { badge, empty, heading, loaded, panel, statusTone } from "../parts/basics.js";
import { search, segments } from "../parts/fields.js";
import { waterfall } from "../parts/waterfall.js";

export function callsPage() {
  return [heading("Calls", "Each function keeps its latest, its latest failed and its slowest"), callsView()];
}

/** @param {string} [id] Only the calls in which this function had a part. */
export function callsView(id) {
  const query = { show: filter("show"), function: id, callId: filter("id").trim() };
  const calls = watchCalls(query);
  const state = kept(`choice ${JSON.stringify(query)}`, () => ({
    /** @type {Call | undefined} It stays after the gateway has forgotten it. */
    chosen: undefined,
    /** @type {Call[]} */
    listed: [],
  }));
  // The list holds still under the pointer and the keyboard.
  if (!state.listed.length || !document.querySelector(".calls:hover, .calls :focus-visible")) {
    state.listed = calls.value ?? [];
  }
  const chosen = (state.chosen ??= state.listed[0]);
  const item = (/** @type {Call} */ call) =>
    h(
      "li",
      { key: call.id },
      callButton(
        call,
        call.id === chosen?.id,
        changing(() => (state.chosen = call)),
      ),
    );
  const list = () =>
    state.listed.length
      ? h("ul.calls", { "aria-label": "Calls", onkeydown: moveByArrows }, state.listed.map(item))
      : empty(query.show || query.callId ? "No call matches" : "No calls yet", "A call is listed once it has ended.");
  /** @type {[string, string][]} */
  const kinds = [
    ["", "Recent"],
    ["failed", "Failed"],
    ["slow", "Slowest"],
  ];
  return h(
    "div.columns.list-first",
    h(
      "div.panel",
      h("div.toolbar", segments("show", "Show", kinds), search("id", "Call id")),
      loaded(calls, "the calls", list),
    ),
    chosen &&
      panel("Waterfall", `${plural(chosen.hopCount, "hop")} in ${duration(chosen.durationMs)}`, waterfall(chosen)),
  );
}

/**
 * @param {Call} call
 * @param {boolean} isChosen
 * @param {() => void} onclick
 */
function callButton(call, isChosen, onclick) {
  const tone = statusTone(call.status);
  const hopFailed = call.failed && tone !== "bad";
  return h(
    "button",
    { type: "button", onclick, "aria-pressed": String(isChosen), title: hopFailed && "One of its hops failed" },
    h("span.quiet", clock(call.time)),
    h("span.clipped.name", shortName(call.function)),
    h("span.quiet.number", plural(call.hopCount, "hop")),
    badge({ label: String(call.status), tone: hopFailed ? "warn" : tone }),
    h("span.number", duration(call.durationMs)),
  );
}

/** @param {KeyboardEvent} event */
function moveByArrows(event) {
  const item = /** @type {Element} */ (event.target).closest("li");
  const next = { ArrowDown: item?.nextElementSibling, ArrowUp: item?.previousElementSibling }[event.key];
  const target = next?.querySelector("button");
  if (!target) return;
  event.preventDefault();
  target.focus();
  target.click();
}
