// What a function's status and traffic say of it, in a word and a reason.

import { sentence, share } from "./format.js";

/** A function that runs is still called degraded once this share of its calls fails. */
const TROUBLING_ERRORS = 0.05;

/** @type {Map<string, [label: string, tone: Tone, reason: string]>} */
const CONDITIONS = new Map([
  ["ready", ["Ready", "good", ""]],
  ["starting", ["Starting", "busy", "Some replicas are not ready yet"]],
  ["updating", ["Updating", "busy", "The previous revision serves until the new one is ready"]],
  ["idle", ["Idle", "quiet", "Scaled to zero"]],
  ["failing", ["Failing", "bad", "Its replicas do not start"]],
  ["update-failed", ["Update failed", "bad", "The previous revision still serves"]],
]);

/** @type {[Tone, string][]} Worst first. */
export const GROUPS = [
  ["bad", "Failing"],
  ["warn", "Degraded"],
  ["busy", "Starting"],
  ["good", "Ready"],
  ["quiet", "Idle"],
];

/**
 * @param {FunctionStatus} status
 * @param {Traffic} [traffic]
 * @returns {{ label: string, tone: Tone, reason: string }}
 */
function health(status, traffic) {
  const { replicas = 0, availableReplicas = 0 } = status;
  // A stock provider gives only the counts.
  const condition = status.condition ?? (!replicas ? "idle" : availableReplicas < replicas ? "starting" : "ready");
  const [label, tone, usual] = CONDITIONS.get(condition) ?? [condition, "busy", ""];
  if (tone === "good" && traffic?.errors && traffic.errors >= traffic.calls * TROUBLING_ERRORS) {
    return { label: "Degraded", tone: "warn", reason: `${share(traffic.errors, traffic.calls)} of its calls failed` };
  }
  const isSettled = tone === "good" || tone === "quiet";
  const scaling = isSettled && status.scaling?.reason !== "fixed" && status.scaling?.message;
  const reason = status.problem?.split("\n")[0] || scaling || usual;
  return { label, tone, reason: sentence(reason) };
}

/** @typedef {ReturnType<typeof health> & { status: FunctionStatus, traffic?: Traffic }} Assessed */

/**
 * @param {Map<string, FunctionStatus> | undefined} statuses
 * @param {Live | undefined} live
 * @returns {Map<string, Assessed>}
 */
export function assess(statuses, live) {
  const traffics = new Map(live?.functions.map((traffic) => [traffic.function, traffic]));
  return new Map(
    [...(statuses ?? [])].map(([id, status]) => {
      const traffic = traffics.get(id);
      return [id, { ...health(status, traffic), status, traffic }];
    }),
  );
}

/**
 * Nothing for a function that is not confidential.
 * @param {FunctionStatus} status
 * @returns {{ label: string, tone: Tone } | undefined}
 */
export function attestation({ attestation: report, labels }) {
  if (!report)
    return labels?.["com.qfaas.confidential"] === "true" ? { label: "Not attested", tone: "bad" } : undefined;
  if (Date.parse(report.expiresAt) < Date.now()) return { label: "Report expired", tone: "warn" };
  return report.simulated ? { label: "Simulated", tone: "warn" } : { label: "SEV-SNP", tone: "good" };
}
