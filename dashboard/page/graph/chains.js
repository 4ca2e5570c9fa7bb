// Chooses the edges to draw, and parts them into groups that share no function.

import { OUTSIDE, sourceOf } from "./layout.js";

const MAX_EDGES = 60;
const MAX_LONE_FUNCTIONS = 8;

/** @param {Edge} edge */
export const edgeKey = (edge) => `${sourceOf(edge)} ${edge.to} ${edge.kind}`;

/**
 * @param {Edge[]} edges
 * @returns {Edge[][]}
 */
function groups(edges) {
  /** @type {Map<string, string>} */
  const joinedTo = new Map();
  const rootOf = (/** @type {string} */ id) => {
    const path = [];
    for (let next = joinedTo.get(id); next !== undefined; next = joinedTo.get(id)) {
      path.push(id);
      id = next;
    }
    for (const step of path) joinedTo.set(step, id);
    return id;
  };
  for (const edge of edges.filter((edge) => sourceOf(edge) !== OUTSIDE)) {
    const [caller, callee] = [rootOf(sourceOf(edge)), rootOf(edge.to)];
    if (caller !== callee) joinedTo.set(callee, caller);
  }
  /** @type {Map<string, Edge[]>} */
  const byRoot = new Map();
  for (const edge of edges) {
    const root = rootOf(edge.to);
    if (!byRoot.get(root)?.push(edge)) byRoot.set(root, [edge]);
  }
  return [...byRoot.values()];
}

/** @param {Edge[]} group */
const isChain = (group) => group.some((edge) => edge.from !== null);
/** @param {Edge[]} group */
const callsOf = (group) => group.reduce((sum, edge) => sum + edge.calls, 0);
/** @type {(a: Edge, b: Edge) => number} */
const byName = (a, b) => (edgeKey(a) < edgeKey(b) ? -1 : 1);
/** @param {Edge[]} group */
export const groupKey = (group) => group[0]?.to ?? "";

/**
 * The busiest chains, then the busiest functions that nothing but outside calls. Their order is by size and
 * name, so that the picture holds still.
 * @param {Edge[]} edges
 * @param {string} [focus] Only the group of this function.
 */
export function chooseChains(edges, focus) {
  const touches = (/** @type {Edge} */ edge) => edge.to === focus || edge.from === focus;
  const all = groups(edges).filter((group) => !focus || group.some(touches));
  all.sort((a, b) => callsOf(b) - callsOf(a));
  const wanted = [...all.filter(isChain), ...all.filter((group) => !isChain(group)).slice(0, MAX_LONE_FUNCTIONS)];
  const ranked = wanted.flatMap((group) => group.toSorted((a, b) => +touches(b) - +touches(a) || b.calls - a.calls));
  const shown = ranked.slice(0, MAX_EDGES).sort(byName);
  const chains = groups(shown).sort((a, b) => b.length - a.length || (groupKey(a) < groupKey(b) ? -1 : 1));
  return { chains, leftOut: all.flat().length - shown.length };
}
