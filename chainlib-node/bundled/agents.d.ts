/** Agents for axios, and for any other client built on `node:http`. */
import http from "node:http";
import type https from "node:https";
/**
 * Agents that send calls to the gateway the way that `fetch` does. `options` are for all other hosts.
 *
 * ```js
 * const functions = axios.create({ baseURL: "http://gateway:8080/function/", ...agents() });
 * ```
 */
export declare function agents(options?: https.AgentOptions): {
    httpAgent: http.Agent;
    httpsAgent: https.Agent;
};
