// Signing in. With no password set, the page gets its token unasked.

import { watch } from "../core/api.js";
import { h } from "../core/dom.js";
import { polled } from "../core/poll.js";
import { kept, redraw } from "../core/screen.js";
import { asError, request, session, signIn } from "../core/session.js";
import { alarm, loaded } from "../parts/basics.js";
import { field, input, submitting, textOf } from "../parts/fields.js";

/** @returns {Polled<{ needsPassword: boolean }>} */
export const watchLogin = () => watch("/session", {}, { once: true });

export function loginPage() {
  document.title = "Sign in · qfaas";
  // Asked again and again, since a gateway that has restarted may now have a password.
  const wanted = polled("login wanted", async (signal) => (await request("/session", { signal })).json());
  const content = loaded(wanted, "the dashboard", ({ needsPassword }) =>
    needsPassword
      ? form()
      : loaded(
          polled("open login", () => signIn({})),
          "the dashboard",
          () => null,
        ),
  );
  const brand = h("h1.brand", h("img", { src: "/icon.svg", alt: "", width: 28, height: 28 }), "qfaas");
  return h("main.login", { key: "login" }, h("div.panel.stack", brand, content));
}

function form() {
  const attempt = kept("login attempt", () => ({ error: "" }));
  const onsubmit = submitting(async (typed) => {
    try {
      await signIn({ user: textOf(typed, "user").trim(), password: textOf(typed, "password").trim() });
    } catch (error) {
      attempt.error = asError(error).message;
      redraw();
    }
  });
  const focus = (/** @type {HTMLElement} */ box, /** @type {boolean} */ isNew) => isNew && box.focus();
  return h(
    "form.stack",
    { onsubmit },
    session.expired && h("p.quiet", { role: "status" }, "Your login has ended. Sign in again."),
    field("User", input("user", { value: "admin", required: true, autocomplete: "username" })),
    field(
      "Password",
      input("password", { type: "password", required: true, autocomplete: "current-password", drawn: focus }),
      "The API's password, from the file basic-auth-password.",
    ),
    attempt.error && alarm("Not signed in", attempt.error),
    h("button.primary", "Sign in"),
  );
}
