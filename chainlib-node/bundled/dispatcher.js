"use strict";
/** Sends undici's calls to the gateway, and so those of the built-in `fetch`. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.dispatcher = dispatcher;
exports.dispatchToOthers = dispatchToOthers;
exports.dispatchToGateway = dispatchToGateway;
const node_querystring_1 = require("node:querystring");
const delivery_js_1 = require("./delivery.js");
const exchange_js_1 = require("./exchange.js");
const redirects_js_1 = require("./redirects.js");
const target_js_1 = require("./target.js");
/**
 * Wraps an undici dispatcher. Calls to the gateway go the way that `fetch` takes, and `others` gets the rest.
 *
 * ```js
 * undici.setGlobalDispatcher(qfaas.dispatcher(new undici.Agent()));
 * ```
 */
function dispatcher(others) {
    if (typeof others?.dispatch !== "function") {
        throw new TypeError("dispatcher() takes the undici dispatcher for other hosts, such as `new undici.Agent()`");
    }
    const ours = (options, handler) => dispatchToGateway(options, handler) !== undefined || dispatchToOthers(others, options, handler);
    // `request`, `stream`, `compose` and the rest stay those of the author's own undici, and call this `dispatch`.
    return new Proxy(others, { get: (target, key) => (key === "dispatch" ? ours : Reflect.get(target, key)) });
}
function dispatchToOthers(others, options, handler) {
    // A `Client` or a `Pool` knows its origin, so a request need not name it.
    const origin = options.origin === undefined ? "http://unnamed.invalid" : new URL(options.origin).origin;
    return others.dispatch(options, (0, redirects_js_1.guardHandler)(handler, origin + options.path));
}
/** Makes the call if it is to the gateway, and returns its target. */
function dispatchToGateway(options, handler) {
    if (options.origin === undefined)
        return undefined;
    const query = options.query ? (0, node_querystring_1.stringify)(options.query) : "";
    const target = (0, target_js_1.locate)(new URL(options.origin), query ? `${options.path}?${query}` : options.path);
    const tunnel = Boolean(options.upgrade) || options.method === "CONNECT";
    if (target === undefined || (tunnel && target.door.ordinary))
        return undefined;
    new delivery_js_1.Delivery(handler).start(() => {
        if (tunnel)
            throw new Error(`a call through the ${target.door.route} can't be upgraded: send a plain request`);
        const { method, headersTimeout, bodyTimeout } = options;
        try {
            const headers = toFields(options.headers);
            return new exchange_js_1.Exchange(target, {
                method,
                headers,
                body: toPayload(options.body, headers),
                headersTimeout,
                bodyTimeout,
            });
        }
        catch (error) {
            const refusal = (0, exchange_js_1.asError)(error);
            if (!refusal.code?.startsWith("UND_"))
                refusal.code = "UND_ERR_INVALID_ARG";
            throw refusal;
        }
    });
    return target;
}
/** undici takes an object, an iterable of pairs, or a flat array of names and values. */
function toFields(headers) {
    const fields = Object.create(null);
    const flat = Array.isArray(headers) && !Array.isArray(headers[0]);
    const given = (headers ?? {});
    const pairs = Symbol.iterator in given ? given : Object.entries(given);
    const list = flat ? headers : [...pairs].flat();
    for (let at = 0; at < list.length; at += 2) {
        const name = String(list[at]).toLowerCase();
        if (list[at + 1] === undefined)
            continue;
        if (/^(transfer-encoding|keep-alive|upgrade|expect)$/.test(name))
            throw new Error(`invalid ${name} header`);
        const values = [fields[name] ?? [], list[at + 1] ?? ""].flat().map(String);
        fields[name] = values.length === 1 ? values[0] : values;
    }
    return fields;
}
function toPayload(body, headers) {
    if (body === undefined || body === null || typeof body === "string")
        return body ?? null;
    if (ArrayBuffer.isView(body))
        return new Uint8Array(body.buffer, body.byteOffset, body.byteLength);
    if (body instanceof ArrayBuffer)
        return new Uint8Array(body);
    if (body instanceof Blob) {
        if (body.type)
            headers["content-type"] ??= body.type;
        headers["content-length"] ??= String(body.size);
        return body.stream();
    }
    if (body[Symbol.toStringTag] === "FormData") {
        // Node's own Response encodes only Node's own FormData.
        const form = new FormData();
        for (const [name, value] of body)
            form.append(name, value);
        const encoded = new Response(form);
        headers["content-type"] ??= encoded.headers.get("content-type") ?? undefined;
        return encoded.body;
    }
    if (typeof body === "object" && (Symbol.asyncIterator in body || Symbol.iterator in body))
        return body;
    throw new Error("body must be a string, bytes, a Blob, a FormData, a stream or an iterable");
}
