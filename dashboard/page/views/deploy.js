// Deploying a new function, and editing one.

import { change, DEFAULT_NAMESPACE, watchLevels } from "../core/api.js";
import { h } from "../core/dom.js";
import { functionAddress } from "../core/route.js";
import { button, empty } from "../parts/basics.js";
import { ask, tell } from "../parts/dialog.js";
import { field, input, select, textarea, textOf } from "../parts/fields.js";

const NAME = {
  required: true,
  pattern: "[a-z0-9]([a-z0-9\\-]{0,61}[a-z0-9])?",
  title: "Lower-case letters, digits and inner hyphens",
};

const ISOLATION = "com.qfaas.isolation";

export const deployButton = () => button("Deploy", () => askToDeploy(), { class: "primary" });

export function noFunctions() {
  const advice = [
    "Deploy one here or with ",
    h("code", "faas-cli"),
    ", or start with ",
    h("code", "qfaas up -f stack.yml"),
    ".",
  ];
  return empty(
    "No functions yet",
    advice,
    button("Deploy a function", () => askToDeploy()),
  );
}

/**
 * `NAME=value` on each line. A value that one line could not give back is in JSON's quotes.
 * @param {Record<string, string> | null | undefined} pairs
 */
export function linesOf(pairs) {
  const written = (/** @type {string} */ value) => (/^["\s]|\s$|[\r\n]/.test(value) ? JSON.stringify(value) : value);
  return Object.entries(pairs ?? {})
    .map(([name, value]) => `${name}=${written(value)}`)
    .join("\n");
}

/**
 * @param {string} text
 * @param {string} label
 */
function pairsOf(text, label) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => {
    const [, name, value = ""] = /^\s*([^=]+?)\s*=\s*(.*?)\s*$/s.exec(line) ?? [];
    if (!name) throw new Error(`${label}: "${line}" is not NAME=value.`);
    try {
      return [name, value.startsWith('"') ? JSON.parse(value) : value];
    } catch {
      throw new Error(`${label}: the value of ${name} begins with a quote, so it must be a JSON string.`);
    }
  });
  return Object.fromEntries(pairs);
}

/**
 * Without the one that the provider adds, and the level, which is shown by itself.
 * @param {FunctionStatus} [status]
 */
export function ownLabels(status) {
  const labels = Object.entries(status?.labels ?? {});
  return Object.fromEntries(labels.filter(([name]) => !["faas_function", ISOLATION].includes(name)));
}

/** @param {FunctionStatus} [old] */
function fields(old) {
  const level = old?.labels?.[ISOLATION] ?? "";
  /** @type {[string, string][]} */
  const levels = [...new Set(["", ...(watchLevels().value ?? []), level])].map((name) => [name, name || "Default"]);
  const fixed = { ...NAME, readonly: Boolean(old) };
  return [
    h(
      "div.halves",
      field("Name", input("service", { ...fixed, value: old?.name })),
      field("Namespace", input("namespace", { ...fixed, value: old?.namespace ?? DEFAULT_NAMESPACE })),
    ),
    field("Image", input("image", { value: old?.image, placeholder: "registry.example/team/resize:1.2" })),
    field(
      "Command",
      input("envProcess", { value: old?.envProcess }),
      "With an image, it replaces the image's own. Without one, it runs on the provider's machine.",
    ),
    h(
      "div.thirds",
      field("Isolation", select("isolation", levels, level)),
      field("Memory limit", input("memory", { value: old?.limits?.memory, placeholder: "e.g. 128Mi" })),
      field("CPU limit", input("cpu", { value: old?.limits?.cpu, placeholder: "e.g. 500m" })),
    ),
    field("Environment", textarea("envVars", linesOf(old?.envVars), { placeholder: "NAME=value" })),
    h(
      "div.halves",
      field("Labels", textarea("labels", linesOf(ownLabels(old)), { placeholder: "com.openfaas.scale.max=10" })),
      field("Annotations", textarea("annotations", linesOf(old?.annotations), { placeholder: "topic=orders" })),
    ),
    field(
      "Secrets",
      input("secrets", { value: old?.secrets?.join(", ") }),
      "Names in the same namespace, with commas between.",
    ),
  ];
}

/**
 * An update replaces the whole definition, so what the form does not show is sent back as it was.
 * @param {FormData} form
 * @param {FunctionStatus} [old]
 */
function deployment(form, old) {
  const typed = (/** @type {string} */ name) => textOf(form, name).trim();
  // A box of one line drops the line breaks of what it is given.
  const isOldCommand = typed("envProcess") === old?.envProcess?.replace(/[\r\n]/g, "").trim();
  const level = typed("isolation");
  const [memory, cpu] = [typed("memory") || undefined, typed("cpu") || undefined];
  return {
    service: typed("service"),
    namespace: typed("namespace"),
    image: typed("image"),
    envProcess: isOldCommand ? old?.envProcess : typed("envProcess"),
    envVars: pairsOf(typed("envVars"), "Environment"),
    labels: { ...pairsOf(typed("labels"), "Labels"), ...(level && { [ISOLATION]: level }) },
    annotations: pairsOf(typed("annotations"), "Annotations"),
    secrets: typed("secrets")
      .split(/[\s,]+/)
      .filter(Boolean),
    constraints: old?.constraints,
    limits: memory || cpu ? { memory, cpu } : undefined,
    requests: old?.requests,
    readOnlyRootFilesystem: old?.readOnlyRootFilesystem,
  };
}

/** @param {FunctionStatus} [old] */
export function askToDeploy(old) {
  const hasCommand = old?.envProcess || old?.envVars?.fprocess || old?.envVars?.function_process;
  if (old && !hasCommand && ["", "none"].includes(old.image ?? "")) {
    const advice = "It has no image or command, and the API carries no source. Change it in its stack file.";
    return ask({ title: `${old.name} cannot be edited here`, content: () => h("p", advice) });
  }
  ask({
    title: old ? `Edit ${old.name}` : "Deploy a function",
    verb: old ? "Update" : "Deploy",
    content: () => fields(old),
    act: async (form) => {
      const wanted = deployment(form, old);
      const warnings = await change(old ? "PUT" : "POST", "/system/functions", wanted);
      tell(`${old ? "Updated" : "Deployed"} ${wanted.service}. ${warnings}`.trim(), warnings ? "warn" : "good");
      if (!old) location.hash = functionAddress(`${wanted.service}.${wanted.namespace}`);
    },
  });
}
