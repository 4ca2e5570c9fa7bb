// Calling a function by hand: at once, with the answer streaming in, or through the queue.

import { watch, watchCalls } from "../core/api.js";
import { h } from "../core/dom.js";
import { duration, readable, size } from "../core/format.js";
import { Invocation, MAX_SHOWN_BYTES } from "../core/invocation.js";
import { changing, kept } from "../core/screen.js";
import { alarm, badge, button, empty, loaded, panel, statusTone, verbatim } from "../parts/basics.js";
import { contentOf, field, input, select, submitting, textarea, textOf } from "../parts/fields.js";
import { transportLabel } from "../parts/transports.js";
import { waterfall } from "../parts/waterfall.js";
import { asyncFacts, cancelButton } from "./queues.js";

const METHODS = ["POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/** @param {string} id */
export function invokeView(id) {
  const state = kept(`invoke ${id}`, (signal) => {
    const state = { isAsync: false, wasQueued: false, last: /** @type {Invocation | undefined} */ (undefined) };
    signal.addEventListener("abort", () => state.last?.stop());
    return state;
  });
  const { isAsync, last } = state;
  const send = (/** @type {FormData} */ form) => {
    const call = callOf(form, id);
    state.last?.stop();
    state.last = new Invocation();
    state.wasQueued = textOf(form, "mode") === "async";
    state.last.run(call, contentOf(form, "body"));
  };
  const onchange = changing(
    (/** @type {{ target: HTMLSelectElement }} */ { target }) => (state.isAsync = target.value === "async"),
  );
  const form = h(
    "form.stack.padded",
    { onsubmit: submitting(changing(send)), onkeydown: sendByKey },
    h(
      "div.halves",
      field(
        "Mode",
        select(
          "mode",
          [
            ["sync", "Sync, streaming"],
            ["async", "Async, queued"],
          ],
          "sync",
          { onchange },
        ),
      ),
      field(
        "Method",
        select(
          "method",
          (isAsync ? ["POST"] : METHODS).map((name) => [name, name]),
        ),
      ),
    ),
    field("Path", input("path", { placeholder: "/orders/7?verbose=1" })),
    isAsync &&
      field(
        "Callback URL",
        input("callback", { type: "url" }),
        "Optional. It gets the answer, which is not kept otherwise.",
      ),
    field("Headers", textarea("headers", "", { rows: 2, placeholder: "Name: value" })),
    field("Body", textarea("body", "", { rows: 7 }), "JSON gets its Content-Type, unless the headers give one."),
    field("Or a file", input("file", { type: "file" })),
    h(
      "div.actions",
      h("button.primary", { title: "Ctrl+Enter" }, "Send"),
      last?.stage === "open" && button("Stop", () => last.stop()),
    ),
  );
  const answer = last
    ? answerView(last)
    : empty("Nothing sent yet", "The answer appears here as it arrives, always as text.");
  return h(
    "div.columns.list-first",
    panel("Request", null, form),
    h(
      "div.stack",
      panel("Answer", last && summary(last), answer),
      last?.stage === "done" && sequel(last, state.wasQueued),
    ),
  );
}

/** @param {KeyboardEvent} event */
function sendByKey(event) {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  /** @type {HTMLFormElement} */ (event.currentTarget).requestSubmit();
}

/**
 * The gateway says what is wrong with a path or a header.
 * @param {FormData} form
 * @param {string} id
 */
function callOf(form, id) {
  const isAsync = textOf(form, "mode") === "async";
  const path = textOf(form, "path")
    .trim()
    .replace(/[^!-~]|["<>`]/gu, encodeURIComponent);
  const lines = textOf(form, "headers")
    .split("\n")
    .filter((line) => line.trim());
  const headers = lines.map((line) => {
    const [name = "", ...value] = line.split(":");
    return [name.trim(), value.join(":").trim()];
  });
  const type = typeOf(form);
  if (type && !headers.some(([name]) => name?.toLowerCase() === "content-type")) headers.push(["Content-Type", type]);
  if (textOf(form, "callback")) headers.push(["X-Callback-Url", textOf(form, "callback")]);
  const target = `/${isAsync ? "async-function" : "function"}/${id}${/^([/?]|$)/.test(path) ? "" : "/"}${path}`;
  return { method: isAsync ? "POST" : textOf(form, "method"), target, headers };
}

/**
 * OpenFaaS's Node template parses a body only by its type.
 * @param {FormData} form
 */
function typeOf(form) {
  const content = contentOf(form, "body");
  if (content instanceof File || !content.size) return content.type;
  try {
    if (typeof JSON.parse(textOf(form, "body")) === "object") return "application/json";
  } catch {
    // It is not JSON.
  }
  return "text/plain; charset=utf-8";
}

/** @param {Invocation} call */
function summary(call) {
  const { head, stage, bytes, elapsedMs } = call;
  const transport = call.header("x-qfaas-transport");
  const progress = {
    open: head ? "Streaming" : "Waiting",
    done: duration(elapsedMs),
    stopped: "Stopped",
    failed: "Failed",
  };
  return [
    transport && transportLabel(transport),
    head && h("span", size(bytes)),
    h("span", { role: "status" }, progress[stage]),
    head && badge({ label: `${head.status} ${head.reason}`.trim(), tone: statusTone(head.status) }),
  ];
}

/** @param {Invocation} call */
function answerView({ head, stage, error, shown, bytes }) {
  const failure = stage === "failed" && alarm(head ? "The answer broke off" : "No answer came", error);
  if (!head)
    return (
      failure ||
      (stage === "open" ? loaded({}, "the answer", () => null) : empty("Stopped", "The function may have run."))
    );
  const headers = head.headers.map(([name, value]) => `${name}: ${value}`).join("\n");
  return [
    failure,
    bytes
      ? verbatim("Body of the answer", readable(shown))
      : stage === "done" && h("p.padded.quiet", "The body is empty."),
    bytes > MAX_SHOWN_BYTES && h("footer", `The first ${size(MAX_SHOWN_BYTES)} of ${size(bytes)} are shown.`),
    h("details", h("summary", "Headers"), verbatim("Headers of the answer", headers)),
  ];
}

/**
 * What became of a queued call, or the way that another took.
 * @param {Invocation} call
 * @param {boolean} wasQueued
 */
function sequel(call, wasQueued) {
  const [asyncId, callId] = [call.header("x-qfaas-async-id"), call.header("x-call-id")];
  if (wasQueued) {
    if (!asyncId) return null;
    /** @type {Polled<AsyncCall>} */
    const queued = watch(`/system/async/calls/${encodeURIComponent(asyncId)}`);
    return panel("Queued call", queued.value && cancelButton(queued.value), loaded(queued, "the call", asyncFacts));
  }
  const trace = kept(`trace ${callId} ${call.elapsedMs}`, () => ({
    found: /** @type {Call | undefined} */ (undefined),
  }));
  if (callId) trace.found ??= watchCalls({ callId, limit: 1 }).value?.[0];
  return trace.found && panel("Waterfall", null, waterfall(trace.found));
}
