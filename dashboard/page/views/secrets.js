// Secrets: their names and who uses them. A value goes in, and never comes back.

import { change, DEFAULT_NAMESPACE, watchFunctions, watchSecrets, withQuery } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, plural } from "../core/format.js";
import { filter } from "../core/route.js";
import { button, empty, functionLink, heading, loaded } from "../parts/basics.js";
import { ask, tell } from "../parts/dialog.js";
import { contentOf, field, input, search, textarea, textOf } from "../parts/fields.js";
import { pagedTable } from "../parts/table.js";

const MAX_USERS_SHOWN = 3;
const MAX_BYTES = 1 << 20;

/** @typedef {{ name: string, namespace: string, users: string[] | undefined }} Secret */

/** @type {import("../parts/table.js").Column<Secret>[]} */
const COLUMNS = [
  { title: "Secret", cell: ({ name }) => h("span.name", { title: name }, name), order: ({ name }) => name },
  { title: "Namespace", class: "quiet wide", cell: ({ namespace }) => namespace, order: ({ namespace }) => namespace },
  { title: "Used by", class: "fill users wide", cell: usersOf },
  {
    title: "Actions",
    class: "controls",
    cell: (secret) => [button("Replace", () => askForValue(secret)), button("Delete", () => askToDelete(secret))],
  },
];

/** @param {Secret} secret */
function usersOf({ users }) {
  if (!users?.length) return users && h("span.quiet", "No function");
  const more = users.length - MAX_USERS_SHOWN;
  return [users.slice(0, MAX_USERS_SHOWN).map(functionLink), more > 0 && h("span.quiet", `and ${count(more)} more`)];
}

export function secretsPage() {
  const functions = watchFunctions().value;
  /** @type {Map<string, string[]>} */
  const usersBySecret = new Map();
  for (const { id, namespace, secrets } of functions?.values() ?? []) {
    for (const key of (secrets ?? []).map((name) => `${namespace}/${name}`)) {
      if (!usersBySecret.get(key)?.push(id)) usersBySecret.set(key, [id]);
    }
  }
  const keyOf = (/** @type {{ name: string, namespace: string }} */ { name, namespace }) => `${namespace}/${name}`;
  const list = loaded(watchSecrets(), "the secrets", (all) => {
    if (!all.length) return empty("No secrets yet", "A function that lists a secret reads it as a file.");
    const rows = all
      .filter((secret) => keyOf(secret).toLowerCase().includes(filter("q").trim().toLowerCase()))
      .map((secret) => ({ ...secret, users: functions && (usersBySecret.get(keyOf(secret)) ?? []) }));
    return [
      h("div.toolbar", search("q", "Find a secret")),
      rows.length
        ? pagedTable("Secrets", COLUMNS, rows, keyOf)
        : empty("No secret matches", "The search looks at names and namespaces."),
    ];
  });
  const create = button("New secret", () => askForValue(), { class: "primary" });
  return [heading("Secrets", "Values are never shown", create), h("div.panel", list)];
}

/** @param {Secret} [old] */
function askForValue(old) {
  const fixed = { required: true, readonly: Boolean(old) };
  ask({
    title: old ? `Replace ${old.name}` : "New secret",
    verb: old ? "Replace" : "Create",
    content: () => [
      h(
        "div.halves",
        field("Name", input("name", { ...fixed, value: old?.name })),
        field("Namespace", input("namespace", { ...fixed, value: old?.namespace ?? DEFAULT_NAMESPACE })),
      ),
      field(
        "Value",
        textarea("value", "", { rows: 4, autofocus: Boolean(old) }),
        "Stored exactly as typed, with any spaces and line breaks.",
      ),
      field("Or a file", input("file", { type: "file" })),
    ],
    act: async (form) => {
      const [name, namespace] = [textOf(form, "name").trim(), textOf(form, "namespace").trim()];
      const content = contentOf(form, "value");
      if (!content.size) throw new Error("Type a value, or choose a file that is not empty.");
      if (content.size > MAX_BYTES) throw new Error("A secret holds at most 1 MiB.");
      const bytes = new Uint8Array(await content.arrayBuffer());
      const rawValue = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
      await change(old ? "PUT" : "POST", withQuery("/system/secrets", { namespace }), { name, namespace, rawValue });
      tell(`${old ? "Replaced" : "Created"} ${name}.`);
    },
  });
}

/** @param {Secret} secret */
function askToDelete({ name, namespace, users }) {
  const effect = users?.length
    ? ` It is used by ${plural(users.length, "function")}, whose new replicas will not start.`
    : "";
  ask({
    title: `Delete ${name}?`,
    verb: "Delete",
    destroys: true,
    content: () => h("p", `Its value cannot be brought back.${effect}`),
    act: async () => {
      await change("DELETE", withQuery("/system/secrets", { namespace }), { name, namespace });
      tell(`Deleted ${name}.`);
    },
  });
}
