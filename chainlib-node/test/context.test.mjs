import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { createRequire } from "node:module";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import * as otel from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { BasicTracerProvider } from "@opentelemetry/sdk-trace-base";
import express from "express";
import { fanOut, fetch, invoke, withContext } from "qfaas";

import { CONTEXT, contextOf, ELSEWHERE, listen, received } from "./rig.mjs";

const require = createRequire(import.meta.url);
const sent = async (...call) => contextOf(await (await fetch(...call)).json());
const callId = async () => (await sent("f"))["x-call-id"];
const ids = Array.from({ length: 40 }, (_, number) => `call-${number}`);

test("the context travels on, and no other header does", async () => {
  await withContext({ ...CONTEXT, authorization: "secret", "x-qfaas-caller": "z" }, async () => {
    assert.deepEqual(await sent("f"), CONTEXT);
    assert.deepEqual(await sent("f", { method: "POST", body: new Blob(["general"]) }), CONTEXT);
    assert.deepEqual(await sent("f/redirect?to=/function/g"), CONTEXT);
    assert.equal(received.at(-1).headers.authorization, undefined);
  });
  assert.deepEqual(await withContext(new Headers(CONTEXT), () => sent("f")), CONTEXT);
  assert.deepEqual(await sent("f"), {});
});

test("other hosts get none of it, even by a redirect", async () => {
  await withContext({ ...CONTEXT, "x-qfaas-deadline": "60000" }, async () => {
    assert.deepEqual(await sent(`${ELSEWHERE}/function/f`), {});
    assert.deepEqual(await sent(`f/redirect?to=${ELSEWHERE}/x`), {});
    assert.equal((await fetch(`f/redirect?to=${ELSEWHERE}/x`)).route, "http");
  });
});

test("what the author sets stays, and their traceparent gets no foreign tracestate", async () => {
  const headers = { "X-Call-Id": "mine", traceparent: "00-mine" };
  assert.deepEqual(await withContext(CONTEXT, () => sent("f", { headers })), {
    "x-call-id": "mine",
    traceparent: "00-mine",
    baggage: CONTEXT.baggage,
    "x-qfaas-chain": CONTEXT["x-qfaas-chain"],
  });
});

test("the deadline is what remains of it", async () => {
  const after = (given, pause) =>
    withContext({ "x-qfaas-deadline": given }, async () => {
      await sleep(pause);
      return (await sent("f"))["x-qfaas-deadline"];
    });
  const remaining = await after("600000", 60);
  assert.match(remaining, /^\d+$/);
  assert.ok(remaining <= 599_950 && remaining > 500_000, remaining);
  assert.equal(await after("5", 20), "0");
  assert.equal(await after("soon", 0), undefined);
});

test("concurrent calls, and their own tasks, keep their contexts apart", async () => {
  const seen = await Promise.all(
    ids.map((id, number) =>
      withContext({ "x-call-id": id }, async () => {
        await sleep(number % 7);
        const fromTimer = new Promise((resolve) => setTimeout(() => resolve(callId()), 1));
        const fanned = await fanOut(["f", "f/redirect?to=/function/g", "f"], { limit: 2 });
        return [...new Set([await fromTimer, await callId(), ...fanned.map(({ headers }) => headers["x-call-id"])])];
      }),
    ),
  );
  assert.deepEqual(
    seen,
    ids.map((id) => [id]),
  );
});

test("an empty context detaches work from the call", async () => {
  assert.deepEqual(await withContext(CONTEXT, () => withContext({}, () => sent("f"))), {});
});

test("ESM, CommonJS and a second copy of the package share one context", async () => {
  const copy = mkdtempSync(join(tmpdir(), "qfaas-"));
  cpSync(new URL("../bundled", import.meta.url), copy, { recursive: true });
  const second = require(copy);
  rmSync(copy, { recursive: true });
  assert.equal(require("qfaas").fetch, fetch);
  assert.notEqual(second.fetch, fetch);
  assert.deepEqual(await second.withContext(CONTEXT, () => sent("f")), CONTEXT);
});

