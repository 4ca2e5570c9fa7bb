// The login, and the requests that carry it. The token is in `sessionStorage`, which belongs to this port and
// this tab. A cookie would be sent to the functions on the host's other ports.

import { redraw } from "./screen.js";

const STORED = "qfaas-session";

export const session = {
  token: sessionStorage.getItem(STORED),
  /** Whether the gateway has ended the last login. */
  expired: false,
};

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} text
   */
  constructor(status, text) {
    super(text.trim().slice(0, 4000) || `The gateway answered ${status}.`);
    this.status = status;
  }
}

/** @param {unknown} thrown */
export function asError(thrown) {
  if (!(thrown instanceof Error)) return new Error(String(thrown));
  if (thrown.name === "TimeoutError") return new Error("The gateway did not answer in time.");
  if (thrown instanceof SyntaxError) return new Error("The gateway's answer is not JSON.");
  return thrown instanceof TypeError ? new Error("The gateway cannot be reached.", { cause: thrown }) : thrown;
}

/**
 * Throws a `Refusal` unless the answer is a success.
 * @param {string} path
 * @param {RequestInit} [options]
 */
export async function request(path, options = {}) {
  const { token } = session;
  const headers = { "Content-Type": "application/json", ...(token && { "X-Qfaas-Session": token }) };
  const response = await fetch(path, { ...options, headers, redirect: "error" });
  if (response.ok) return response;
  if (response.headers.get("X-Qfaas-Error") === "not-signed-in" && token && token === session.token) {
    remember(null);
    session.expired = true;
  }
  throw new Refusal(response.status, await response.text());
}

/** @param {{ user?: string, password?: string }} login */
export async function signIn(login) {
  const response = await request("/session", { method: "POST", body: JSON.stringify(login) });
  remember((await response.json()).token);
}

export async function signOut() {
  // The token is forgotten here even if the gateway is away.
  await request("/session", { method: "DELETE", signal: AbortSignal.timeout(5000) }).catch(() => {});
  remember(null);
}

/** @param {string | null} token */
function remember(token) {
  Object.assign(session, { token, expired: false });
  if (token) sessionStorage.setItem(STORED, token);
  else sessionStorage.removeItem(STORED);
  redraw();
}
