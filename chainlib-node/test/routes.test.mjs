// Which way a call goes in each environment. The library reads that once, so each case is a process.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import fence from "./fence.cjs";
import { CONTEXT, contextOf, received, socket, tcp } from "./rig.mjs";

/** Returns the value of an expression, or its error's messages, with what arrived and what was logged. */
async function run(variables, expression) {
  const script = `const qfaas = require("qfaas");
    const routes = async (...all) => { const found = []; for (const one of all) found.push((await qfaas.fetch(one)).route); return found; };
    (async () => ${expression})().catch((error) => error.message + " | " + error.cause?.message).then((value) => console.log(JSON.stringify(value)));`;
  const env = { TEST_HOSTS: JSON.stringify(Object.fromEntries(fence.hosts)), ...variables };
  const cwd = fileURLToPath(new URL(".", import.meta.url));
  received.length = 0;
  const { stdout, stderr } = await promisify(execFile)(process.execPath, ["-r", "./fence.cjs", "-e", script], {
    env,
    cwd,
  });
  const arrived = received.map(({ by, headers, target }) => `${by} ${headers.host}${target}`);
  return { value: JSON.parse(stdout), arrived, warnings: stderr.match(/QFAAS_HTTP/g)?.length ?? 0 };
}

const own = `127.0.0.1:${tcp.port}`;

test("with no settings, names go to the cluster's gateway by HTTP, which is said once", async () => {
  assert.deepEqual(await run({}, `routes("a", "http://gateway:8080/function/b")`), {
    value: ["http", "http"],
    arrived: ["tcp gateway.openfaas:8080/function/a", "tcp gateway:8080/function/b"],
    warnings: 1,
  });
});

test("OPENFAAS_URL and QFAAS_GATEWAY name the gateway, with any path", async () => {
  assert.deepEqual((await run({ OPENFAAS_URL: `${own}/faas/` }, `routes("a")`)).arrived, [
    `tcp ${own}/faas/function/a`,
  ]);
  const calls = `routes("a", "${tcp.url}/faas/function/b", "http://gateway:8080/function/c", "http://127.0.0.1:8080/function/d")`;
  assert.deepEqual((await run({ QFAAS_GATEWAY: `${tcp.url}/faas` }, calls)).arrived, [
    ...["a", "b", "c"].map((name) => `tcp ${own}/faas/function/${name}`),
    "tcp 127.0.0.1:8080/function/d",
  ]);
});

test("QFAAS_PROXY is a socket or a URL, and carries the gateway's URLs too", async () => {
  const calls = `routes("a", "https://faas.test/function/b")`;
  for (const [QFAAS_PROXY, by] of [
    [socket, "socket"],
    [tcp.url, "tcp"],
    [own, "tcp"],
  ]) {
    const { value, warnings } = await run({ QFAAS_PROXY, QFAAS_GATEWAY: "https://faas.test" }, calls);
    assert.deepEqual([value, warnings, received.map((seen) => seen.by)], [["proxy", "proxy"], 0, [by, by]]);
  }
});

test("in a worker, the local URL of the gateway is one more spelling", async () => {
  const variables = { QFAAS_SOCKET: socket, QFAAS_GATEWAY_URL: `${tcp.url}/secret` };
  assert.deepEqual((await run(variables, `routes("${tcp.url}/secret/function/a")`)).arrived, [
    `socket ${own}/function/a`,
  ]);
});

test("in a worker, so are the gateways that the environment names, and a bad name does no harm", async () => {
  const named = { QFAAS_SOCKET: socket, OPENFAAS_URL: "faas.test:31112", QFAAS_GATEWAY: "https://faas.test" };
  const calls = `routes("http://faas.test:31112/function/a", "https://faas.test/function/a")`;
  assert.deepEqual((await run(named, calls)).value, ["handler", "handler"]);
  assert.deepEqual((await run({ QFAAS_SOCKET: socket, QFAAS_GATEWAY: "?" }, `routes("a")`)).value, ["handler"]);
});

