"use strict";
/** Decides which URLs are the gateway's, and which way each is reached. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.toUrl = toUrl;
exports.locate = locate;
exports.qfaasGateway = qfaasGateway;
const door_js_1 = require("./door.js");
const IN_CLUSTER = "http://gateway.openfaas:8080";
const SERVICE_HOST = /^gateway((-external)?\.openfaas(\.svc(\.cluster\.local)?)?)?\.?(:8080|:8443)?$/;
const LOOPBACK_HOST = /^(localhost|127\.0\.0\.1|\[::1\]):(8080|8443)$/;
const HOLDS_CALL_PATH = /\/(function|async-function|chain)\//;
const CALL_PATH = new RegExp(`^${HOLDS_CALL_PATH.source}`);
const API_PATH = /^\/(system\/|healthz)/;
const LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?";
const NAME = new RegExp(`^${LABEL}(?:\\.${LABEL})?(?=$|[/?#])`);
const HOST_AND_PORT = /^[^/]+:\d+$/;
const SCHEME = /^\s*[a-z][a-z0-9+.-]*:/i;
let cached;
/** Turns a function's name, a path at the gateway or a whole URL into a URL. */
function toUrl(callee) {
    if (SCHEME.test(callee)) {
        try {
            return new URL(callee);
        }
        catch (cause) {
            throw new TypeError(`Failed to parse URL from ${callee}`, { cause });
        }
    }
    const { base } = settings();
    const name = NAME.exec(callee)?.[0];
    if (name !== undefined || CALL_PATH.test(callee)) {
        const url = new URL(name === undefined ? base + callee : `${base}/function/${callee}`);
        // Dot segments must not lead away from the function that was named.
        const path = url.href.startsWith(base) ? url.href.slice(base.length) : "";
        if (name === undefined ? CALL_PATH.test(path) : /^\/function\/([^/?#]*)/.exec(path)?.[1] === name)
            return url;
    }
    throw new TypeError(`${JSON.stringify(callee)} names no function: write NAME or NAME.NAMESPACE, in lower-case letters, digits ` +
        "and inner hyphens, then any path and query; or write a whole URL");
}
/** The way to this origin and request target, or nothing if they are not the gateway's. */
function locate(origin, path) {
    const { protocol, host } = origin;
    if (protocol !== "http:" && protocol !== "https:")
        return undefined;
    // Before the settings are read, so that a mistake in them fails no call to another host.
    if (!HOLDS_CALL_PATH.test(path) && !SERVICE_HOST.test(host))
        return undefined;
    const { door, aliases, onLoopback } = settings();
    const written = `${protocol}//${host}`;
    let rest;
    for (const alias of aliases) {
        const below = (written + path).startsWith(alias) ? (written + path).slice(alias.length) : "";
        if (CALL_PATH.test(below))
            rest = below;
    }
    if (rest === undefined && SERVICE_HOST.test(host) && !API_PATH.test(path))
        rest = path;
    const loopback = rest === undefined && LOOPBACK_HOST.test(host) && CALL_PATH.test(path);
    if (loopback && onLoopback)
        rest = path;
    if (rest !== undefined && door !== undefined)
        return { door, host: door.host ?? host, path: door.prefix + rest, rest };
    return rest !== undefined || loopback ? { door: door_js_1.Door.asWritten(written), host, path, rest: rest ?? path } : undefined;
}
/** The way to the qfaas gateway, if the environment names one. Any other gateway may be stock OpenFaaS. */
function qfaasGateway() {
    return settings().door;
}
function settings() {
    return (cached ??= readSettings());
}
function readSettings() {
    const { QFAAS_SOCKET: socket, QFAAS_PROXY: proxy } = process.env;
    if (socket) {
        // These only add spellings, so a mistake in one fails no call.
        const aliases = ["QFAAS_GATEWAY_URL", "QFAAS_GATEWAY", "OPENFAAS_URL"].flatMap((name) => parse(name) ?? []);
        return { base: IN_CLUSTER, door: door_js_1.Door.atSocket("handler", socket), aliases, onLoopback: true };
    }
    const gateway = urlIn("QFAAS_GATEWAY");
    const onLoopback = gateway !== undefined && LOOPBACK_HOST.test(new URL(gateway).host);
    if (proxy) {
        const proxyUrl = SCHEME.test(proxy) || HOST_AND_PORT.test(proxy) ? urlIn("QFAAS_PROXY") : undefined;
        const door = proxyUrl === undefined ? door_js_1.Door.atSocket("proxy", proxy) : door_js_1.Door.atUrl("proxy", proxyUrl);
        const base = gateway ?? proxyUrl ?? IN_CLUSTER;
        return { base, door, aliases: [base, proxyUrl ?? base], onLoopback };
    }
    if (gateway !== undefined) {
        return { base: gateway, door: door_js_1.Door.atUrl((0, door_js_1.ordinaryRoute)(gateway), gateway), aliases: [gateway], onLoopback };
    }
    const base = urlIn("OPENFAAS_URL") ?? IN_CLUSTER;
    return { base, aliases: [base] };
}
function urlIn(variable) {
    const url = parse(variable);
    if (url === undefined && process.env[variable]) {
        throw new TypeError(`${variable} must be an http:// or https:// URL with no password or query`);
    }
    return url;
}
function parse(variable) {
    const value = process.env[variable] ?? "";
    // faas-cli takes the one without a scheme, and `qfaas proxy` reports the other so.
    const bare = (variable === "OPENFAAS_URL" || variable === "QFAAS_PROXY") && !value.includes("://");
    const text = bare ? `http://${value}` : value;
    const url = URL.canParse(text) ? new URL(text) : undefined;
    if (url === undefined || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search)
        return undefined;
    return url.origin + url.pathname.replace(/\/+$/, "");
}
