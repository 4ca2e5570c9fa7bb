// One dialog at a time, and the notice that says how a change went.

import { h } from "../core/dom.js";
import { changing, redraw } from "../core/screen.js";
import { asError } from "../core/session.js";
import { alarm, button, mark } from "./basics.js";
import { submitting } from "./fields.js";

const NOTICE_MS = 6000;

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {() => Content} content
 * @property {string} [verb] The label of the button that acts. Without it, the dialog only shows something.
 * @property {boolean} [destroys]
 * @property {(form: FormData) => Promise<void>} [act] If it fails, the dialog stays, with what was typed.
 */

/** @type {(Question & { busy?: boolean, error?: Error }) | undefined} */
let open;
/** @type {{ text: string, tone: Tone } | undefined} */
let notice;

export const ask = changing((/** @type {Question} */ question) => (open = { ...question }));

/**
 * Good news goes by itself.
 * @param {string} text
 * @param {Tone} [tone]
 */
export function tell(text, tone = "good") {
  const told = (notice = { text, tone });
  const withdraw = changing(() => notice === told && (notice = undefined));
  if (tone === "good") setTimeout(withdraw, NOTICE_MS);
  redraw();
}

/** The element gives the focus back as it closes. */
function close() {
  document.querySelector("dialog")?.close();
}

/** @param {FormData} form */
async function submit(form) {
  const asked = open;
  if (!asked || asked.busy) return;
  Object.assign(asked, { busy: true, error: undefined });
  redraw();
  try {
    await asked.act?.(form);
    if (open === asked) close();
  } catch (error) {
    asked.error = asError(error);
    if (open !== asked) tell(asked.error.message, "bad");
  }
  asked.busy = false;
  redraw();
}

/** For when the view that asked is gone. */
export function dismissDialog() {
  open = undefined;
}

/** @type {(element: Element, isNew: boolean) => unknown} */
const reveal = (element, isNew) => isNew && element.scrollIntoView({ block: "nearest" });

let serial = 0;

export function dialogView() {
  const asked = open;
  if (!asked) return null;
  const { title, content, verb, destroys, busy, error } = asked;
  const props = {
    key: serial,
    "aria-labelledby": "dialog-title",
    onclose: changing(() => {
      serial += 1;
      if (open === asked) dismissDialog();
    }),
    drawn: (/** @type {HTMLDialogElement} */ element, /** @type {boolean} */ isNew) => isNew && element.showModal(),
  };
  const act = { class: destroys ? "danger" : "primary", "aria-disabled": busy && "true" };
  return h(
    "dialog",
    props,
    h(
      "form",
      { onsubmit: submitting(submit) },
      h("h2", { id: "dialog-title" }, title),
      h("div.stack", content()),
      error && h("div", { drawn: reveal }, alarm("That did not work", error.message)),
      h(
        "footer",
        button(verb ? "Cancel" : "Close", close, { autofocus: destroys || !verb }),
        verb && h("button", act, verb),
      ),
    ),
  );
}

export function noticeView() {
  const dismiss = button(
    "Dismiss",
    changing(() => (notice = undefined)),
    { class: "plain" },
  );
  return h(
    "div.notices",
    { role: "status" },
    notice && h("div.notice", mark(notice.tone), h("p", notice.text), dismiss),
  );
}
