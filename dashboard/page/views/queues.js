// Async calls: each function's backlog, and the dead letters.

import { change, pieces, watch } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, duration, moment, NONE, plural, readable, shortName, size } from "../core/format.js";
import { polled } from "../core/poll.js";
import { filter, setFilters } from "../core/route.js";
import { asError, request } from "../core/session.js";
import {
  badge,
  button,
  empty,
  facts,
  functionLink,
  heading,
  loaded,
  panel,
  statusTone,
  verbatim,
} from "../parts/basics.js";
import { ask, tell } from "../parts/dialog.js";
import { pagedTable, table } from "../parts/table.js";

const PAGE_LETTERS = 50;
const MAX_SHOWN_BYTES = 64 << 10;

/** @type {Record<string, Tone>} */
const TONES = { queued: "quiet", running: "busy", retrying: "warn", succeeded: "good", dead: "bad" };

/** @param {AsyncCall} call */
const pathOf = ({ id }) => `/system/async/calls/${encodeURIComponent(id)}`;

/** @type {import("../parts/table.js").Column<QueueStatus>[]} */
const QUEUES = [
  { title: "Function", cell: (queue) => functionLink(queue.function), order: (queue) => queue.function },
  { title: "Queue", class: "fill quiet wide", cell: ({ queue }) => queue },
  { title: "Pending", class: "number", cell: ({ pending }) => count(pending), order: ({ pending }) => pending },
  { title: "Running", class: "number wide", cell: ({ running }) => count(running), order: ({ running }) => running },
  {
    title: "Oldest",
    class: "number wide",
    cell: ({ oldestSeconds }) => (oldestSeconds ? duration(1000 * oldestSeconds) : NONE),
    order: ({ oldestSeconds }) => oldestSeconds,
  },
  {
    title: "Dead",
    class: "number",
    cell: ({ dead, function: id }) =>
      dead &&
      button(count(dead), () => setFilters({ function: id, after: "" }), {
        class: "link",
        title: `Show those of ${shortName(id)}`,
      }),
    order: ({ dead }) => dead,
  },
];

/** @type {import("../parts/table.js").Column<AsyncCall>[]} */
const LETTERS = [
  { title: "Function", cell: (call) => functionLink(call.function) },
  { title: "Call id", class: "fill wide", cell: ({ callId }) => h("code", callId) },
  { title: "Last answer", class: "wide", cell: lastAnswer },
  { title: "Attempts", class: "number wider", cell: ({ attempts }) => count(attempts) },
  { title: "Gave up", class: "quiet wider", cell: ({ finishedAt }) => moment(finishedAt) },
  {
    title: "Actions",
    class: "controls",
    cell: (call) => [
      button("Inspect", () => inspect(call)),
      button("Replay", () =>
        attempt(change("POST", `${pathOf(call)}/replay`), `Queued the call to ${shortName(call.function)} again.`),
      ),
      button("Delete", () => askToDelete(call)),
    ],
  },
];

export function queuesPage() {
  /** @type {Polled<{ queues: QueueStatus[] }>} */
  const backlog = watch("/system/async/queues");
  const queues = (/** @type {{ queues: QueueStatus[] }} */ { queues }) =>
    queues.length
      ? pagedTable("Queues", QUEUES, queues, (queue) => queue.function)
      : empty("Nothing is queued", [
          "A POST to ",
          h("code", "/async-function/NAME"),
          " waits here until its function has room.",
        ]);
  return [
    heading("Queues", "Async calls"),
    panel("Backlog", null, loaded(backlog, "the queues", queues)),
    deadLetters(),
  ];
}

function deadLetters() {
  const [only, after] = [filter("function"), filter("after")];
  /** @type {Polled<{ calls: AsyncCall[], next?: string }>} */
  const page = watch("/system/async/calls", { state: "dead", limit: PAGE_LETTERS, function: only, after });
  const { calls = [], next } = page.value ?? {};
  const turn = (/** @type {string} */ label, /** @type {string | undefined} */ to, /** @type {boolean} */ disabled) =>
    button(label, () => setFilters({ after: to }), { disabled });
  const list = () => [
    calls.length
      ? table("Dead letters", LETTERS, calls, ({ id }) => id)
      : empty(
          after || next ? "None on this page" : "No dead letters",
          "A queued call that fails for good is kept here, to be replayed.",
        ),
    (after || next) && h("footer.pager", turn("First", "", !after), turn("Next", next, !next)),
  ];
  const aside = [
    only &&
      button(`Only ${shortName(only)}: show all`, () => setFilters({ function: "", after: "" }), { class: "plain" }),
    calls.length > 1 && button(`Replay these ${calls.length}`, () => askToReplay(calls)),
  ];
  return panel("Dead letters", aside, loaded(page, "the dead letters", list));
}

