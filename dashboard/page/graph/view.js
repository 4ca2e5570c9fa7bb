// The graph of the calls that really ran. Edges are SVG, and functions are links above them.

import { h } from "../core/dom.js";
import { duration, plural, rate, share, shortName } from "../core/format.js";
import { functionAddress } from "../core/route.js";
import { empty, mark } from "../parts/basics.js";
import { chooseChains, edgeKey, groupKey } from "./chains.js";
import { layOut, NODE_HEIGHT, OUTSIDE } from "./layout.js";

/** @import { Slot, Way } from "./layout.js" */
/** @import { Assessed } from "../core/health.js" */

const ARROW = 7;

/** What a function's box has beside its name: padding, border and the mark of its state. */
const NODE_TRIM = 40;
const ruler = new OffscreenCanvas(1, 1).getContext("2d");
if (ruler) ruler.font = `500 13px ${getComputedStyle(document.body).fontFamily}`;

/** @param {string} id */
function widthOf(id) {
  if (id === OUTSIDE || !ruler) return 10;
  return Math.min(240, Math.max(80, Math.ceil(NODE_TRIM + ruler.measureText(shortName(id)).width)));
}

/**
 * @param {Edge[]} edges
 * @param {Map<string, Assessed>} functions
 * @param {string} [focus]
 */
export function graph(edges, functions, focus) {
  const { chains, leftOut } = chooseChains(edges, focus);
  if (!chains.length) {
    return empty("No calls in the last 5 minutes", "Call a function, and every function that it calls appears here.");
  }
  const chain = (/** @type {Edge[]} */ group) => {
    const { nodes, ways, width, height } = layOut(group, widthOf);
    return h(
      "div.chain",
      { key: groupKey(group), style: { width: `${width}px`, height: `${height}px` } },
      h("svg", { width, height, role: "group", "aria-label": "Calls" }, ways.map(edgeView)),
      nodes.map((node) => nodeView(node, functions.get(node.id ?? ""), node.id === focus)),
    );
  };
  const rest = `${plural(leftOut, "quieter edge")} left out. A function's own page shows its chain.`;
  return [h("div.graph", chains.map(chain)), leftOut > 0 && h("footer", rest)];
}

export function legend() {
  const line = (/** @type {string} */ kind, /** @type {string} */ text) =>
    h("span.key", h("svg.edge", { class: kind, width: 20, height: 2 }, h("path.line", { d: "M0 1h20" })), text);
  const outside = h("span.key", h("i.outside"), "From outside");
  const labels = h("span", "Rate above, p50 below");
  return h("div.legend.wide", outside, line("call", "Call"), line("step", "Pipeline"), line("async", "Async"), labels);
}

/**
 * @param {Slot} node
 * @param {Assessed | undefined} assessed
 * @param {boolean} isFocus
 */
function nodeView({ id = OUTSIDE, x, y, width }, assessed, isFocus) {
  if (id === OUTSIDE) {
    return h("i.outside", {
      key: "outside caller",
      title: "From outside",
      style: { left: `${x}px`, top: `${y - 5}px` },
    });
  }
  const style = { left: `${x}px`, top: `${y - NODE_HEIGHT / 2}px`, width: `${width}px`, height: `${NODE_HEIGHT}px` };
  const name = h("span.clipped", shortName(id));
  if (!assessed) return h("span.node.unknown", { key: id, style, title: id }, name);
  const { label, tone } = assessed;
  const props = {
    key: id,
    style,
    href: functionAddress(id),
    title: `${id}: ${label}`,
    "aria-current": isFocus && "true",
  };
  return h("a.node", { ...props, "data-tone": tone }, mark(tone), name);
}

/** @param {Way} way */
function edgeView(way) {
  const { edge, label } = way;
  const { from, to, kind, calls, errors, latencyMs } = edge;
  const { line, arrow } = way.edge.from === to ? loop(way) : course(way);
  const failed = errors ? `${share(errors, calls)} failed` : "";
  const latency = `p50 ${duration(latencyMs?.p50)}, p99 ${duration(latencyMs?.p99)}`;
  const figures = [rate(edge.rate), latency, failed, kind !== "call" && kind].filter(Boolean).join(", ");
  const story = `${shortName(from ?? "outside")} to ${shortName(to)}: ${figures}`;
  const text = (/** @type {string} */ role, /** @type {number} */ below, /** @type {string} */ words) =>
    h("text", { class: role, x: label.x + label.width / 2, y: label.y + below }, words);
  return h(
    "g.edge",
    { key: edgeKey(edge), class: `${kind} ${errors ? "failing" : ""}`, role: "img", "aria-label": story },
    h("title", story),
    h("path.line", { d: line, "stroke-width": Math.min(3, 1.25 + Math.log10(1 + edge.rate) / 2).toFixed(1) }),
    h("path.arrow", { d: arrow }),
    text("rate", -6, rate(edge.rate)),
    text("latency", 14, duration(latencyMs?.p50)),
    failed && text("errors", 27, failed),
  );
}

/**
 * @param {number} x
 * @param {number} y
 * @param {number} direction 1 points right, and -1 left.
 */
const arrowAt = (x, y, direction) => `M${x} ${y}l${-direction * ARROW} -4v8z`;

/**
 * An edge that goes back meets its functions below the middle, clear of those that go forward.
 * @param {Way} way
 */
function course({ slots, isBack }) {
  const last = slots.length - 1;
  const level = (/** @type {Slot} */ slot) => slot.y + (isBack && slot.id ? 9 : 0);
  let [line, arrow, x, y] = ["", "", 0, 0];
  slots.forEach((slot, index) => {
    if (index === 0) {
      [x, y] = [slot.x + slot.width + (isBack ? ARROW : 0), level(slot)];
      [line, arrow] = [`M${x} ${y}`, arrowAt(x - ARROW, y, -1)];
      return;
    }
    const [toX, toY] = [slot.x - (index === last && !isBack ? ARROW : 0), level(slot)];
    line += `C${(x + toX) / 2} ${y} ${(x + toX) / 2} ${toY} ${toX} ${toY}`;
    [x, y] = [slot.x + slot.width, toY];
    if (index < last) line += `H${x}`;
    else if (!isBack) arrow = arrowAt(slot.x, toY, 1);
  });
  return { line, arrow };
}

/**
 * A function that calls itself: out along the label, and back beneath it.
 * @param {Way} way
 */
function loop({ slots: [node], label }) {
  const { x, y, width } = /** @type {Slot} */ (node);
  const [side, turn, under] = [x + width, label.x + label.width - 9, label.y + label.height / 2 + 2];
  const [middle, radius] = [(side + label.x) / 2, (under - label.y) / 2];
  const out = `M${side} ${y}C${middle} ${y} ${middle} ${label.y} ${label.x} ${label.y}H${turn}`;
  const home = `H${label.x + ARROW}C${middle + ARROW} ${under} ${middle + ARROW} ${y + 9} ${side + ARROW} ${y + 9}`;
  return { line: `${out}A9 ${radius} 0 0 1 ${turn} ${under}${home}`, arrow: arrowAt(side, y + 9, -1) };
}
