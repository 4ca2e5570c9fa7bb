import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { Readable } from "node:stream";
import { test } from "node:test";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { fetch } from "qfaas";

import { events, handler, held, received } from "./rig.mjs";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

const MIB = 1024 * 1024;
const upload = (body) => ({ method: "POST", body, duplex: "half" });

/** Offers 256 MiB, and counts what was taken. */
function plenty() {
  const source = Readable.from(
    (function* () {
      for (; source.taken < 256 * MIB; source.taken += MIB / 16) yield Buffer.alloc(MIB / 16);
    })(),
    { objectMode: false },
  );
  return Object.assign(source, { taken: 0 });
}

async function untilStalled(source) {
  for (let before = -1; before !== source.taken; await sleep(100)) before = source.taken;
  return source.taken;
}

// An option that only the built-in fetch knows takes a call the long way.
for (const [way, more] of Object.entries({ plain: {}, general: { cache: "default" } })) {
  test(`${way}: the answer streams while the request still does`, async () => {
    const { readable, writable } = new TransformStream();
    const writer = writable.getWriter();
    writer.write(Buffer.from("ping"));
    const reader = (await fetch("f/duplex", { ...upload(readable), ...more })).body.getReader();
    assert.equal(Buffer.from((await reader.read()).value).toString(), "ping");
    writer.write(Buffer.from("pong"));
    assert.equal(Buffer.from((await reader.read()).value).toString(), "pong");
    await writer.close();
    assert.equal((await reader.read()).done, true);
  });

  test(`${way}: an abort before the answer cancels the call`, async () => {
    const stop = new AbortController();
    const { call, closed } = await held(() => fetch("f/hold", { signal: stop.signal, ...more }));
    stop.abort();
    await assert.rejects(call, { name: "AbortError" });
    await closed;
  });

  test(`${way}: an abort within the answer fails its body with the reason`, async () => {
    const stop = new AbortController();
    const { call, response, closed } = await held(() => fetch("f/hold", { signal: stop.signal, ...more }));
    response.write("first");
    const reader = (await call).body.getReader();
    await reader.read();
    stop.abort(new RangeError("enough"));
    await assert.rejects(reader.read(), { name: "RangeError", message: "enough" });
    await closed;
  });

  test(`${way}: cancelling the body cancels the call`, async () => {
    const { call, response, closed } = await held(() => fetch("f/hold", more));
    response.write("first");
    await (await call).body.cancel();
    await closed;
    assert.equal(response.writableEnded, false);
  });

  test(`${way}: an answer that nobody reads is not taken into memory`, async () => {
    const { call, response } = await held(() => fetch("f/hold", more));
    const source = plenty();
    source.pipe(response);
    const { body } = await call;
    assert.ok((await untilStalled(source)) < 16 * MIB);
    await body.cancel();
  });

  test(`${way}: a body that fails is cut, and not ended`, async () => {
    const cut = once(events, "upload cut");
    const arrived = once(handler.server, "request");
    async function* failing() {
      yield Buffer.from("start");
      await arrived;
      throw new Error("the disk broke");
    }
    await assert.rejects(fetch("f", { ...upload(failing()), ...more }), { message: "fetch failed" });
    await cut;
  });

  test(`${way}: an answer that comes before the body was read is returned`, async () => {
    for (const body of [Buffer.alloc(8 * MIB), plenty()]) {
      const response = await fetch("f/hasty", { ...upload(body), ...more });
      assert.deepEqual([response.status, await response.text()], [413, "too much"]);
    }
  });
}

test("a body is read no faster than the callee takes it, and is closed with the call", async () => {
  const source = plenty();
  const stop = new AbortController();
  const { response } = await held(() => fetch("f/unread", { ...upload(source), signal: stop.signal }));
  assert.ok((await untilStalled(source)) < 16 * MIB);
  const closed = new Promise((resolve) => source.on("close", resolve));
  stop.abort();
  await closed;
  response.destroy();
});

test("a body of another length than it declares fails the call", async () => {
  for (const length of ["2", "9"]) {
    const init = { ...upload(new Blob(["four"]).stream()), headers: { "content-length": length } };
    await assert.rejects(fetch("f", init), { message: "fetch failed" });
  }
});

test("a timeout is a TimeoutError", async () => {
  await assert.rejects(fetch("f/hold", { signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });
});

test("a reader may bring its own buffer", async () => {
  const reader = (await fetch("f/echo", { method: "POST", body: "abc" })).body.getReader({ mode: "byob" });
  assert.deepEqual([...(await reader.read(new Uint8Array(8))).value], [97, 98, 99]);
  assert.equal((await reader.read(new Uint8Array(8))).done, true);
});

test("a buffer may be reused as soon as fetch returns", async () => {
  const body = Buffer.from("before");
  const call = fetch("f/echo", { method: "POST", body });
  body.fill("x");
  assert.equal(await (await call).text(), "before");
});

test("calls share a connection and leave nothing on their signal, even with the answers unread", async () => {
  const { signal } = new AbortController();
  const connections = new Set();
  handler.server.on("request", (request) => connections.add(request.socket));
  for (let count = 0; count < 30; count++) {
    await fetch("f", { signal });
    await nextTurn();
  }
  assert.equal(connections.size, 1);
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("a call whose kept connection breaks is not repeated", async () => {
  await (await fetch("f")).text();
  received.length = 0;
  await assert.rejects(fetch("f/silent"), { message: "fetch failed" });
  assert.equal(received.length, 1);
});

test("a response that is dropped unread frees its connection", async () => {
  const collecting = setInterval(collectGarbage, 20);
  const { response, closed } = await held(() => fetch("f/hold").then(() => {}));
  response.write("never read");
  await closed;
  clearInterval(collecting);
  assert.equal(response.writableEnded, false);
});

test("a body outlives its response", async () => {
  const { call, response } = await held(() => fetch("f/hold").then(({ body }) => body));
  response.write("first, ");
  const body = await call;
  for (let count = 0; count < 3; count++) await sleep(10).then(collectGarbage);
  response.end("last");
  assert.equal(await new Response(body).text(), "first, last");
});

test("an abort fails a body that has arrived but is unread", async () => {
  const stop = new AbortController();
  const response = await fetch("f", { signal: stop.signal });
  await nextTurn();
  stop.abort();
  await assert.rejects(response.text(), { name: "AbortError" });
});

test("one signal serves many calls at once without a warning", async () => {
  const warnings = [];
  process.on("warning", (warning) => warnings.push(warning.message));
  const { signal } = new AbortController();
  await Promise.all(Array.from({ length: 30 }, async () => (await fetch("f", { signal })).text()));
  assert.deepEqual(warnings, []);
});
