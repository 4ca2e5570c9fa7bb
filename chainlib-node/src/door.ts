/** A way to the gateway, with its kept-alive connections. */

import { readFileSync } from "node:fs";
import http from "node:http";
import type https from "node:https";
import type { Duplex } from "node:stream";
import { urlToHttpOptions } from "node:url";

/** How a call left this process: over QUIC by the worker's `handler` or by `qfaas proxy`, or by ordinary HTTP. */
export type Route = "handler" | "proxy" | "http" | "https";

export function ordinaryRoute(url: string): Route {
  return url.startsWith("https:") ? "https" : "http";
}

// As in the built-in fetch: less than servers usually wait, so that no call meets a closing connection.
const IDLE_TCP_MS = 4000;
const MAX_IDLE_CONNECTIONS = 64;

const byOrigin = new Map<string, Door>();
let warned = false;

export class Door {
  private constructor(
    readonly route: Route,
    readonly agent: http.Agent,
    /** The options of `http.request` that say where to connect. */
    readonly address: Readonly<https.RequestOptions>,
    /** The `Host` header, where it does not follow from the call's URL. */
    readonly host?: string,
    readonly prefix = "",
  ) {
    const connect = agent.createConnection.bind(agent);
    agent.createConnection = (options, callback) => {
      if (this.ordinary) warnOnce();
      const socket = connect(options, callback);
      if (socket) outliveRefusedWrites(socket);
      return socket;
    };
  }

  /** Whether calls go by HTTP/1.1 all the way to the gateway. */
  get ordinary(): boolean {
    return this.route === "http" || this.route === "https";
  }

  static atSocket(route: Route, socketPath: string): Door {
    const agent = new http.Agent({ keepAlive: true, maxFreeSockets: MAX_IDLE_CONNECTIONS });
    return new Door(route, agent, { protocol: "http:", socketPath });
  }

  static atUrl(route: Route, text: string): Door {
    const url = new URL(text);
    const { protocol, hostname } = urlToHttpOptions(url);
    const options = { keepAlive: true, maxFreeSockets: MAX_IDLE_CONNECTIONS, timeout: IDLE_TCP_MS };
    const secure = protocol === "https:";
    const agent = secure ? new (loadHttps().Agent)({ ...options, ca: readAuthority() }) : new http.Agent(options);
    const address = { protocol, host: hostname, port: Number(url.port || (secure ? 443 : 80)) };
    return new Door(route, agent, address, url.host, url.pathname.replace(/\/$/, ""));
  }

  /** Ordinary HTTP to one of the gateway's usual origins, which are few. */
  static asWritten(origin: string): Door {
    let door = byOrigin.get(origin);
    if (door === undefined) byOrigin.set(origin, (door = Door.atUrl(ordinaryRoute(origin), origin)));
    return door;
  }

  /** Adds the remedy to the error of a connection that could not be made. */
  explain(error: NodeJS.ErrnoException): Error {
    if (error.syscall === "connect" && this.route === "handler") {
      error.message += ": can't reach this worker's request handler, which QFAAS_SOCKET names";
    } else if (error.syscall === "connect" && this.route === "proxy") {
      error.message += ": start `qfaas proxy` where QFAAS_PROXY says, or unset that variable";
    } else if (error.syscall === "getaddrinfo") {
      error.message += ": outside a worker, set QFAAS_GATEWAY to the gateway's URL";
    } else if (/^(UNABLE_TO_(VERIFY|GET)|SELF_SIGNED|DEPTH_ZERO)/.test(error.code ?? "")) {
      error.message += ": set QFAAS_CA to the file of the authority that signed the gateway's certificate";
    }
    return error;
  }
}

/** TLS takes milliseconds to load, and a worker's calls don't use it. */
export function loadHttps(): typeof https {
  // eslint-disable-next-line @typescript-eslint/no-require-imports
  return require("node:https") as typeof https;
}

function readAuthority(): Buffer | undefined {
  const file = process.env.QFAAS_CA;
  try {
    return file ? readFileSync(file) : undefined;
  } catch (cause) {
    throw new TypeError(`QFAAS_CA must name a readable PEM file: ${(cause as Error).message}`, { cause });
  }
}

function warnOnce(): void {
  if (warned) return;
  warned = true;
  process.emitWarning("qfaas is calling the gateway by ordinary HTTP, not QUIC", {
    code: "QFAAS_HTTP",
    detail: "Outside a qfaas worker, run `qfaas proxy` and set QFAAS_PROXY to use QUIC.",
  });
}

/**
 * A peer may answer before it has read the whole body, and close. Node would drop the connection at the
 * next write, with that answer unread. So such a write never completes, and the reading side ends the call.
 */
function outliveRefusedWrites(socket: Duplex): void {
  type Done = (error?: NodeJS.ErrnoException | null) => void;
  const unlessRefused =
    (done: Done): Done =>
    (error) => {
      if (socket.readableEnded || (error?.code !== "EPIPE" && error?.code !== "ECONNRESET")) done(error);
      else socket.once("end", () => socket.destroy());
    };
  const write = socket._write.bind(socket);
  const writev = socket._writev?.bind(socket);
  socket._write = (chunk, encoding, done) => write(chunk, encoding, unlessRefused(done));
  if (writev) socket._writev = (chunks, done) => writev(chunks, unlessRefused(done));
}
