// The small pieces that every view uses.

import { h } from "../core/dom.js";
import { shortName } from "../core/format.js";
import { refresh } from "../core/poll.js";
import { functionAddress } from "../core/route.js";

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {Record<string, unknown>} [props]
 */
export const button = (label, onclick, props) => h("button", { type: "button", onclick, ...props }, label);

/**
 * Each tone has a shape as well as a colour.
 * @param {Tone} tone
 */
export const mark = (tone) => h("span.mark", { class: tone, "aria-hidden": "true" });

/** @param {{ label: string, tone: Tone }} state */
export const stateOf = ({ label, tone }) => h("span.state", { class: tone }, mark(tone), label);

/** @param {{ label: string, tone: Tone }} state */
export const badge = ({ label, tone }) => h("span.badge", { class: tone }, label);

/**
 * @param {number} status
 * @returns {Tone}
 */
export const statusTone = (status) => (status >= 500 || status === 429 ? "bad" : status >= 400 ? "warn" : "good");

/** @param {string} id */
export const functionLink = (id) => h("a.name", { href: functionAddress(id), title: id }, shortName(id));

/**
 * @param {string} title
 * @param {Content} remark
 * @param {...Content} actions
 */
export function heading(title, remark, ...actions) {
  document.title = `${title} · qfaas`;
  return h("div.heading", h("h1", title), h("div.remark", remark), h("div.actions", actions));
}

/**
 * @param {string} title
 * @param {Content} aside
 * @param {...Content} content
 */
export function panel(title, aside, ...content) {
  return h("section.panel", { "aria-label": title }, h("header", h("h2", title), h("div.aside", aside)), content);
}

/**
 * @param {string} title
 * @param {Content} advice
 * @param {Content} [action]
 */
export const empty = (title, advice, action) => h("div.empty", h("strong", title), h("p", advice), action);

/**
 * @param {string} title
 * @param {string} text
 * @param {Content} [action]
 */
export function alarm(title, text, action) {
  return h("div.alarm", { role: "alert" }, mark("bad"), h("div", h("strong", title), h("p", text)), action);
}

/**
 * The view of a value once it is there. What was read before a failure stays, under the page's warning.
 * @template T
 * @param {Polled<T>} polled
 * @param {string} what
 * @param {(value: T) => Content} view
 */
export function loaded({ value, error }, what, view) {
  if (value !== undefined) return view(value);
  if (error) return alarm(`Cannot load ${what}`, error.message, button("Try again", refresh));
  return h("div.loading", { role: "status", "aria-label": `Loading ${what}` }, h("i"), h("i"), h("i"));
}

/** @param {[term: string, value: Content][]} entries Those with no value are left out. */
export function facts(entries) {
  const given = entries.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([term, value]) => [h("dt", term), h("dd", value)]),
  );
}

/**
 * A box of text that scrolls, also by keyboard.
 * @param {string} label
 * @param {string} text
 */
export const verbatim = (label, text) => h("pre.verbatim", { role: "group", "aria-label": label, tabindex: 0 }, text);
