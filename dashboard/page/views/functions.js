// Every function, with its state and its traffic.

import { watchFunctions, watchLive } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, duration, NONE, rate, share, shortName } from "../core/format.js";
import { assess, attestation, GROUPS } from "../core/health.js";
import { filter, setFilters } from "../core/route.js";
import { badge, button, empty, functionLink, heading, loaded, stateOf } from "../parts/basics.js";
import { search, segments } from "../parts/fields.js";
import { pagedTable } from "../parts/table.js";
import { callBars, WINDOW } from "../parts/traffic.js";
import { deployButton, noFunctions } from "./deploy.js";

/** @import { Assessed } from "../core/health.js" */

const collator = new Intl.Collator("en", { numeric: true });
const nothing = () => h("span.quiet", NONE);

/** @param {Assessed} one */
const severity = ({ tone }) => -GROUPS.findIndex(([group]) => group === tone);

/**
 * @param {"p50" | "p99"} title
 * @param {string} kind
 * @returns {import("../parts/table.js").Column<Assessed>}
 */
const latency = (title, kind) => ({
  title,
  class: kind,
  cell: ({ traffic }) => (traffic ? duration(traffic.latencyMs?.[title]) : nothing()),
  order: ({ traffic }) => traffic?.latencyMs?.[title] ?? -1,
});

/** @type {import("../parts/table.js").Column<Assessed>[]} */
const COLUMNS = [
  { title: "Function", cell: ({ status }) => functionLink(status.id), order: ({ status }) => status.id },
  { title: "State", cell: stateOf, order: severity },
  {
    title: "Replicas",
    class: "number wide",
    cell: ({ status }) => [count(status.availableReplicas ?? 0), h("span.quiet", ` / ${count(status.replicas ?? 0)}`)],
    order: ({ status }) => status.availableReplicas ?? 0,
  },
  { title: "Calls", class: "trend wider", cell: ({ traffic }) => callBars(traffic) },
  {
    title: "Rate",
    class: "number",
    cell: ({ traffic }) => (traffic ? rate(traffic.rate) : nothing()),
    order: ({ traffic }) => traffic?.rate ?? -1,
  },
  {
    title: "Errors",
    class: "number",
    cell: ({ traffic }) =>
      traffic
        ? h("span", { class: traffic.errors ? "bad" : "quiet" }, share(traffic.errors, traffic.calls))
        : nothing(),
    order: ({ traffic }) => (traffic?.calls ? traffic.errors / traffic.calls : -1),
  },
  latency("p50", "number wide"),
  latency("p99", "number wider"),
  {
    title: "Isolation",
    class: "wide",
    cell: ({ status }) => status.isolation ?? nothing(),
    order: ({ status }) => status.isolation ?? "",
  },
  {
    title: "Attestation",
    class: "wide",
    cell: ({ status }) => {
      const state = attestation(status);
      return state ? badge(state) : nothing();
    },
  },
  { title: "Reason", class: "fill quiet wide", cell: ({ reason }) => h("span", { title: reason }, reason) },
];

export function functionsPage() {
  const [statuses, live] = [watchFunctions(), watchLive()];
  const list = () => (statuses.value?.size ? listing([...assess(statuses.value, live.value).values()]) : noFunctions());
  return [
    heading("Functions", WINDOW, deployButton()),
    statuses.value && live.error && loaded(live, "the traffic", () => null),
    h("div.panel", loaded(statuses, "the functions", list)),
  ];
}

/** @param {Assessed[]} all */
function listing(all) {
  const words = filter("q").toLowerCase().split(/\s+/);
  const named = all.filter(({ status: { id, image, isolation } }) => {
    const searched = [shortName(id), image !== "none" ? image : "", isolation].join(" ").toLowerCase();
    return words.every((word) => searched.includes(word));
  });
  const groups = GROUPS.map(([tone, label]) => ({
    label,
    value: label.toLowerCase(),
    members: named.filter((one) => one.tone === tone),
  }));
  const chosen = groups.find(({ value }) => value === filter("state"));
  const offered = groups.filter((group) => group.members.length || group === chosen);
  /** @type {[string, string][]} */
  const states = offered.map(({ value, label, members }) => [value, `${label} ${count(members.length)}`]);
  // What is in trouble comes first, and the rest keeps its place from one refresh to the next.
  const trouble = (/** @type {Assessed} */ one) => Math.max(severity(one), -2);
  const rows = (chosen?.members ?? named).sort(
    (a, b) => trouble(b) - trouble(a) || collator.compare(a.status.id, b.status.id),
  );
  const hasConfidential = all.some(({ status }) => attestation(status));
  const columns = COLUMNS.filter(({ title }) => title !== "Attestation" || hasConfidential);
  const clear = button("Clear the filters", () => setFilters({ q: "", state: "" }));
  return [
    h(
      "div.toolbar",
      search("q", "Find a function"),
      segments("state", "State", [["", `All ${count(named.length)}`], ...states]),
    ),
    rows.length
      ? pagedTable("Functions", columns, rows, ({ status }) => status.id)
      : empty("No function matches", "The search looks at names, namespaces, images and isolation levels.", clear),
  ];
}
