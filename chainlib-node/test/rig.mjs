// A server that reports what it received, on a Unix socket as the handler and on TCP as everybody else.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import http from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { after, afterEach, beforeEach } from "node:test";
import zlib from "node:zlib";

import fence from "./fence.cjs";

export const GATEWAY = "http://gateway:8080";
export const ELSEWHERE = "http://elsewhere.test";
export const CONTEXT = {
  "x-call-id": "call-1",
  traceparent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
  tracestate: "vendor=1",
  baggage: "user=7",
  "x-qfaas-chain": "a.openfaas-fn",
};

/** Emits `held` with the response of each request to `.../hold`, which the test then ends. */
export const events = new EventEmitter();
/** Every request so far. `by` is `socket` or `tcp`. */
export const received = [];

const TRICKS = {
  status: (query, _body, response) => response.writeHead(Number(query.get("code"))).end(query.get("say") ?? ""),
  redirect: (query, _body, response) =>
    response.writeHead(Number(query.get("code") ?? 302), { location: query.get("to") ?? "redirect" }).end("moved"),
  echo: (query, body, response, request) =>
    response.setHeader("content-type", query.get("type") ?? request.headers["content-type"] ?? "").end(body),
  cookies: (_query, _body, response) =>
    response
      .setHeader("set-cookie", ["a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "b=2"])
      .setHeader("x-twice", ["1", "2"])
      .setHeader("x-latin", "caf\xe9")
      .end(),
  coded(query, _body, response) {
    const coding = query.get("as");
    const encode = { gzip: zlib.gzipSync, deflate: zlib.deflateSync, br: zlib.brotliCompressSync }[coding] ?? String;
    response.setHeader("content-encoding", coding).end(encode("squeezed ".repeat(50_000)));
  },
  large: (_query, _body, response) => response.end(Buffer.alloc(3_000_000, "0123456789")),
  hints(_query, _body, response) {
    response.writeEarlyHints({ link: "</a.css>; rel=preload" });
    response.end("after the hints");
  },
  cut: (_query, _body, response) => response.write("part", () => response.destroy()),
  silent: (_query, _body, response) => response.destroy(),
  hold: (_query, _body, response) => events.emit("held", response),
};

async function serve(by, request, response) {
  const url = new URL(request.url, GATEWAY);
  const trick = url.pathname.split("/").at(-1);
  const headers = Object.fromEntries(Object.entries(request.headers).sort());
  // Only some versions of the built-in fetch send this.
  delete headers["sec-fetch-mode"];
  // These two end at the handler.
  delete headers.connection;
  response.removeHeader("connection");
  const seen = { by, method: request.method, target: request.url, headers };
  received.push(seen);
  response.sendDate = false;
  if (trick === "duplex") return request.pipe(response);
  if (trick === "unread") return events.emit("held", response);
  if (trick === "hasty")
    return response.writeHead(413, { connection: "close" }).end("too much", () => request.socket.destroy());
  let body = await buffer(request).catch(() => undefined);
  if (body === undefined) return events.emit("upload cut");

  const boundary = /boundary=(.*)/.exec(seen.headers["content-type"])?.[1];
  if (boundary) {
    seen.headers["content-type"] = seen.headers["content-type"].replace(boundary, "BOUNDARY");
    body = Buffer.from(body.toString().replaceAll(boundary, "BOUNDARY"));
  }
  seen.body = body.length < 1000 ? body.toString() : createHash("sha256").update(body).digest("hex");
  if (Object.hasOwn(TRICKS, trick)) return TRICKS[trick](url.searchParams, body, response, request);
  response.setHeader("content-type", "application/json").end(JSON.stringify({ ...seen, by: undefined }));
}

/** Starts a server that stops with the test file. Without a `path`, it is on a port that the fence lets through. */
export async function listen(listener, path) {
  const server = http.createServer(listener).listen(path ?? { host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  server.unref().on("connection", (socket) => socket.unref());
  const { port } = server.address();
  if (port) fence.hosts.set(`127.0.0.1:${port}`, port);
  return { server, port, url: `http://127.0.0.1:${port}` };
}

// The servers don't keep the process alive, so this does while a test runs.
let patience;
beforeEach(() => void (patience = setTimeout(() => assert.fail("the test did not end"), 60_000)));
afterEach(() => clearTimeout(patience));

const folder = mkdtempSync(join(tmpdir(), "qfaas-"));
after(() => rmSync(folder, { recursive: true }));

export const socket = join(folder, "socket");
export const handler = await listen((...pair) => serve("socket", ...pair), socket);
export const tcp = await listen((...pair) => serve("tcp", ...pair));
for (const host of ["gateway:8080", "gateway.openfaas:8080", "elsewhere.test:80", "127.0.0.1:8080"]) {
  fence.hosts.set(host, tcp.port);
}

for (const name of Object.keys(process.env)) {
  if (/^(QFAAS_|OPENFAAS_|(https?|all|no)_proxy$)/i.test(name)) delete process.env[name];
}
process.env.QFAAS_SOCKET = socket;

/** Starts a call to `.../hold`, and returns it with the server's side of it. */
export async function held(start) {
  const arrival = once(events, "held");
  const call = start();
  call.catch(() => {});
  const [response] = await arrival;
  return { call, response, closed: once(response, "close") };
}

export function contextOf({ headers }) {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => name in CONTEXT || name.startsWith("x-qfaas-")));
}
