// Rate, errors and latency: as figures, and over the last minutes.

import { h } from "../core/dom.js";
import { count, duration, NONE, plural, rate, share } from "../core/format.js";

export const WINDOW = "Last 5 minutes";

/**
 * One bar for each step of time, from zero to the highest. `marked` is drawn over the foot of each. The last
 * is paler, since its step is still filling.
 * @param {(number | null)[]} values
 * @param {string} label
 * @param {number[]} [marked]
 */
export function bars(values, label, marked = []) {
  const last = values.length - 1;
  const highest = Math.max(...values.map(Number)) || 1;
  const path = (/** @type {(number | null)[]} */ heights) =>
    heights
      .map((value, step) => (value ? `M${step} 100h.72v${-Math.max(7, (100 * value) / highest).toFixed(1)}h-.72z` : ""))
      .join("");
  return h(
    "svg.bars",
    { viewBox: `0 0 ${values.length - 0.28} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    h("title", label),
    h("path", { d: path(values.with(last, null)) }),
    h("path.filling", { d: path(values.map((value, step) => (step === last ? value : null))) }),
    h("path.marked", { d: path(marked) }),
  );
}

/** @param {Traffic | undefined} traffic */
export function callBars(traffic) {
  if (!traffic?.series) return null;
  const { calls, errors } = traffic.series;
  return bars(calls, `${plural(traffic.calls, "call")}, of which ${count(traffic.errors)} failed`, errors);
}

/**
 * @param {string} title
 * @param {Content} figure
 * @param {Content} detail
 * @param {Content} [picture]
 */
export function tile(title, figure, detail, picture) {
  const lines = [h("h2", title), h("p.figure", figure), h("p.detail", detail), h("div.picture", picture)];
  return h("section.tile", { "aria-label": title }, lines);
}

/** @param {Traffic | undefined} traffic */
export function trafficTiles(traffic) {
  if (!traffic?.latencyMs) return ["Rate", "Errors", "Latency"].map((title) => tile(title, NONE, "No calls"));
  const { calls, errors, latencyMs, series } = traffic;
  const slowest = duration(Math.max(...(series?.p99Ms.map(Number) ?? [])));
  return [
    tile("Rate", rate(traffic.rate), plural(calls, "call"), callBars(traffic)),
    tile(
      "Errors",
      share(errors, calls),
      errors ? `${count(errors)} with 5xx or 429` : "No 5xx or 429",
      series && bars(series.errors, plural(errors, "failed call"), series.errors),
    ),
    tile(
      "Latency",
      [duration(latencyMs.p50), h("small", " p50")],
      `p90 ${duration(latencyMs.p90)} · p99 ${duration(latencyMs.p99)}`,
      series && bars(series.p99Ms, `p99 over time, at most ${slowest}`),
    ),
  ];
}
