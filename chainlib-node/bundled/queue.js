"use strict";
/** Calls that the gateway stores and runs later. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.enqueue = enqueue;
exports.status = status;
exports.cancel = cancel;
const call_error_js_1 = require("./call-error.js");
const fetch_js_1 = require("./fetch.js");
const invoke_js_1 = require("./invoke.js");
const target_js_1 = require("./target.js");
/** What the gateway calls itself, and what OpenFaaS's queue worker calls it. */
const GATEWAY_FOR_CALLBACKS = "http://gateway:8080";
const FUNCTION_PATH = /^\/(async-)?function\//;
const ID = /^[\w-]{1,128}$/;
const FINAL_STATES = ["succeeded", "dead", "cancelled"];
/**
 * Has the gateway store a call and run it later, at least once. Returns its id once it is stored.
 *
 * ```js
 * const id = await enqueue("render", { page: 7 }, { callback: "https://example.com/done" });
 * ```
 */
async function enqueue(callee, body, options = {}) {
    const url = (0, target_js_1.toUrl)(String(callee));
    const path = pathAtGateway(url) ?? "";
    if (!FUNCTION_PATH.test(path)) {
        throw new TypeError(`${(0, invoke_js_1.label)(callee)} can't be queued: it is not a function at the gateway`);
    }
    const base = url.origin + (url.pathname + url.search).slice(0, -path.length);
    const headers = new Headers(options.headers);
    if (options.callback !== undefined)
        headers.set("x-callback-url", callbackUrl(options.callback));
    const init = (0, invoke_js_1.toInit)(body, { headers, signal: options.signal });
    const response = await (0, fetch_js_1.fetch)(base + path.replace(FUNCTION_PATH, "/async-function/"), { ...init, redirect: "manual" });
    // Stock OpenFaaS has only the second.
    const id = response.headers.get("x-qfaas-async-id") ?? response.headers.get("x-call-id");
    if (response.status !== 202 || id === null)
        throw await (0, call_error_js_1.failure)((0, invoke_js_1.label)(callee), response);
    await response.arrayBuffer();
    return id;
}
/** Asks after a queued call. An id that the gateway does not know throws a `CallError`. */
async function status(id, options = {}) {
    const response = await ask("GET", id, options);
    if (response.status !== 200)
        throw await (0, call_error_js_1.failure)("status()", response);
    const fields = (await response.json());
    return { ...fields, finished: FINAL_STATES.includes(fields.state) };
}
/** Stops a queued call, even while it runs. Returns `false` if it had succeeded or died already. */
async function cancel(id, options = {}) {
    const response = await ask("DELETE", id, options);
    const isLate = response.headers.get("x-qfaas-error") === "call-finished";
    if (response.status !== 202 && !isLate)
        throw await (0, call_error_js_1.failure)("cancel()", response);
    await response.arrayBuffer();
    return !isLate;
}
function ask(method, id, { headers, signal }) {
    if (typeof id !== "string" || !ID.test(id)) {
        throw new TypeError(`${JSON.stringify(id)} is not the id of a queued call: pass what enqueue() returned`);
    }
    return (0, fetch_js_1.fetch)(`/async-function/${id}`, { method, headers, signal, redirect: "manual" });
}
/** This process's way to the gateway means nothing to the gateway, and in a worker may hold a secret. */
function callbackUrl(callback) {
    const url = (0, target_js_1.toUrl)(String(callback));
    const path = pathAtGateway(url);
    return path === undefined ? url.href : GATEWAY_FOR_CALLBACKS + path;
}
function pathAtGateway(url) {
    return (0, target_js_1.locate)(url, url.pathname + url.search)?.rest;
}
