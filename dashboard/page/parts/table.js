// Tables that sort and turn pages, so that the document stays small however long the list is.

import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { filter, setFilters } from "../core/route.js";
import { button } from "./basics.js";

const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template R
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: R) => Content} cell
 * @property {string} [class] `number`, `fill`, `controls`; `wide` and `wider` are left out of a narrow screen.
 * @property {(row: R) => string | number} [order] Text goes from A to Z at first, and numbers from the highest.
 */

/**
 * @template R
 * @param {string} label
 * @param {Column<R>[]} columns
 * @param {R[]} rows
 * @param {(row: R) => string} keyOf
 */
export function table(label, columns, rows, keyOf) {
  const head = columns.map((column) => header(column, rows[0]));
  const line = (/** @type {R} */ row) =>
    h(
      "tr",
      { key: keyOf(row) },
      columns.map((column) => h("td", { class: column.class }, column.cell(row))),
    );
  return h("div.scroller", h("table", { "aria-label": label }, h("thead", h("tr", head)), h("tbody", rows.map(line))));
}

/**
 * The same, in the order and at the page that the address names.
 * @template R
 * @param {string} label
 * @param {Column<R>[]} columns
 * @param {R[]} rows
 * @param {(row: R) => string} keyOf
 */
export function pagedTable(label, columns, rows, keyOf) {
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(1, Math.min(Number.parseInt(filter("page")) || 1, pages));
  const [from, to] = [(page - 1) * PAGE_ROWS, Math.min(page * PAGE_ROWS, rows.length)];
  const turn = (/** @type {string} */ text, /** @type {number} */ next) =>
    button(text, () => setFilters({ page: next }), { disabled: next < 1 || next > pages });
  const place = h("span", `${count(from + 1)}–${count(to)} of ${count(rows.length)}`);
  return h(
    "div",
    table(label, columns, sorted(columns, rows).slice(from, to), keyOf),
    pages > 1 && h("footer.pager", place, turn("Previous", page - 1), turn("Next", page + 1)),
  );
}

/**
 * @template R
 * @param {Column<R>[]} columns
 * @param {R[]} rows
 */
function sorted(columns, rows) {
  const order = columns.find((column) => column.title === filter("sort"))?.order;
  if (!order) return rows;
  const sign = filter("reverse") ? -1 : 1;
  return rows.toSorted((first, second) => {
    const [a, b] = [order(first), order(second)];
    return sign * (typeof a === "number" ? Number(b) - a : collator.compare(a, String(b)));
  });
}

/**
 * @template R
 * @param {Column<R>} column
 * @param {R | undefined} sample
 */
function header({ title, order, class: kind }, sample) {
  const props = { scope: "col", class: kind };
  if (!order || !sample) return h("th", props, kind === "controls" ? h("span.unseen", title) : title);
  const [isChosen, isReversed] = [filter("sort") === title, Boolean(filter("reverse"))];
  const descends = (typeof order(sample) === "number") !== isReversed;
  const sort = () => setFilters({ sort: title, reverse: isChosen && !isReversed ? 1 : "" });
  return h("th", { ...props, "aria-sort": isChosen && (descends ? "descending" : "ascending") }, button(title, sort));
}
