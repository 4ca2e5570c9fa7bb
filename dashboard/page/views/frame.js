// What surrounds every view: the bar with the sections, the theme, and whether the figures are fresh.

import { watch } from "../core/api.js";
import { h } from "../core/dom.js";
import { polling, refresh } from "../core/poll.js";
import { changing } from "../core/screen.js";
import { signOut } from "../core/session.js";
import { alarm, button, mark } from "../parts/basics.js";
import { dialogView, noticeView } from "../parts/dialog.js";
import { select } from "../parts/fields.js";
import { watchLogin } from "./login.js";

/** @typedef {{ path: string, title: string, view: (id: string, tab: string) => Content }} Section */

const THEME = "qfaas-theme";
const { dataset } = document.documentElement;
dataset.theme = localStorage.getItem(THEME) ?? "system";

/**
 * @param {Section[]} sections
 * @param {Section | undefined} current
 * @param {string} place When it changes, the page starts at its top.
 * @param {Content} content
 */
export function frame(sections, current, place, content) {
  const link = (/** @type {Section} */ section) =>
    h("a", { href: `#/${section.path}`, "aria-current": section === current && "page" }, section.title);
  const skip = button("Skip to the content", () => document.querySelector("main")?.focus(), { class: "skip" });
  const leave = watchLogin().value?.needsPassword && button("Sign out", signOut, { class: "plain" });
  const stale = [...polling.failing].find((polled) => polled.value !== undefined)?.error;
  const atTop = (/** @type {Element} */ _main, /** @type {boolean} */ isNew) => isNew && scrollTo(0, 0);
  return [
    h(
      "header.top",
      skip,
      h("span.brand", h("img", { src: "/icon.svg", alt: "", width: 22, height: 22 }), "qfaas"),
      h("nav.tabs", { "aria-label": "Sections" }, sections.map(link)),
      h("div.actions", liveSwitch(), themeChoice(), leave),
    ),
    h(
      "main",
      { key: place, tabindex: -1, drawn: atTop },
      stale && alarm("These figures are out of date", stale.message, button("Try again", refresh)),
      content,
    ),
    about(),
    dialogView(),
    noticeView(),
  ];
}

function liveSwitch() {
  const toggle = changing(() => {
    polling.paused = !polling.paused;
    if (!polling.paused) refresh();
  });
  /** @type {[Tone, string]} */
  const [tone, label] = polling.paused
    ? ["quiet", "Paused"]
    : polling.failing.size
      ? ["bad", "Retrying"]
      : ["good", "Live"];
  const title = polling.paused ? "Resume updates" : "Pause updates";
  return h("button.plain", { type: "button", onclick: toggle, title }, mark(tone), label);
}

function themeChoice() {
  const onchange = (/** @type {{ target: HTMLSelectElement }} */ { target }) =>
    localStorage.setItem(THEME, (dataset.theme = target.value));
  /** @type {[string, string][]} */
  const themes = [
    ["system", "Auto theme"],
    ["light", "Light theme"],
    ["dark", "Dark theme"],
  ];
  return select("theme", themes, dataset.theme, { class: "plain", "aria-label": "Theme", title: "Theme", onchange });
}

function about() {
  const info = watch("/system/info", {}, { once: true }).value;
  if (!info) return null;
  const { provider, orchestration } = info.provider;
  return h(
    "footer.about",
    `qfaas ${info.version.release} · provider ${provider}${orchestration && ` (${orchestration})`}`,
  );
}
