// Another server must not be able to make a function call a private one.
import assert from "node:assert/strict";
import { test } from "node:test";

import axios from "axios";
import { agents, dispatcher, fetch } from "qfaas";
import undici7 from "undici";
import undici6 from "undici6";

import { ELSEWHERE, GATEWAY, listen, received } from "./rig.mjs";

const via = (from, to) => `${from}/redirect?to=${encodeURIComponent(to)}`;
const wrapped = (undici) => dispatcher(new undici.Agent());
const following = (undici) => wrapped(undici).compose(undici.interceptors.redirect({ maxRedirections: 5 }));
const CLIENTS = {
  axios: (url) => axios.get(url, agents()),
  "fetch, sent there by a function": (url) => fetch(via("f", url)),
  "the built-in fetch": (url) => globalThis.fetch(url, { dispatcher: wrapped(undici6) }),
  "undici 7's fetch": (url) => undici7.fetch(url, { dispatcher: wrapped(undici7) }),
  "undici 6's request": (url) => undici6.request(url, { dispatcher: following(undici6) }),
  "undici 7's request": (url) => undici7.request(url, { dispatcher: following(undici7) }),
};
const wide = await listen((_request, response) => {
  const location = Buffer.from("http://\uff47ateway:8080/function/private").toString("latin1");
  response.writeHead(302, { location }).end();
});

for (const [name, get] of Object.entries(CLIENTS)) {
  test(`${name} follows any redirect but another server's to a function`, async () => {
    const spellings = [`${GATEWAY}/function/private`, "//127.0.0.1:8080/x/../function/private"];
    received.length = 0;
    for (const url of spellings.map((to) => via(ELSEWHERE, to))) {
      await assert.rejects(get(url), (error) => (error.cause ?? error).code === "QFAAS_REDIRECT");
    }
    await get(wide.url).catch(() => {});
    assert.deepEqual(
      received.filter(({ target }) => target === "/function/private"),
      [],
    );

    await get(via(ELSEWHERE, "/there"));
    assert.deepEqual([received.at(-1).by, received.at(-1).target], ["tcp", "/there"]);
    await get(via(`${GATEWAY}/function/f`, "/function/g"));
    assert.deepEqual([received.at(-1).by, received.at(-1).target], ["socket", "/function/g"]);
  });
}
