// One function: its state, its traffic, its definition, and what can be done to it.

import { change, watchFunctions, watchLive, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, moment, plural, sentence, shortName } from "../core/format.js";
import { assess, attestation } from "../core/health.js";
import { functionAddress } from "../core/route.js";
import { graph, legend } from "../graph/view.js";
import { badge, button, empty, facts, heading, loaded, panel, stateOf, verbatim } from "../parts/basics.js";
import { ask, tell } from "../parts/dialog.js";
import { field, input, textOf } from "../parts/fields.js";
import { tile, trafficTiles } from "../parts/traffic.js";
import { callsView } from "./calls.js";
import { askToDeploy, linesOf, ownLabels } from "./deploy.js";
import { invokeView } from "./invoke.js";
import { logsView } from "./logs.js";

const TABS = ["", "invoke", "logs", "calls"];

/** By condition. While an image is pulled, the problem says how far that has come. */
const PROBLEM_TITLES = new Map([
  ["starting", "What it waits for"],
  ["updating", "What the update waits for"],
  ["update-failed", "Why the update does not start"],
]);

/**
 * @param {string} id
 * @param {string} tab
 */
export function functionPage(id, tab) {
  const [statuses, live] = [watchFunctions(), watchLive()];
  const functions = assess(statuses.value, live.value);
  const one = functions.get(id);
  if (!one) {
    const gone = empty(
      "There is no such function",
      "It may have been deleted.",
      h("a", { href: "#/functions" }, "All functions"),
    );
    return [
      heading(shortName(id), null),
      h(
        "div.panel",
        loaded(statuses, "the function", () => gone),
      ),
    ];
  }
  const { status, traffic } = one;
  const link = (/** @type {string} */ name) =>
    h("a", { href: functionAddress(id, name), "aria-current": name === tab && "page" }, name || "summary");
  const problemTitle = PROBLEM_TITLES.get(status.condition ?? "") ?? "Why it does not start";
  const summary = () => [
    status.problem && panel(problemTitle, null, verbatim("The problem", status.problem)),
    h("div.tiles", replicasTile(status), live.value ? trafficTiles(traffic) : loaded(live, "the traffic", () => null)),
    panel(
      "Chain",
      legend(),
      loaded(live, "the chain", ({ edges }) => graph(edges, functions, id)),
    ),
    definition(status),
    attestationPanel(status),
  ];
  const views = new Map([
    ["invoke", () => invokeView(id)],
    ["logs", () => logsView(status)],
    ["calls", () => callsView(id)],
  ]);
  return [
    heading(
      shortName(id),
      [stateOf(one), protection(status), h("span.clipped", { title: one.reason }, one.reason)],
      button("Scale", () => askToScale(status)),
      button("Edit", () => askToDeploy(status)),
      button("Delete", () => askToDelete(status), { class: "bad" }),
    ),
    h("nav.tabs.within", { "aria-label": "Function" }, TABS.map(link)),
    h("div.stack", { key: `tab ${tab}` }, (views.get(tab) ?? summary)()),
  ];
}

/** @param {FunctionStatus} status */
function protection(status) {
  const attested = attestation(status);
  return [
    status.isolation && badge({ label: `Isolation: ${status.isolation}`, tone: "quiet" }),
    attested && badge({ ...attested, label: `Attestation: ${attested.label}` }),
  ];
}

/** @param {FunctionStatus} status */
function replicasTile({ availableReplicas = 0, replicas = 0, scaling }) {
  return tile(
    "Replicas",
    [count(availableReplicas), h("small", ` of ${count(replicas)} ready`)],
    scaling && sentence(scaling.message),
  );
}

/** @param {string | undefined} text */
const code = (text) => text && h("code", text);

/** @param {FunctionStatus} status */
function definition(status) {
  return panel(
    "Definition",
    null,
    facts([
      ["Namespace", status.namespace],
      ["Image", status.image !== "none" && code(status.image)],
      ["Command", code(status.envProcess)],
      ["Isolation", status.isolation],
      ["Environment", code(linesOf(status.envVars))],
      ["Secrets", code(status.secrets?.join("\n"))],
      ["Labels", code(linesOf(ownLabels(status)))],
      ["Annotations", code(linesOf(status.annotations))],
      ["Limits", code(linesOf(status.limits))],
      ["Created", status.createdAt && moment(status.createdAt)],
      ["Calls", `${count(status.invocationCount ?? 0)} since the gateway started`],
    ]),
  );
}

/** @param {FunctionStatus} status */
function attestationPanel(status) {
  const [state, report] = [attestation(status), status.attestation];
  if (!state) return null;
  if (!report)
    return panel(
      "Attestation",
      badge(state),
      empty("No report has been accepted", "So it gets no calls and no secrets."),
    );
  return panel(
    "Attestation",
    badge(state),
    facts([
      ["Evidence", report.simulated ? "Simulated, which protects nothing" : `SEV-SNP on ${report.product}`],
      ["Measurement", code(report.measurement)],
      ["Host data", code(report.hostData)],
      ["Verified", moment(report.verifiedAt)],
      ["Expires", moment(report.expiresAt)],
    ]),
  );
}

/** @param {FunctionStatus} status */
function askToScale({ id, name, namespace, replicas = 0 }) {
  const box = input("replicas", { type: "number", min: 0, value: replicas, required: true });
  ask({
    title: `Scale ${shortName(id)}`,
    verb: "Scale",
    content: () =>
      field(
        "Replicas",
        box,
        "Replicas that leave finish their calls first. Scaling by load may change the count again.",
      ),
    act: async (form) => {
      const wanted = Number(textOf(form, "replicas"));
      const path = withQuery(`/system/scale-function/${encodeURIComponent(name)}`, { namespace });
      await change("POST", path, { serviceName: name, namespace, replicas: wanted });
      tell(`Scaling ${shortName(id)} to ${plural(wanted, "replica")}.`);
    },
  });
}

/** @param {FunctionStatus} status */
function askToDelete({ id, name, namespace }) {
  ask({
    title: `Delete ${shortName(id)}?`,
    verb: "Delete",
    destroys: true,
    content: () => h("p", "Its open calls finish, and new ones get 404. Its definition and its log are not kept."),
    act: async () => {
      await change("DELETE", withQuery("/system/functions", { namespace }), { functionName: name, namespace });
      tell(`Deleted ${shortName(id)}.`);
      location.hash = "#/functions";
    },
  });
}
