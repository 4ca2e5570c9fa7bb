// The controls of forms and filters.

import { h } from "../core/dom.js";
import { filter, setFilters } from "../core/route.js";
import { button } from "./basics.js";

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/**
 * @param {string} label
 * @param {View} control
 * @param {string} [hint]
 */
export function field(label, control, hint) {
  const id = `field-${control.props.name}`;
  const props = { ...control.props, id, "aria-describedby": hint && `${id}-hint` };
  const note = hint && h("small", { id: `${id}-hint` }, hint);
  return h("div.field", { key: id }, h("label", { for: id }, label), { ...control, props }, note);
}

/**
 * @param {string} name
 * @param {Record<string, unknown>} [props]
 */
export const input = (name, props) => h("input", { name, ...VERBATIM, ...props });

/**
 * @param {string} name
 * @param {string} text
 * @param {Record<string, unknown>} [props]
 */
export const textarea = (name, text, props) => h("textarea", { name, rows: 3, ...VERBATIM, ...props }, text);

/**
 * @param {string} name
 * @param {[value: string, label: string][]} choices
 * @param {string} [chosen]
 * @param {Record<string, unknown>} [props]
 */
export function select(name, choices, chosen, props) {
  const option = (/** @type {string[]} */ [value, label]) =>
    h("option", { key: value, value, selected: value === chosen }, label);
  return h("select", { name, ...props }, choices.map(option));
}

/**
 * @param {FormData} form
 * @param {string} name
 */
export const textOf = (form, name) => String(form.get(name) ?? "");

/**
 * The chosen file if there is one, and else what was typed.
 * @param {FormData} form
 * @param {string} name
 */
export function contentOf(form, name) {
  const file = form.get("file");
  return file instanceof File && file.name ? file : new Blob([textOf(form, name)]);
}

/** @param {(form: FormData) => unknown} use */
export function submitting(use) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    use(new FormData(/** @type {HTMLFormElement} */ (event.target)));
  };
}

/**
 * A search box whose text is a filter in the address.
 * @param {string} name
 * @param {string} label
 */
export function search(name, label) {
  return input(name, {
    type: "search",
    placeholder: label,
    "aria-label": label,
    oninput: (/** @type {{ target: HTMLInputElement }} */ { target }) => setFilters({ [name]: target.value }),
    drawn: (/** @type {HTMLInputElement} */ box) => box.value === filter(name) || (box.value = filter(name)),
  });
}

/**
 * Buttons of which one is pressed, as a filter in the address.
 * @param {string} name
 * @param {string} label
 * @param {[value: string, label: string][]} choices
 */
export function segments(name, label, choices) {
  const choice = (/** @type {[string, string]} */ [value, text]) =>
    button(text, () => setFilters({ [name]: value }), { key: value, "aria-pressed": String(filter(name) === value) });
  return h("div.segments", { role: "group", "aria-label": label }, choices.map(choice));
}
