// Answers with the value of the JavaScript in its request's body: under Express in http mode, or forked.
"use strict";

const { createRequire } = require("node:module");
const { text } = require("node:stream/consumers");

const library = createRequire(require.resolve("../chainlib-node/package.json"));
library("./test/fence.cjs");
const qfaas = library("qfaas");

async function evaluate(code) {
  try {
    const value = await new Function("qfaas", "require", `return (async () => { ${code} })()`)(qfaas, library);
    return JSON.stringify({ value });
  } catch (error) {
    return JSON.stringify({ error: { ...error, message: error.message, cause: error.cause?.message } });
  }
}

if (process.env.mode === "http") {
  const express = library("express");
  express()
    .use(express.text({ type: () => true }))
    .use(async (request, response) => response.end(await evaluate(request.body)))
    .listen(process.env.PORT, "127.0.0.1");
} else {
  text(process.stdin).then(evaluate).then(console.log);
}
