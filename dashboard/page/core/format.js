// Numbers, times and names, as people read them.

import { DEFAULT_NAMESPACE } from "./api.js";

export const NONE = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const clockTime = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const fullTime = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} value */
export const count = (value) => whole.format(value);

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
function short(value) {
  if (value === 0 || value >= 99.95) return count(value);
  return value < 0.005 ? "<0.01" : value.toFixed(value < 0.995 ? 2 : 1);
}

/** @param {number} perSecond */
export const rate = (perSecond) => (perSecond >= 10_000 ? `${short(perSecond / 1000)}k/s` : `${short(perSecond)}/s`);

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 999.5) return `${short(ms)} ms`;
  if (ms < 120_000) return `${short(ms / 1000)} s`;
  return ms < 7_200_000 ? `${count(ms / 60_000)} min` : `${short(ms / 3_600_000)} h`;
}

/**
 * It is never rounded to none or all.
 * @param {number} part
 * @param {number} all
 */
export function share(part, all) {
  if (part === 0) return "0%";
  const percent = (100 * part) / all;
  if (percent < 0.1) return "<0.1%";
  if (part === all) return "100%";
  return percent > 99.9 ? ">99.9%" : `${percent.toFixed(1)}%`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return plural(bytes, "byte");
  return bytes < 1 << 20 ? `${short(bytes / 1024)} KiB` : `${short(bytes / (1 << 20))} MiB`;
}

/**
 * @param {Intl.DateTimeFormat} form
 * @returns {(time: string | undefined) => string}
 */
const timeIn = (form) => (time) => (Date.parse(time ?? "") > 0 ? form.format(new Date(String(time))) : NONE);
export const clock = timeIn(clockTime);
export const moment = timeIn(fullTime);

/**
 * A reason, for one line: with a capital, and with its digests cut short.
 * @param {string} text
 */
export function sentence(text) {
  return text.replace(/^./, (first) => first.toUpperCase()).replace(/\b([0-9a-f]{12})[0-9a-f]{28,}\b/g, "$1…");
}

/**
 * As in a URL, without the default namespace.
 * @param {string} id
 */
export function shortName(id) {
  return id.endsWith(`.${DEFAULT_NAMESPACE}`) ? id.slice(0, -DEFAULT_NAMESPACE.length - 1) : id;
}

/**
 * Text if it is text, and else the first bytes in hex.
 * @param {Uint8Array} bytes
 */
export function readable(bytes) {
  try {
    // As a stream, since the last character may be still on its way.
    const text = new TextDecoder("utf-8", { fatal: true }).decode(bytes, { stream: true });
    if (!text.includes("\0")) return text;
  } catch {
    // It is not UTF-8.
  }
  const hex = [...bytes.subarray(0, 512)].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
  return `Not text. It begins:\n${hex.replace(/(.{47}) /g, "$1\n")}`;
}
