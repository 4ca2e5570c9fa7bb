// Forms and queries whose names nest: `user[name]=ada&tags[]=a&tags[]=b`.
"use strict";

const MAX_PARAMETERS = 1000;

/** @typedef {{depth: number, items: number}} Limits An index from `items` up is a name, not a place in an array. */

/** @type {Limits} */
const QUERY_LIMITS = { depth: 5, items: MAX_PARAMETERS };

/** @param {number} count @returns {Limits} */
const formLimits = (count) => ({ depth: 32, items: Math.max(100, count) });

/** A malformed escape stays as it is written. @param {string} text @param {boolean} latin1 */
function decode(text, latin1) {
  const spaced = text.replaceAll("+", " ");
  if (latin1) return spaced.replace(/%([0-9a-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  try {
    return decodeURIComponent(spaced);
  } catch {
    return spaced;
  }
}

/** `a[b][]` is `a`, `b` and an empty step. What lies deeper than `depth` is one last step. */
function steps(name, depth) {
  const first = name.search(/\[[^[\]]*\]/);
  if (first < 0) return [name];
  const found = first ? [name.slice(0, first)] : [];
  let taken = 0;
  for (const match of name.matchAll(/\[([^[\]]*)\]/g)) {
    if (taken++ === depth) return [...found, name.slice(match.index)];
    found.push(match[1]);
  }
  return found;
}

/** The values given for one name, and the names below it. */
class Branch {
  /** @type {string[]} */
  values = [];
  /** @type {Map<string, Branch>} */
  children = new Map();

  /** @param {string} step */
  child(step) {
    if (!this.children.has(step)) this.children.set(step, new Branch());
    return this.children.get(step);
  }

  /** @param {Limits} limits */
  build(limits) {
    if (!this.children.size) return this.values.length === 1 ? this.values[0] : this.values;
    const built = (step) => this.children.get(step).build(limits);
    const appended = this.children.has("") ? [].concat(built("")) : [];
    const named = [...this.children.keys()].filter((step) => step !== "");
    if (named.every((step) => /^(0|[1-9]\d*)$/.test(step) && step < limits.items)) {
      return [...this.values, ...named.sort((a, b) => a - b).map(built), ...appended];
    }
    const object = Object.fromEntries([...appended.entries(), ...named.map((step) => [step, built(step)])]);
    return this.values.length ? [...this.values, object] : object;
  }
}

/** @param {string} text @param {Limits} limits @returns {Record<string, unknown>} */
function parseNested(text, limits, latin1 = false) {
  if (!text) return {};
  const root = new Branch();
  for (const pair of text.split("&", MAX_PARAMETERS)) {
    const equals = pair.indexOf("=");
    const name = decode(equals < 0 ? pair : pair.slice(0, equals), latin1);
    const path = steps(name, limits.depth);
    // A function that merges this into another object would change that object's prototype.
    if (!name || path.includes("__proto__")) continue;
    const leaf = path.reduce((branch, step) => branch.child(step), root);
    leaf.values.push(equals < 0 ? "" : decode(pair.slice(equals + 1), latin1));
  }
  return Object.fromEntries([...root.children].map(([name, branch]) => [name || "0", branch.build(limits)]));
}

module.exports = { MAX_PARAMETERS, QUERY_LIMITS, formLimits, parseNested };
