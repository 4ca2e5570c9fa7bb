// One call's hops along a time axis: who called whom, when, for how long and by which transport.

import { h } from "../core/dom.js";
import { clock, duration, plural } from "../core/format.js";
import { badge, functionLink, statusTone } from "./basics.js";
import { transportLabel } from "./transports.js";

const DEEPEST_INDENT = 8;

/**
 * Round times that divide `totalMs` into at most seven parts.
 * @param {number} totalMs
 */
function ticks(totalMs) {
  const magnitude = 10 ** Math.floor(Math.log10(totalMs / 7));
  const step = magnitude * ([1, 2, 5].find((factor) => totalMs / (magnitude * factor) <= 7) ?? 10);
  const [scale, unit] = step >= 1000 ? [1000, "s"] : [1, "ms"];
  const all = Array.from({ length: Math.ceil(totalMs / step) }, (_, index) => index * step);
  return { step, marks: all.map((at) => ({ at, label: at ? `${+(at / scale).toPrecision(3)} ${unit}` : "0" })) };
}

/** @param {Call} call */
export function waterfall({ hops, hopsLeftOut, callId, time }) {
  const totalMs = Math.max(0.01, ...hops.map((hop) => hop.startMs + hop.durationMs));
  const percent = (/** @type {number} */ ms) => `${(100 * ms) / totalMs}%`;
  const { step, marks } = ticks(totalMs);
  // A label at the very end would be cut.
  const labelled = marks.filter(({ at }) => at < totalMs * 0.94);
  const axis = labelled.map(({ at, label }) => h("span", { style: { left: percent(at) } }, label));
  const head = h(
    "tr",
    h("th", { scope: "col" }, "Function"),
    h("th.wide", { scope: "col" }, "Transport"),
    h("th.track", { scope: "col", "aria-label": "Time" }, h("div.axis", axis)),
    h("th.number", { scope: "col" }, "Took"),
  );
  const rows = hops.map((hop) => hopRow(hop, percent));
  return h(
    "div.waterfall",
    { style: { "--tick": percent(step) } },
    h("div.scroller", h("table", { "aria-label": "Hops" }, h("thead", head), h("tbody", rows))),
    h(
      "footer",
      h("span.clipped", `${clock(time)} · `, h("code", { title: "X-Call-Id" }, callId)),
      hopsLeftOut ? h("span", `${plural(hopsLeftOut, "more hop")} not kept`) : null,
      hops.some(({ waitMs }) => waitMs > totalMs / 200) && h("span.key", h("i.waiting"), "Waiting for a replica"),
    ),
  );
}

/**
 * @param {Hop} hop
 * @param {(ms: number) => string} percent
 */
function hopRow(hop, percent) {
  const { depth, status, error, startMs, waitMs, durationMs } = hop;
  const tone = statusTone(status);
  const waited = waitMs >= 0.01 ? `, of which ${duration(waitMs)} for a replica` : "";
  const story = `Began at ${duration(startMs)} and took ${duration(durationMs)}${waited}`;
  const bar = h(
    "div.bar",
    {
      class: tone === "bad" && "failed",
      "data-transport": hop.transport,
      role: "img",
      "aria-label": story,
      title: story,
      style: { left: percent(startMs), width: percent(durationMs) },
    },
    h("i.waiting", { style: { width: `${(100 * waitMs) / (durationMs || 1)}%` } }),
  );
  const notes = [
    hop.kind === "async" && badge({ label: "async", tone: "quiet" }),
    hop.coldStart && badge({ label: "cold start", tone: "busy" }),
    tone !== "good" && badge({ label: [status, error].filter(Boolean).join(" "), tone }),
  ];
  const indent = { class: depth > 0 && "nested", style: { "--depth": Math.min(depth, DEEPEST_INDENT) } };
  return h(
    "tr",
    h("td", h("div.hop", indent, functionLink(hop.function), notes)),
    h("td.wide", transportLabel(hop.transport)),
    h("td.track", h("div", bar)),
    h("td.number", duration(durationMs)),
  );
}
