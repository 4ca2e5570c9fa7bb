// The dispatcher and the agents, with the real undici and axios.
import assert from "node:assert/strict";
import http from "node:http";
import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import axios from "axios";
import { agents, dispatcher, withContext } from "qfaas";
import undici7 from "undici";
import undici6 from "undici6";

import { CONTEXT, contextOf, ELSEWHERE, GATEWAY, handler, held, received, tcp } from "./rig.mjs";

const F = `${GATEWAY}/function/f`;
const last = () => [received.at(-1).by, contextOf(received.at(-1))];

for (const [name, undici] of Object.entries({ "undici 6": undici6, "undici 7": undici7 })) {
  const theirs = new undici.Agent();
  const ours = dispatcher(theirs);
  const through = { dispatcher: ours };

  test(`${name}: request sends and returns what it does with its own agent`, async () => {
    const form = new undici.FormData();
    form.append("a", "1");
    const calls = [
      () => [F, { query: { a: [1, 2], b: "x y" }, headers: { "X-A": ["1", "2"], "x-none": undefined } }],
      () => [F, { method: "POST", body: "é", headers: ["x-a", "1", "x-b", "2"] }],
      () => [
        F,
        {
          method: "PUT",
          body: Buffer.from("bytes"),
          headers: new Map([
            ["x-a", ["1", "2"]],
            ["x-b", "3"],
          ]),
        },
      ],
      () => [F, { method: "POST", body: Readable.from(["a", "b"]) }],
      () => [F, { method: "POST", body: new Blob(["blob"], { type: "a/b" }) }],
      () => [`${F}/cookies`, {}],
      () => [`${F}/large`, {}],
      () => [`${F}/status?code=500&say=no`, { method: "HEAD" }],
    ];
    for (const call of calls) {
      const outcome = async (agent) => {
        const [url, options] = call();
        const { statusCode, headers, body } = await undici.request(url, { ...options, dispatcher: agent });
        return {
          statusCode,
          headers: { ...headers },
          body: await body.text(),
          seen: { ...received.at(-1), by: undefined },
        };
      };
      assert.deepEqual(await outcome(ours), await outcome(theirs));
      assert.deepEqual(
        received.slice(-2).map(({ by }) => by),
        ["socket", "tcp"],
      );
    }
    const { body } = await undici.request(F, { method: "POST", body: form, ...through });
    assert.match((await body.json()).body, /^--BOUNDARY\r\n.*name="a"\r\n\r\n1\r\n/);
  });

  test(`${name}: the gateway gets the context, and other hosts go to the wrapped agent without it`, async () => {
    await withContext(CONTEXT, async () => {
      await (await undici.fetch(F, through)).text();
      assert.deepEqual(last(), ["socket", CONTEXT]);
      await (await undici.fetch(`${F}/redirect?to=${ELSEWHERE}/x`, through)).text();
      assert.deepEqual(last(), ["tcp", {}]);
    });
  });

  test(`${name}: stream, pipeline and interceptors work on it`, async () => {
    const sink = new PassThrough();
    const piped = text(sink);
    await undici.stream(`${F}/echo`, { method: "POST", body: "streamed", ...through }, () => sink);
    assert.equal(await piped, "streamed");
    const duplex = undici.pipeline(`${F}/duplex`, { method: "POST", ...through }, ({ body }) => body);
    assert.equal(await text(duplex.end("piped")), "piped");
    const following = ours.compose(undici.interceptors.redirect({ maxRedirections: 1 }));
    const { body } = await undici.request(`${F}/redirect?to=/function/g`, { dispatcher: following });
    assert.deepEqual([(await body.json()).target, received.at(-1).by], ["/function/g", "socket"]);
  });

  test(`${name}: aborts, timeouts and cut answers are errors`, async () => {
    const stop = new AbortController();
    const { call, closed } = await held(() => undici.request(`${F}/hold`, { signal: stop.signal, ...through }));
    stop.abort();
    await assert.rejects(call, { name: "AbortError" });
    await closed;

    await assert.rejects(undici.request(`${F}/hold`, { headersTimeout: 20, ...through }), {
      code: "UND_ERR_HEADERS_TIMEOUT",
    });
    const slow = await held(() => undici.request(`${F}/hold`, { bodyTimeout: 20, ...through }));
    slow.response.write("start");
    await assert.rejects(
      slow.call.then(({ body }) => body.text()),
      { code: "UND_ERR_BODY_TIMEOUT" },
    );
    await assert.rejects(
      undici.request(`${F}/cut`, through).then(({ body }) => body.text()),
      { code: "ECONNRESET" },
    );
    await assert.rejects(undici.request(F, { headers: { "x-a": "1\r\n" }, ...through }), {
      code: "UND_ERR_INVALID_ARG",
    });
    await assert.rejects(undici.upgrade(F, through), /can't be upgraded/);
  });
}

test("as the global dispatcher it carries the built-in fetch", async () => {
  const before = undici7.getGlobalDispatcher();
  undici7.setGlobalDispatcher(dispatcher(new undici7.Agent()));
  await withContext(CONTEXT, async () => (await fetch(F)).text());
  assert.deepEqual(last(), ["socket", CONTEXT]);
  await (await fetch(ELSEWHERE)).text();
  assert.deepEqual(last(), ["tcp", {}]);
  undici7.setGlobalDispatcher(before);
  assert.throws(() => dispatcher(), /new undici.Agent/);
});

const functions = axios.create({ baseURL: `${GATEWAY}/function/`, ...agents() });

test("axios sends and returns what it does with its own agent", async () => {
  const plain = axios.create({ baseURL: `${GATEWAY}/function/` });
  const calls = [
    () => ({ url: "f", params: { a: "1 2" } }),
    () => ({ url: "f", method: "post", data: { a: 1 }, auth: { username: "u", password: "p" } }),
    () => ({ url: "f", method: "put", data: Readable.from(["a", "b"]) }),
    () => ({ url: "f/cookies" }),
    () => ({ url: "f/coded?as=gzip" }),
    () => ({ url: "f/redirect?to=/function/g" }),
  ];
  for (const call of calls) {
    const outcome = async (client) => {
      const { status, headers, data } = await client(call());
      return [status, headers.toJSON(), data];
    };
    const ours = await outcome(functions);
    assert.equal(received.at(-1).by, "socket");
    assert.deepEqual(ours, await outcome(plain));
  }
});

test("axios: concurrent calls keep their contexts through redirects, and other hosts get none", async () => {
  const ids = Array.from({ length: 20 }, (_, number) => `call-${number}`);
  const ask = async () => (await functions.get("f/redirect?to=/function/g")).data.headers["x-call-id"];
  for (const round of [ids, ids.toReversed()]) {
    assert.deepEqual(await Promise.all(round.map((id) => withContext({ "x-call-id": id }, ask))), round);
  }
  await withContext(CONTEXT, () => functions.get(`f/redirect?to=${ELSEWHERE}/x`));
  assert.deepEqual(last(), ["tcp", {}]);
});

test("axios: https URLs and a configured proxy still go through the handler, on one connection", async () => {
  const connections = new Set();
  handler.server.on("request", (request) => connections.add(request.socket));
  const proxy = { protocol: "http", host: "127.0.0.1", port: tcp.port, auth: { username: "u", password: "p" } };
  for (const call of [{ url: "https://gateway.openfaas:8443/function/f" }, { url: "f", proxy }]) {
    const { data } = await withContext(CONTEXT, () => functions(call));
    assert.deepEqual(last(), ["socket", CONTEXT]);
    assert.deepEqual([data.target, data.headers["proxy-authorization"]], ["/function/f", undefined]);
  }
  assert.equal(connections.size, 1);
});

test("axios: a timeout cancels the call", async () => {
  await assert.rejects(functions.get("f/hold", { timeout: 20 }), { code: "ECONNABORTED" });
});

test("the agent works with node:http itself", async () => {
  const response = await new Promise((resolve) => http.get(F, { agent: agents().httpAgent }, resolve));
  assert.deepEqual([JSON.parse(await text(response)).target, received.at(-1).by], ["/function/f", "socket"]);
});
