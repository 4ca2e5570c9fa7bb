// At a glance: which functions are healthy, who calls whom, and what QUIC saves.

import { watchCalls, watchFunctions, watchLive, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, duration, NONE, plural } from "../core/format.js";
import { assess, GROUPS } from "../core/health.js";
import { changing, kept } from "../core/screen.js";
import { graph, legend } from "../graph/view.js";
import { button, empty, functionLink, heading, loaded, panel, stateOf } from "../parts/basics.js";
import { tile, trafficTiles, WINDOW } from "../parts/traffic.js";
import { transportsView } from "../parts/transports.js";
import { waterfall } from "../parts/waterfall.js";
import { deployButton, noFunctions } from "./deploy.js";

/** @import { Assessed } from "../core/health.js" */

const MAX_TROUBLED = 5;

export function overviewPage() {
  const [statuses, live] = [watchFunctions(), watchLive()];
  const functions = assess(statuses.value, live.value);
  const all = [...functions.values()];
  const top = heading("Overview", `${WINDOW}, on this gateway`, deployButton());
  if (statuses.value?.size === 0) return [top, h("div.panel", noFunctions())];
  return [
    top,
    h(
      "div.tiles",
      statuses.value ? healthTile(all) : tile("Functions", NONE, null),
      live.value ? [trafficTiles(live.value.total), savingsTile(live.value)] : loaded(live, "the traffic", () => null),
    ),
    statuses.error ? loaded(statuses, "the functions", () => troubled(all)) : troubled(all),
    panel(
      "Chains",
      legend(),
      loaded(live, "the chains", ({ edges }) => graph(edges, functions)),
    ),
    h("div.columns", sampleCall(), panel("Hops by transport", null, loaded(live, "the hops", transportsView))),
  ];
}

/** @param {Assessed[]} all */
function healthTile(all) {
  const groups = GROUPS.map(([tone, label]) => ({ tone, label, size: all.filter((one) => one.tone === tone).length }));
  const present = groups.filter(({ size }) => size > 0);
  const others = present
    .filter(({ tone }) => tone !== "good")
    .map(({ tone, label, size }) =>
      h(
        "a",
        { href: withQuery("#/functions", { state: label.toLowerCase() }), class: tone },
        `${count(size)} ${label.toLowerCase()}`,
      ),
    );
  const ready = groups.find(({ tone }) => tone === "good")?.size ?? 0;
  const parts = present.toReversed().map(({ tone, size }) => h("i", { class: tone, style: { "flex-grow": size } }));
  return tile(
    "Functions",
    [count(ready), h("small", ` of ${count(all.length)} ready`)],
    others.length ? others : "All is well",
    h("div.split", { "aria-hidden": "true" }, parts),
  );
}

/** @param {Live} live */
function savingsTile({ savings }) {
  const { roundTrips, connections, ms, baseline } = savings;
  if (!connections) return tile("Saved by QUIC", NONE, "No call has opened a QUIC connection");
  return tile(
    "Saved by QUIC",
    [count(roundTrips), h("small", roundTrips === 1 ? " round trip" : " round trips")],
    `About ${duration(ms)} on ${plural(connections, "connection")}`,
    h("small", { title: "Since the gateway started" }, `An estimate, against ${baseline}`),
  );
}

/** @param {Assessed[]} all */
function troubled(all) {
  const found = ["bad", "warn"].flatMap((tone) => all.filter((one) => one.tone === tone));
  if (!found.length) return null;
  const line = (/** @type {Assessed} */ one) =>
    h(
      "li",
      { key: one.status.id },
      functionLink(one.status.id),
      stateOf(one),
      h("span.clipped", { title: one.reason }, one.reason),
    );
  const more = found.length > MAX_TROUBLED && h("a", { href: "#/functions" }, `All ${count(found.length)}`);
  return panel("Needs attention", more, h("ul.troubled", found.slice(0, MAX_TROUBLED).map(line)));
}

/** Of the last calls, the one with the most hops. It stays until another is asked for, so that it can be read. */
function sampleCall() {
  const calls = watchCalls({ limit: 20 });
  const sample = kept("sample call", () => ({ call: /** @type {Call | undefined} */ (undefined) }));
  const longest = calls.value?.toSorted((a, b) => b.hopCount - a.hopCount)[0];
  const call = (sample.call ??= longest);
  const isNewer = call && longest && longest.id !== call.id;
  const newer =
    isNewer &&
    button(
      "Show a newer one",
      changing(() => (sample.call = longest)),
      { class: "plain" },
    );
  return panel(
    "A recent call",
    [newer, h("a", { href: "#/calls" }, "All calls")],
    loaded(calls, "the calls", () =>
      call ? waterfall(call) : empty("No calls yet", "A call's hops appear here, along a time axis."),
    ),
  );
}
