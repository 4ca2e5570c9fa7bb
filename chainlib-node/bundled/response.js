"use strict";
/** Standard `Response` objects that also say which way the call went. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.describe = describe;
exports.isPlain = isPlain;
exports.toResponse = toResponse;
const body_js_1 = require("./body.js");
const NO_BODY = new Set([204, 205, 304]);
/** Adds this package's members. With `url`, also those that the `Response` constructor can't set. */
function describe(response, route, url) {
    const clone = () => describe(Response.prototype.clone.call(response), route, url);
    Object.defineProperties(response, {
        route: { value: route },
        transport: { value: response.headers.get("x-qfaas-transport") },
        clone: { value: clone, writable: true, configurable: true },
    });
    if (url !== undefined)
        Object.defineProperties(response, { url: { value: url }, type: { value: "basic" } });
    return response;
}
/** Whether the answer is final and its body needs no decoding. */
function isPlain({ statusCode = 0, headers }) {
    const redirect = statusCode >= 300 && statusCode < 400 && statusCode !== 304;
    return statusCode >= 200 && statusCode < 600 && !redirect && headers["content-encoding"] === undefined;
}
function toResponse(answer, method, signal) {
    const { statusCode: status = 0, statusMessage: statusText, rawHeaders } = answer;
    let body = null;
    if (method === "HEAD" || NO_BODY.has(status))
        answer.resume();
    else
        body = (0, body_js_1.toStream)(answer, signal);
    const response = new Response(body, { status, statusText });
    const { headers } = response;
    for (let at = 0; at < rawHeaders.length; at += 2)
        headers.append(rawHeaders[at] ?? "", rawHeaders[at + 1] ?? "");
    return response;
}
