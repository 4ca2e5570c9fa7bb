// What the views read from the gateway, and how they change it.

import { polled, refresh } from "./poll.js";
import { Refusal, request } from "./session.js";

export const DEFAULT_NAMESPACE = "openfaas-fn";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/**
 * Leaves out what is empty.
 * @param {string} path
 * @param {Query} query
 */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : path;
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function read(path, signal) {
  return (await request(path, { signal })).json();
}

/**
 * @param {string} path
 * @param {Query} [query]
 * @param {{ once?: boolean }} [options]
 */
export function watch(path, query = {}, options = {}) {
  const target = withQuery(path, query);
  return polled(target, (signal) => read(target, signal), options);
}

/**
 * Returns the answer's text, which holds any warnings.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
export async function change(method, path, body) {
  // A stock provider may pull an image before it answers.
  const signal = AbortSignal.timeout(330_000);
  try {
    return (await (await request(path, { method, body: JSON.stringify(body), signal })).text()).trim();
  } finally {
    refresh();
  }
}

/**
 * For a route that a stock provider need not have.
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function readIfServed(path, signal) {
  try {
    return await read(path, signal);
  } catch (error) {
    if (error instanceof Refusal && [404, 405, 501].includes(error.status)) return undefined;
    throw error;
  }
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<string[]>}
 */
async function readNamespaces(signal) {
  const names = await readIfServed("/system/namespaces", signal);
  return names?.length ? names : [""];
}

/**
 * @param {string} path
 * @param {AbortSignal} signal
 */
async function readEverywhere(path, signal) {
  const lists = (await readNamespaces(signal)).map(async (namespace) => {
    /** @type {{ name: string, namespace?: string }[]} */
    const items = (await read(withQuery(path, { namespace }), signal)) ?? [];
    return items.map((item) => ({ ...item, namespace: item.namespace || namespace || DEFAULT_NAMESPACE }));
  });
  return (await Promise.all(lists)).flat();
}

/** @returns {Polled<Map<string, FunctionStatus>>} */
export function watchFunctions() {
  return polled("functions", async (signal) => {
    const statuses = await readEverywhere("/system/functions", signal);
    const identified = statuses.map((status) => ({ ...status, id: `${status.name}.${status.namespace}` }));
    return new Map(identified.map((status) => [status.id, status]));
  });
}

export function watchSecrets() {
  return polled("secrets", (signal) => readEverywhere("/system/secrets", signal));
}

/**
 * The levels of isolation that a function can have where the provider runs it.
 * @returns {Polled<string[]>}
 */
export function watchLevels() {
  const load = async (/** @type {AbortSignal} */ signal) => {
    /** @type {{ isolation?: { level: string, remedy: string | null }[] } | undefined} */
    const machine = await readIfServed("/system/machine", signal);
    return (machine?.isolation ?? []).filter(({ remedy }) => !remedy).map(({ level }) => level);
  };
  return polled("levels", load, { once: true });
}

/** @returns {Polled<Live>} */
export function watchLive() {
  return watch("/system/live");
}

/**
 * @param {Query} query
 * @returns {Polled<Call[]>}
 */
export function watchCalls(query) {
  return watch("/system/live/calls", { ...query, hops: true });
}

/**
 * The bytes of a body, as they come.
 * @param {Response} response
 * @returns {AsyncGenerator<Uint8Array>}
 */
export async function* pieces(response) {
  const reader = response.body?.getReader();
  try {
    for (let next = await reader?.read(); next && !next.done; next = await reader?.read()) yield next.value;
  } finally {
    reader?.cancel().catch(() => {});
  }
}
