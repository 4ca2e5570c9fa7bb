"use strict";
/** Agents for axios, and for any other client built on `node:http`. */
var __importDefault = (this && this.__importDefault) || function (mod) {
    return (mod && mod.__esModule) ? mod : { "default": mod };
};
Object.defineProperty(exports, "__esModule", { value: true });
exports.agents = agents;
const node_events_1 = require("node:events");
const node_http_1 = __importDefault(require("node:http"));
const context_js_1 = require("./context.js");
const door_js_1 = require("./door.js");
const redirects_js_1 = require("./redirects.js");
const target_js_1 = require("./target.js");
/**
 * Agents that send calls to the gateway the way that `fetch` does. `options` are for all other hosts.
 *
 * ```js
 * const functions = axios.create({ baseURL: "http://gateway:8080/function/", ...agents() });
 * ```
 */
function agents(options) {
    const settings = { keepAlive: true, timeout: 5000, ...options };
    return {
        httpAgent: divert(new node_http_1.default.Agent(settings), "http:"),
        httpsAgent: divert(new ((0, door_js_1.loadHttps)().Agent)(settings), "https:"),
    };
}
function divert(agent, protocol) {
    const queue = agent;
    const toOthers = queue.addRequest.bind(agent);
    queue.addRequest = (request, options) => {
        const written = urlOf(request, options, protocol);
        const target = options.socketPath ? undefined : targetOf(request, written);
        if (target === undefined) {
            (0, redirects_js_1.guardRequest)(request, written);
            return toOthers(request, options);
        }
        const { door } = target;
        if (!request.headersSent) {
            request.path = target.path;
            request.setHeader("host", target.host);
            request.removeHeader("proxy-authorization");
            const headers = request.getHeaders();
            (0, context_js_1.addContext)(headers);
            for (const [name, value] of Object.entries(headers)) {
                if (value !== undefined && !request.hasHeader(name))
                    request.setHeader(name, value);
            }
        }
        request.on(node_events_1.errorMonitor, (error) => door.explain(error));
        door.agent.addRequest(request, { ...door.address, headers: { host: target.host } });
    };
    return agent;
}
function urlOf({ path }, options, protocol) {
    const host = options.host?.includes(":") ? `[${options.host}]` : options.host;
    return path.startsWith("/") ? `${protocol}//${host ?? ""}:${options.port ?? ""}${path}` : path;
}
function targetOf({ path }, written) {
    if (!URL.canParse(written))
        return undefined;
    const url = new URL(written);
    // A whole URL as the path is meant for an HTTP proxy, which a call through the handler has no use for.
    const proxied = !path.startsWith("/");
    const target = (0, target_js_1.locate)(url, proxied ? url.pathname + url.search : path);
    return proxied && target?.door.ordinary ? undefined : target;
}