/** @param {AsyncCall} call */
function lastAnswer({ lastStatus, lastError }) {
  const label = [lastStatus, lastError].filter(Boolean).join(" ");
  return label && badge({ label, tone: statusTone(lastStatus ?? 500) });
}

/** @param {AsyncCall} call */
export function asyncFacts(call) {
  return facts([
    ["State", badge({ label: call.state, tone: TONES[call.state] ?? "quiet" })],
    ["Id", h("code", call.id)],
    ["Accepted", moment(call.acceptedAt)],
    ["Attempts", call.attempts],
    ["Last answer", lastAnswer(call)],
    ["Next attempt", call.nextAttemptAt && moment(call.nextAttemptAt)],
    ["Callback", call.callback],
  ]);
}

/** @param {AsyncCall} call */
export function cancelButton(call) {
  const cancel = () => attempt(change("POST", `${pathOf(call)}/cancel`), "Cancelled the call.");
  return ["queued", "running", "retrying"].includes(call.state) && button("Cancel the call", cancel);
}

/**
 * @param {Promise<unknown>} changed
 * @param {string} success
 */
function attempt(changed, success) {
  changed.then(
    () => tell(success),
    (error) => tell(asError(error).message, "bad"),
  );
}

/** @param {AsyncCall} call */
function inspect(call) {
  const readBody = async (/** @type {AbortSignal} */ signal) => {
    /** @type {number[]} */
    let bytes = [];
    for await (const piece of pieces(await request(`${pathOf(call)}/body`, { signal }))) {
      bytes = [...bytes, ...piece.subarray(0, MAX_SHOWN_BYTES - bytes.length)];
      if (bytes.length === MAX_SHOWN_BYTES) break;
    }
    return readable(Uint8Array.from(bytes));
  };
  const head = (/** @type {AsyncCall} */ { request }) => {
    const lines = Object.entries(request?.headers ?? {}).flatMap(([name, values]) =>
      values.map((value) => `${name}: ${value}`),
    );
    return verbatim("Request", [`POST ${request?.path ?? "/"}`, ...lines].join("\n"));
  };
  const cut = call.bodyBytes > MAX_SHOWN_BYTES ? `, of which the first ${size(MAX_SHOWN_BYTES)}` : "";
  ask({
    title: `A call to ${shortName(call.function)}`,
    content: () => [
      asyncFacts(call),
      loaded(watch(pathOf(call), {}, { once: true }), "the request", head),
      h("h3", `Body: ${size(call.bodyBytes)}${cut}`),
      loaded(polled(`body ${call.id}`, readBody, { once: true }), "the body", (text) => text && verbatim("Body", text)),
    ],
  });
}

/** @param {AsyncCall[]} calls */
function askToReplay(calls) {
  const left = [...calls];
  ask({
    title: `Replay ${plural(calls.length, "dead letter")}?`,
    verb: "Replay",
    content: () => h("p", "Each is queued again with its ids, headers and callback, and starts at attempt 1."),
    act: async () => {
      // After a failure, another try goes on with the next.
      for (let call = left.shift(); call; call = left.shift()) await change("POST", `${pathOf(call)}/replay`);
      tell("Queued the calls again.");
    },
  });
}

/** @param {AsyncCall} call */
function askToDelete(call) {
  ask({
    title: "Delete this dead letter?",
    verb: "Delete",
    destroys: true,
    content: () =>
      h("p", `The call to ${shortName(call.function)} is forgotten, with its body, and cannot be replayed.`),
    act: async () => {
      await change("DELETE", pathOf(call));
      tell("Deleted the dead letter.");
    },
  });
}
