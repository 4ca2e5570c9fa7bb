/** Agents for axios, and for any other client built on `node:http`. */

import { errorMonitor } from "node:events";
import http from "node:http";
import type https from "node:https";

import { addContext, type HeaderFields } from "./context.js";
import { loadHttps } from "./door.js";
import { guardRequest } from "./redirects.js";
import { locate, type Target } from "./target.js";

/** Node calls this on every agent, though its types leave it out. */
interface Queue {
  addRequest(request: http.ClientRequest, options: https.RequestOptions): void;
}

/**
 * Agents that send calls to the gateway the way that `fetch` does. `options` are for all other hosts.
 *
 * ```js
 * const functions = axios.create({ baseURL: "http://gateway:8080/function/", ...agents() });
 * ```
 */
export function agents(options?: https.AgentOptions): { httpAgent: http.Agent; httpsAgent: https.Agent } {
  const settings = { keepAlive: true, timeout: 5000, ...options };
  return {
    httpAgent: divert(new http.Agent(settings), "http:"),
    httpsAgent: divert(new (loadHttps().Agent)(settings), "https:"),
  };
}

function divert<T extends http.Agent>(agent: T, protocol: string): T {
  const queue = agent as T & Queue;
  const toOthers = queue.addRequest.bind(agent);
  queue.addRequest = (request, options) => {
    const written = urlOf(request, options, protocol);
    const target = options.socketPath ? undefined : targetOf(request, written);
    if (target === undefined) {
      guardRequest(request, written);
      return toOthers(request, options);
    }
    const { door } = target;
    if (!request.headersSent) {
      request.path = target.path;
      request.setHeader("host", target.host);
      request.removeHeader("proxy-authorization");
      const headers = request.getHeaders() as HeaderFields;
      addContext(headers);
      for (const [name, value] of Object.entries(headers)) {
        if (value !== undefined && !request.hasHeader(name)) request.setHeader(name, value);
      }
    }
    request.on(errorMonitor, (error: Error) => door.explain(error));
    (door.agent as http.Agent & Queue).addRequest(request, { ...door.address, headers: { host: target.host } });
  };
  return agent;
}

function urlOf({ path }: http.ClientRequest, options: https.RequestOptions, protocol: string): string {
  const host = options.host?.includes(":") ? `[${options.host}]` : options.host;
  return path.startsWith("/") ? `${protocol}//${host ?? ""}:${options.port ?? ""}${path}` : path;
}

function targetOf({ path }: http.ClientRequest, written: string): Target | undefined {
  if (!URL.canParse(written)) return undefined;
  const url = new URL(written);
  // A whole URL as the path is meant for an HTTP proxy, which a call through the handler has no use for.
  const proxied = !path.startsWith("/");
  const target = locate(url, proxied ? url.pathname + url.search : path);
  return proxied && target?.door.ordinary ? undefined : target;
}