test("outside a worker, this machine's default ports mean the gateway only if that is where it is", async () => {
  const call = `routes("http://127.0.0.1:8080/function/a")`;
  assert.deepEqual((await run({ QFAAS_PROXY: socket }, call)).value, ["http"]);
  assert.deepEqual((await run({ QFAAS_PROXY: socket, QFAAS_GATEWAY: "https://localhost:8443" }, call)).value, [
    "proxy",
  ]);
});

test("a missing handler or proxy is an error, never another way", async () => {
  const others = { QFAAS_GATEWAY: tcp.url, OPENFAAS_URL: tcp.url };
  const inWorker = await run({ ...others, QFAAS_SOCKET: `${socket}-gone`, QFAAS_PROXY: tcp.url }, `routes("a")`);
  assert.match(inWorker.value, /can't reach this worker's request handler/);
  const outside = await run({ ...others, QFAAS_PROXY: `${socket}-gone` }, `routes("a")`);
  assert.match(outside.value, /start `qfaas proxy`/);
  assert.deepEqual([...inWorker.arrived, ...outside.arrived], []);
});

test("a bad setting is named, and fails no call to another host", async () => {
  assert.match((await run({ QFAAS_GATEWAY: "faas.test:8443" }, `routes("a")`)).value, /^QFAAS_GATEWAY must be an http/);
  const variables = { QFAAS_GATEWAY: "https://faas.test", QFAAS_CA: `${socket}.pem` };
  assert.match((await run(variables, `routes("a")`)).value, /QFAAS_CA must name a readable PEM file/);
  assert.deepEqual((await run({ QFAAS_GATEWAY: "faas.test:8443" }, `routes("http://elsewhere.test/")`)).value, [
    "http",
  ]);
});

test("a forked function takes its context from the CGI variables", async () => {
  const variables = {
    Http_X_Call_Id: CONTEXT["x-call-id"],
    Http_Traceparent: CONTEXT.traceparent,
    Http_Tracestate: CONTEXT.tracestate,
    Http_Baggage: CONTEXT.baggage,
    Http_X_Qfaas_Chain: CONTEXT["x-qfaas-chain"],
    Http_X_Qfaas_Deadline: "600000",
  };
  await run({ QFAAS_SOCKET: socket, Http_Method: "GET", ...variables }, `routes("a")`);
  const { "x-qfaas-deadline": remaining, ...rest } = contextOf(received[0]);
  assert.deepEqual(rest, CONTEXT);
  assert.ok(remaining < 600_000 && remaining > 500_000, remaining);
});

test("on stock OpenFaaS a chain goes step by step, and names the step that fails", async () => {
  const passed = await run({}, `(await qfaas.chain(["a/echo", "b/echo", "c"], { n: 1 }, { method: "PUT" })).json()`);
  assert.deepEqual([passed.value.method, passed.value.body], ["POST", '{"n":1}']);
  assert.equal(passed.value.headers["content-type"], "application/json");
  const failed = await run({}, `qfaas.chain(["a", "b/status?code=402&say=no", "c"])`);
  assert.match(failed.value, /^step 2 \(b\/status\) failed with 402: no/);
  assert.equal(failed.arrived.length, 2);
});

test("there, each step gets the headers that a qfaas gateway would give it", async () => {
  const headers = { "x-call-id": "mine", "x-timeout": "3s", accept: "a/b", authorization: "key", range: "bytes=0-1" };
  await run({}, `(await qfaas.chain(["a", "b", "c"], "", { headers: ${JSON.stringify(headers)} })).text()`);
  assert.deepEqual(
    received.map((seen) => Object.keys(headers).map((name) => seen.headers[name])),
    [
      ["mine", "3s", "a/b", "key", undefined],
      ["mine", "3s", "*/*", undefined, undefined],
      ["mine", "3s", "a/b", undefined, undefined],
    ],
  );
});

test("it can take the built-in fetch's place", async () => {
  const calls = `(globalThis.fetch = qfaas.fetch, routes("a/redirect?to=/function/b", "http://elsewhere.test/"))`;
  assert.deepEqual((await run({ QFAAS_SOCKET: socket }, calls)).value, ["handler", "http"]);
});