const SERVERS = {
  express: express()
    .use(express.json())
    .use(async (_request, response) => response.end(await callId())),
  "node:http": (request, response) => request.resume().on("end", async () => response.end(await callId())),
};
for (const [name, listener] of Object.entries(SERVERS)) {
  test(`under ${name}, each request has its context with no code for it`, async () => {
    const { url } = await listen(listener);
    async function* slowly() {
      yield Buffer.from("[1,");
      await sleep(5);
      yield Buffer.from("2]");
    }
    const ask = async (id) => {
      const headers = { "content-type": "application/json", ...(id && { "x-call-id": id }) };
      return (await globalThis.fetch(url, { method: "POST", headers, body: slowly(), duplex: "half" })).text();
    };
    assert.deepEqual(await Promise.all(ids.map(ask)), ids);
    // On the same connections.
    assert.deepEqual(
      await Promise.all(ids.map(() => ask())),
      ids.map(() => ""),
    );
  });

  test(`under ${name}, requests that arrive in one packet are kept apart`, async () => {
    const { port } = await listen(listener);
    const request = (id, more = "") =>
      `POST / HTTP/1.1\r\nHost: x\r\nX-Call-Id: ${id}\r\n${more}Content-Type: application/json\r\nContent-Length: 2\r\n\r\n{}`;
    const connection = net.connect({ host: "127.0.0.1", port });
    connection.write(request("call-1") + request("call-2") + request("call-3", "Connection: close\r\n"));
    assert.deepEqual((await text(connection)).match(/call-\d/g), ["call-1", "call-2", "call-3"]);
  });
}

test("an upgrade does not inherit the context of its connection's last request", async () => {
  const { server, port } = await listen((_request, response) => response.end());
  server.on("upgrade", async (_request, socket) => socket.end(await callId()));
  const connection = net.connect({ host: "127.0.0.1", port });
  connection.write("GET / HTTP/1.1\r\nHost: x\r\nX-Call-Id: first\r\n\r\n");
  await once(connection, "data");
  connection.write("GET / HTTP/1.1\r\nHost: x\r\nX-Call-Id: second\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n");
  assert.equal(await text(connection), "second");
});

test("work that goes on after the answer keeps the call's id, but has no deadline", async () => {
  let later;
  const { url } = await listen((request, response) => {
    withContext(request.headers, () => {
      response.end();
      later = invoke("f");
    });
  });
  await globalThis.fetch(url, { headers: { "x-call-id": "early", "x-qfaas-deadline": "1" } });
  assert.deepEqual(contextOf(await later), { "x-call-id": "early" });
});

test("the function's own active span is the callee's parent", async () => {
  otel.context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  const within = (work) => withContext(CONTEXT, () => otel.trace.getTracer("test").startActiveSpan("work", work));
  assert.deepEqual(await within(() => sent("f")), CONTEXT, "with no tracer, a span is not a real one");

  otel.trace.setGlobalTracerProvider(new BasicTracerProvider());
  await within(async (span) => {
    const { traceId, spanId } = span.spanContext();
    const seen = await sent("f");
    assert.deepEqual([seen.traceparent, seen.tracestate], [`00-${traceId}-${spanId}-01`, CONTEXT.tracestate]);
    assert.equal(seen["x-call-id"], "call-1");
  });
});

test("the function's own spans are children of the call that it serves", async () => {
  const tracer = otel.trace.getTracer("test");
  const parentOf = (span) => `00-${span.spanContext().traceId}-${span.parentSpanContext?.spanId}-01`;
  const parent = () => parentOf(tracer.startSpan("work"));
  const { url } = await listen((request, response) => request.resume().on("end", () => response.end(parent())));
  const parents = ids.map((_, number) => `00-${"a".repeat(30)}${number + 10}-${"b".repeat(16)}-01`);
  const ask = async (traceparent) =>
    (await globalThis.fetch(url, { method: "POST", body: "x", headers: { traceparent } })).text();
  assert.deepEqual(await Promise.all(parents.map(ask)), parents);
  assert.match(await ask(`00-${"0".repeat(32)}-${"b".repeat(16)}-01`), /undefined/);

  await withContext(CONTEXT, async () => {
    assert.equal(parent(), CONTEXT.traceparent);
    const state = otel.trace.getActiveSpan().setAttribute("a", 1).spanContext().traceState;
    assert.deepEqual([state.get("vendor"), state.set("b", "2").unset("vendor").serialize()], ["1", "b=2"]);
    assert.deepEqual(await withContext({}, () => sent("f")), {});
    tracer.startActiveSpan("server", (span) => {
      assert.equal(
        withContext({ ...CONTEXT }, () => otel.trace.getActiveSpan()),
        span,
      );
    });
  });
  const unsampled = { traceparent: CONTEXT.traceparent.replace(/01$/, "00") };
  assert.equal(
    withContext(unsampled, () => tracer.startSpan("work").isRecording()),
    false,
  );
});
