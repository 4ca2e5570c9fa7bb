// The address after `#` names the view and its filters. It never starts a change: any page can link here.

import { withQuery } from "./api.js";
import { redraw } from "./screen.js";

export function route() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path, steps: path.split("/"), query: new URLSearchParams(query.join("?")) };
}

/** @param {string} name */
export function filter(name) {
  return route().query.get(name) ?? "";
}

/**
 * Goes back to the first page, unless `page` is among the changes.
 * @param {import("./api.js").Query} changes
 */
export function setFilters(changes) {
  const { path, query } = route();
  history.replaceState(null, "", withQuery(`#/${path}`, { ...Object.fromEntries(query), page: "", ...changes }));
  redraw();
}

/**
 * @param {string} id
 * @param {string} [tab]
 */
export function functionAddress(id, tab) {
  return `#/functions/${encodeURIComponent(id)}${tab ? `/${tab}` : ""}`;
}
