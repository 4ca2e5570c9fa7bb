// The page's start: which view the address names, inside the frame that all share.

import { h } from "./core/dom.js";
import { route } from "./core/route.js";
import { redraw, show } from "./core/screen.js";
import { session } from "./core/session.js";
import { empty, heading } from "./parts/basics.js";
import { dismissDialog } from "./parts/dialog.js";
import { callsPage } from "./views/calls.js";
import { frame } from "./views/frame.js";
import { functionPage } from "./views/function.js";
import { functionsPage } from "./views/functions.js";
import { loginPage } from "./views/login.js";
import { overviewPage } from "./views/overview.js";
import { queuesPage } from "./views/queues.js";
import { secretsPage } from "./views/secrets.js";

/** @type {import("./views/frame.js").Section[]} */
const SECTIONS = [
  { path: "", title: "Overview", view: overviewPage },
  { path: "functions", title: "Functions", view: (id, tab) => (id ? functionPage(id, tab) : functionsPage()) },
  { path: "calls", title: "Calls", view: callsPage },
  { path: "queues", title: "Queues", view: queuesPage },
  { path: "secrets", title: "Secrets", view: secretsPage },
];

function page() {
  if (!session.token) {
    dismissDialog();
    return loginPage();
  }
  const [path, id = "", tab = ""] = route().steps;
  const section = SECTIONS.find((section) => section.path === path);
  const content = section?.view(id, tab) ?? [
    heading("Not found", null),
    empty("There is no such page", h("a", { href: "#/" }, "Go to the overview")),
  ];
  return frame(SECTIONS, section, `${path}/${id}`, content);
}

addEventListener("hashchange", () => {
  dismissDialog();
  redraw();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const box = document.querySelector("input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !(box instanceof HTMLElement)) return;
  event.preventDefault();
  box.focus();
});

show(/** @type {Element} */ (document.getElementById("page")), page);
