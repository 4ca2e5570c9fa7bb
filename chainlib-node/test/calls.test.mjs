// Names, invoke and fanOut. Chains need the real gateway, and are tested with it.
import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";

import { CallError, chain, fanOut, fetch, invoke } from "qfaas";

import fence from "./fence.cjs";
import { ELSEWHERE, events, held, received } from "./rig.mjs";

test("every usual spelling of the gateway goes through the handler", async () => {
  const hosts = ["gateway", "GATEWAY.openfaas", "gateway.openfaas.svc", "gateway.openfaas.svc.cluster.local"];
  const origins = [
    ...hosts,
    "gateway.openfaas.svc.cluster.local.",
    "gateway-external.openfaas",
    "localhost",
    "127.0.0.1",
    "[::1]",
  ]
    .flatMap((host) => [`http://${host}:8080`, `https://${host}:8443`])
    .concat("http://gateway", "");
  for (const callee of ["a.shop/b?c=d#e", ...origins.map((origin) => `${origin}/function/a.shop/b?c=d`)]) {
    const response = await fetch(callee);
    assert.deepEqual([response.route, (await response.json()).target], ["handler", "/function/a.shop/b?c=d"], callee);
  }
  assert.deepEqual(fence.dialled, []);
});

test("lookalikes, and the gateway's own API, are left to the built-in fetch", async () => {
  const others = [
    "gateway.example.test:8080/function/a",
    "notgateway:8080/function/a",
    "gateway:9090/function/a",
    "localhost:3000/function/a",
    "localhost:8080/admin",
    "gateway.openfaas.svc:8080/system/functions",
  ];
  received.length = 0;
  for (const other of others) {
    await assert.rejects(fetch(`http://${other}`), ({ cause }) => /the test has no server/.test(cause.message));
  }
  assert.deepEqual(received, []);
});

test("what names no function is refused with the right form", async () => {
  const bad = ["", "Pricing", "a_b", "-a", "a.b.c", "a b", "a".repeat(64), "/system/functions", "//x/function/a"];
  for (const callee of [...bad, "a/../b", "a/%2e%2e/%2e%2e/system/x", "/function/../system/x"]) {
    await assert.rejects(fetch(callee), { name: "TypeError", message: /names no function: write NAME/ }, callee);
  }
});

test("invoke sends values as JSON and bodies as they are, and decodes by the answer's type", async () => {
  for (const value of [{ a: ["é"] }, [1], 0, false, null, "text", ""]) {
    assert.deepEqual(await invoke("f/echo", value), value);
  }
  assert.deepEqual(await invoke("f/echo", new Uint8Array([0, 255])), Buffer.from([0, 255]));
  assert.deepEqual(await invoke("f/echo?type=application/problem%2Bjson", Readable.from(["[1,", "2]"])), [1, 2]);
  assert.equal(await invoke("f/echo?type=text/plain;charset=latin1", Buffer.from([0xe9])), "é");
  assert.equal(await invoke("f/echo?type=text/plain;charset=unheard-of", "é"), "é");
  assert.deepEqual(await invoke("f/echo?type=text/html;charset=utf-8", { a: 1 }), { a: 1 });
  for (const text of ["<p>", "[draft]", "12"]) assert.equal(await invoke("f/echo?type=text/html", text), text);
  assert.equal(await invoke("f/echo?type=text/plain", "[1]"), "[1]");
  assert.equal(await invoke("f/status?code=204"), undefined);
  const { method, headers } = await invoke("f", {}, { method: "PUT", headers: { "Content-Type": "a/b" } });
  assert.deepEqual([method, headers["content-type"]], ["PUT", "a/b"]);
  await assert.rejects(
    invoke("f", () => {}),
    /a function can't be sent/,
  );
});

test("a failed invoke names the callee but not its query, and keeps a bounded part of the answer", async () => {
  const { call, response, closed } = await held(() => invoke("http://gateway:8080/function/f/hold?token=secret"));
  response.writeHead(503, { "x-qfaas-error": "busy", "retry-after": "1" }).write("x".repeat(1_000_000));
  const error = await call.catch((thrown) => thrown);
  assert.ok(error instanceof CallError);
  assert.match(error.message, /^f\/hold failed with 503 busy: x{500}$/);
  assert.deepEqual([error.status, error.code, error.body.length], [503, "busy", 65536]);
  assert.equal(error.headers.get("retry-after"), "1");
  await closed;
});

test("a chain's steps are escaped one by one, and must be functions", async () => {
  const response = await chain(["a", "b.shop/x,y?q=1%262", "http://gateway:8080/function/c"], "body");
  assert.equal((await response.json()).target, "/chain/a,b.shop%2Fx%2Cy%3Fq%3D1%25262,c");
  await assert.rejects(chain(["a", `${ELSEWHERE}/x`]), /can't be a step/);
  await assert.rejects(chain([]), /one or more functions/);
  await assert.rejects(chain("a"), /one or more functions/);
});

test("fanOut runs as many calls as its limit and no more, and keeps their order", async () => {
  let offered = 0;
  function* calls() {
    while (offered < 9) yield [`f/hold?n=${offered++}`];
  }
  const waiting = [];
  const batches = [];
  const answerInThrees = (response) => {
    if (waiting.push(response) < 3) return;
    batches.push(offered);
    for (const one of waiting.splice(0).reverse()) one.setHeader("content-type", "text/plain").end(one.req.url.at(-1));
  };
  events.on("held", answerInThrees);
  assert.equal((await fanOut(calls(), { limit: 3 })).join(""), "012345678");
  events.off("held", answerInThrees);
  assert.deepEqual(batches, [3, 6, 9]);
  assert.deepEqual(await fanOut([]), []);
});

test("fanOut's first failure cancels the rest, unless it is to settle", async () => {
  received.length = 0;
  const running = [];
  const failTheSecond = (response) => running.push(response) === 2 && response.writeHead(500).end("broke");
  events.on("held", failTheSecond);
  await assert.rejects(fanOut(["f/hold", "f/hold", "never"], { limit: 2 }), { name: "CallError", body: "broke" });
  events.off("held", failTheSecond);
  if (!running[0].destroyed) await new Promise((resolve) => running[0].on("close", resolve));
  assert.equal(received.length, 2);

  const settled = await fanOut(["f/status?code=500", ["f/echo", "fine"], "No Name"], { limit: 1, settle: true });
  assert.deepEqual(
    settled.map(({ value, reason }) => value ?? reason.name),
    ["CallError", "fine", "TypeError"],
  );
});

test("fanOut stops at its signal, and refuses a bad limit", async () => {
  const stop = new AbortController();
  const { call, closed } = await held(() =>
    fanOut(["f/hold", "never"], { limit: 1, settle: true, signal: stop.signal }),
  );
  stop.abort();
  await assert.rejects(call, { name: "AbortError" });
  await closed;
  for (const limit of [0, -1, 1.5, NaN, "2"]) await assert.rejects(fanOut(["f"], { limit }), RangeError);
});
