// How hops travelled, and why any could not use 0-RTT.

import { h } from "../core/dom.js";
import { count, duration, moment, NONE, plural, share } from "../core/format.js";
import { alarm, empty } from "./basics.js";

/** By `X-Qfaas-Transport`. */
const TRANSPORTS = new Map([
  ["quic-0rtt", ["QUIC 0-RTT", "A new connection, with no wait for a handshake"]],
  ["quic-warm", ["QUIC warm", "A connection that was open"]],
  ["quic-handshake", ["QUIC handshake", "A new connection, after one round trip"]],
  ["tls", ["TLS", "HTTP/2 on TLS 1.3"]],
  ["tcp", ["Plain TCP", "Not encrypted"]],
]);

const REFUSALS = new Map([
  ["unknown-ticket", ["Unknown ticket", "The other end restarted, changed its key, or has a late clock."]],
  ["clock-skew", ["Clock skew", "The two clocks differ. Check NTP on both machines."]],
  ["guard-full", ["Replay guard full", "The guard could not rule out a copy, so the call waited for the handshake."]],
  ["other", ["Other", "TLS declined the early data for another reason."]],
]);

/** @param {string | null} transport */
export function transportLabel(transport) {
  const [label, meaning] = TRANSPORTS.get(transport ?? "") ?? [transport ?? "No worker"];
  return h("span.transport", { "data-transport": transport, title: meaning }, label);
}

/** @param {Record<string, number>} counts */
const sum = (counts) => Object.values(counts).reduce((total, value) => total + value, 0);

/** @param {Live} live */
export function transportsView({ transports, links, since }) {
  const { onFallback, roundTripMs, packetsLost, packetsSent } = links;
  const refused = Object.entries(links.zeroRttRefusals).filter(([, times]) => times > 0);
  const fallback = `${plural(onFallback, "link")} to workers fell back to TLS. Run qfaas doctor to find the cause.`;
  return h(
    "div.padded.stack",
    shares(transports),
    onFallback > 0 && alarm("UDP is not getting through", fallback),
    h(
      "div.links",
      h("h3", { title: moment(since) }, "Since the gateway started"),
      row("0-RTT refused", count(sum(links.zeroRttRefusals))),
      h("ul.refusals", { "aria-label": "Why 0-RTT was refused" }, refused.map(refusal)),
      row("Replays stopped", count(sum(links.replaysStopped))),
      row("Round trip", duration(roundTripMs)),
      row("Packets lost", packetsSent ? share(packetsLost, packetsSent) : NONE),
    ),
  );
}

/**
 * @param {Content} label
 * @param {...Content} figures
 */
const row = (label, ...figures) =>
  h(
    "div.pair",
    h("span", label),
    figures.map((figure) => h("span.number", figure)),
  );

/** @param {[string, number]} refused */
function refusal([reason, times]) {
  const [label, meaning] = REFUSALS.get(reason) ?? [reason];
  return h("li", row(label, count(times)), h("small", meaning));
}

/** @param {Record<string, number>} transports */
function shares(transports) {
  const all = sum(transports);
  if (!all) return empty("No hops yet", "Each call from the gateway to a worker is counted here.");
  const known = [...new Set([...TRANSPORTS.keys(), ...Object.keys(transports)])];
  const used = known.map((name) => ({ name, hops: transports[name] ?? 0 })).filter(({ hops }) => hops > 0);
  const parts = used.map(({ name, hops }) => h("i", { "data-transport": name, style: { "flex-grow": hops } }));
  return h(
    "div.shares",
    h("div.split", { "aria-hidden": "true" }, parts),
    used.map(({ name, hops }) => row(transportLabel(name), h("span.quiet", count(hops)), share(hops, all))),
  );
}
