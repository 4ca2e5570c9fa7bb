// The same calls through the built-in fetch and ours: the same must arrive, and the same must return.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { test } from "node:test";

import * as qfaas from "qfaas";

import { ELSEWHERE, GATEWAY, received } from "./rig.mjs";

const F = `${GATEWAY}/function/f`;
const post = (body, more) => ({ method: "POST", body, ...more });
const stream = () => new Blob(["one", "two"]).stream();
const half = { duplex: "half" };
const sha = (data) => createHash("sha256").update(data).digest("base64");

function form() {
  const data = new FormData();
  data.append("field", "väl");
  data.append("file", new Blob(["a,b"], { type: "text/csv" }), "a.csv");
  return data;
}

const CALLS = {
  "no options": () => [F],
  "a URL object": () => [new URL(`${F}/a b/é/../%2F?q=1+1&q=%zz é#fragment`)],
  "a Request": () => [new Request(F, post("text", { headers: { "X-A": "1" } }))],
  "a Request and options": () => [new Request(F, post("text")), { method: "PUT" }],
  "a Request as options": () => [F, new Request(ELSEWHERE, { method: "DELETE", headers: { "x-a": "1" } })],
  "inherited options": () => [F, Object.create(post("inherited"))],
  "frozen options": () => [F, Object.freeze(post(new Blob(["x"])))],
  "a lower-case method": () => [F, { method: "post" }],
  "an unusual method": () => [F, { method: "PROPFIND", body: "x" }],
  "a forbidden method": () => [F, { method: "TRACE" }],
  text: () => [F, post("grüße \ud800")],
  "empty text": () => [F, post("")],
  "a Buffer": () => [F, post(Buffer.from("..bytes").subarray(2))],
  "an ArrayBuffer": () => [F, post(new Uint8Array([65, 66]).buffer)],
  "a DataView": () => [F, post(new DataView(new Uint8Array([65, 66, 67]).buffer, 1))],
  "a large body": () => [F, post(Buffer.alloc(3_000_000, "abc"))],
  "a Blob": () => [F, post(new Blob(["x"], { type: "image/png" }))],
  URLSearchParams: () => [F, post(new URLSearchParams({ a: "1 2", b: "é&" }))],
  FormData: () => [F, post(form())],
  "an object as the body": () => [F, post({ a: 1 })],
  "a web stream": () => [F, post(stream(), half)],
  "a Node stream": () => [F, post(Readable.from([Buffer.from("one"), Buffer.from("two")]), half)],
  "a stream in a DELETE": () => [F, { method: "DELETE", body: stream(), ...half }],
  "a stream without duplex": () => [F, post(stream())],
  "a stream of known length": () => [F, post(stream(), { ...half, headers: { "content-length": "6" } })],
  "a locked stream": () => [F, post(((body) => (body.getReader(), body))(stream()), half)],
  "a body in a GET": () => [F, { body: "x" }],
  "headers as pairs": () => [
    F,
    {
      headers: [
        ["X-A", " 1 "],
        ["x-a", "2"],
        ["cookie", "a=1"],
        ["cookie", "b=2"],
      ],
    },
  ],
  "headers over the defaults": () => [
    F,
    post("{}", { headers: new Headers({ Accept: "a/b", "User-Agent": "me", "Content-Type": "c/d" }) }),
  ],
  "an empty and a Latin-1 header": () => [F, { headers: { "x-empty": "", "x-latin": "caf\xe9", constructor: "c" } }],
  "a line break in a header": () => [F, { headers: { "x-a": "1\r\nx-b: 2" } }],
  "a control character in a header": () => [F, { headers: { "x-a": "\x01" } }],
  "a bad header name": () => [F, { headers: { "x a": "1" } }],
  "a Host header": () => [F, { headers: { host: "other" } }],
  "a Range header": () => [F, { headers: { range: "bytes=0-1" } }],
  "a conditional header": () => [F, { headers: { "if-none-match": '"a"' } }],
  "a Transfer-Encoding header": () => [F, post("x", { headers: { "transfer-encoding": "chunked" } })],
  "cache and referrer": () => [F, { cache: "no-store", referrer: `${GATEWAY}/from` }],
  "a right integrity": () => [`${F}/echo`, post("x", { integrity: `sha256-${sha("x")}` })],
  "a wrong integrity": () => [`${F}/echo`, post("x", { integrity: `sha256-${sha("y")}` })],
  "a password in the URL": () => ["http://user:secret@gateway:8080/function/f"],
  "a URL that can't be parsed": () => ["http://[/"],
  "an aborted signal": () => [F, { signal: AbortSignal.abort() }],
  "a signal's own reason": () => [F, { signal: AbortSignal.abort(new RangeError("mine")) }],
  "no signal": () => [F, { signal: null }],
  "a bad redirect mode": () => [F, { redirect: "never" }],
  "repeated headers in the answer": () => [`${F}/cookies`],
  "a large answer": () => [`${F}/large`],
  "early hints": () => [`${F}/hints`],
  "a cut answer": () => [`${F}/cut`],
  "no answer": () => [`${F}/silent`, post("once")],
  "a manual redirect": () => [`${F}/redirect?to=/function/g`, { redirect: "manual" }],
  "a forbidden redirect": () => [`${F}/redirect?to=/function/g`, { redirect: "error" }],
  "endless redirects": () => [`${F}/redirect`],
  "a redirect to another host": () => [`${F}/redirect?to=${ELSEWHERE}/x`, { headers: { authorization: "secret" } }],
  "a redirect to another scheme": () => [`${F}/redirect?to=file:///x`],
  "a stream and a 303": () => [`${F}/redirect?code=303&to=/function/g`, post(stream(), half)],
  "a stream and a 307": () => [`${F}/redirect?code=307&to=/function/g`, post(stream(), half)],
  "another host": () => [`${ELSEWHERE}/function/f`, post("x")],
  "another host's redirect": () => [`${ELSEWHERE}/redirect?to=/x`],
  "a data URL": () => ["data:text/plain,hello"],
};
for (const method of ["HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]) {
  CALLS[`${method} with no body`] = () => [F, { method }];
}
for (const code of [201, 204, 205, 300, 302, 304, 404, 500, 999]) {
  CALLS[`status ${code}`] = () => [`${F}/status?code=${code}`];
}
for (const code of [301, 302, 303, 307, 308]) {
  CALLS[`a POST and a ${code}`] = () => [`${F}/redirect?code=${code}&to=/function/g%23part`, post("again")];
}
for (const coding of ["gzip", "deflate", "br", "unknown"]) {
  CALLS[`an answer in ${coding}`] = () => [`${F}/coded?as=${coding}`];
}

async function outcome(fetch, call) {
  received.length = 0;
  const result = {};
  try {
    const response = await fetch(...call());
    const copy = response.clone();
    for (const key of ["status", "statusText", "ok", "url", "redirected", "type"])
      result[key] = [response[key], copy[key]];
    result.isResponse = response instanceof Response;
    result.headers = [...response.headers];
    result.cookies = response.headers.getSetCookie();
    result.hasBody = response.body !== null;
    result.bodies = (await Promise.all([response.text(), copy.text()])).map((text) =>
      text.length > 999 ? sha(text) : text,
    );
    result.bodyUsed = response.bodyUsed;
  } catch (error) {
    result.error = [error.name, error.message];
  }
  return { result, arrived: received.map((seen) => ({ ...seen, by: undefined })), ways: received.map(({ by }) => by) };
}

for (const [name, call] of Object.entries(CALLS)) {
  test(name, async () => {
    const theirs = await outcome(fetch, call);
    const ours = await outcome(qfaas.fetch, call);
    assert.deepEqual(ours.arrived, theirs.arrived);
    assert.deepEqual(ours.result, theirs.result);
    const expected = ours.arrived.map(({ headers }) => (headers.host === "elsewhere.test" ? "tcp" : "socket"));
    assert.deepEqual(ours.ways, expected);
  });
}

test("repeated Set-Cookie headers stay separate", async () => {
  const response = await qfaas.fetch("f/cookies");
  assert.deepEqual(response.headers.getSetCookie(), ["a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "b=2"]);
});

test("bytes are sent again after a 307, where the built-in fetch of Node 20 fails", async () => {
  const response = await qfaas.fetch("f/redirect?code=307&to=/function/g/echo", post(Buffer.from("again")));
  assert.equal(await response.text(), "again");
});
