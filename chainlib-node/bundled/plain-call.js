"use strict";
/** Recognises the arguments of `fetch` that need none of the standard's rarer steps. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.plainCall = plainCall;
exports.isStream = isStream;
const node_stream_1 = require("node:stream");
const METHODS = new Set(["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]);
const OPTIONS = new Set(["method", "headers", "body", "signal", "redirect", "duplex"]);
const REDIRECT_MODES = new Set([undefined, "follow", "manual", "error"]);
/** The built-in `fetch` refuses these, or changes other headers because of them. */
const SPECIAL_HEADER = /^(host|connection|keep-alive|upgrade|expect|transfer-encoding|content-length|range|if-.*|sec-.*|__proto__)$/;
/** The request that the built-in `fetch` would send, or nothing if only the built-in one can tell. */
function plainCall(url, init) {
    if (url.username || url.password || Object.getPrototypeOf(init) !== Object.prototype)
        return undefined;
    for (const option in init)
        if (!OPTIONS.has(option))
            return undefined;
    const { method = "GET", body = null, signal, duplex } = init;
    if (!METHODS.has(method) || !REDIRECT_MODES.has(init.redirect))
        return undefined;
    if (signal !== undefined && signal !== null && !(signal instanceof AbortSignal))
        return undefined;
    if (body !== null && (method === "GET" || method === "HEAD"))
        return undefined;
    if (duplex !== undefined && duplex !== "half")
        return undefined;
    const headers = {
        accept: "*/*",
        "accept-language": "*",
        "user-agent": "node",
        "accept-encoding": "gzip, deflate",
    };
    if (init.headers !== undefined) {
        for (const [name, value] of new Headers(init.headers)) {
            if (SPECIAL_HEADER.test(name) || name === "set-cookie")
                return undefined;
            headers[name] = value;
        }
    }
    let payload;
    if (body === null) {
        payload = null;
    }
    else if (typeof body === "string") {
        payload = body;
        headers["content-type"] ??= "text/plain;charset=UTF-8";
    }
    else if (body instanceof URLSearchParams) {
        payload = body.toString();
        headers["content-type"] ??= "application/x-www-form-urlencoded;charset=UTF-8";
    }
    else if (body instanceof Uint8Array) {
        // A copy, since the author may reuse the buffer as soon as `fetch` returns.
        payload = Buffer.from(body);
    }
    else if (duplex !== undefined && isUnreadStream(body)) {
        payload = body;
    }
    else {
        return undefined;
    }
    return { method, headers, body: payload };
}
function isStream(body) {
    return typeof body === "object" && body !== null && Symbol.asyncIterator in body;
}
function isUnreadStream(body) {
    return isStream(body) && !body.locked && !node_stream_1.Readable.isDisturbed(body);
}
