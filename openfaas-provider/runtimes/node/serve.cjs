// Runs the Node function in ./function: serve.cjs EXPRESS_VERSION.
// It loads the function, then listens, so a socket that accepts means a function that works.
"use strict";

const { existsSync } = require("node:fs");
const { createServer } = require("node:http");
const path = require("node:path");

const { listener } = require("./call.cjs");

const ENTRY_FILES = ["handler.js", "handler.mjs", "handler.cjs"];
const MAX_HEAD_BYTES = 256 * 1024;
const BACKLOG = 4096;
const MAX_CAUSES = 3;

/** @param {string} message */
function stop(message) {
  console.error(message);
  process.exit(1);
}

/** @param {string} file */
async function loadHandler(file) {
  let exported;
  try {
    exported = require(file);
  } catch (error) {
    // The loader of ES modules takes milliseconds to start, so only those who need it pay.
    const mayBeModule = error?.code === "ERR_REQUIRE_ESM" || error?.code === "ERR_REQUIRE_ASYNC_MODULE";
    if (!mayBeModule) throw error;
    exported = await import(require("node:url").pathToFileURL(file).href);
  }
  return typeof exported === "function" ? exported : exported?.default;
}

async function main() {
  const socket = process.env.QFAAS_LISTEN_SOCKET;
  if (!socket) stop("QFAAS_LISTEN_SOCKET is not set: run the function with `qfaas up`");
  // Removed, so that a program which the function starts doesn't take it for its own.
  delete process.env.QFAAS_LISTEN_SOCKET;

  const file = ENTRY_FILES.map((name) => path.resolve("function", name)).find((name) => existsSync(name));
  if (!file) stop("the function's folder has no handler.js: restore it");
  // This part alone: a function that makes no calls should not wait for the rest of the library.
  const { withContext } = require(path.resolve("node_modules/qfaas/context.js"));
  const handler = await loadHandler(file);
  if (typeof handler !== "function") {
    stop(
      `${path.basename(file)} exports no function: write \`module.exports = async (event, context) => ...\`, ` +
        "or `export default` in an ES module",
    );
  }

  // The request handler is the only client, and keeps every limit of time itself.
  const options = { maxHeaderSize: MAX_HEAD_BYTES, requestTimeout: 0, headersTimeout: 0, requireHostHeader: false };
  const server = createServer(options, listener(handler, withContext, process.argv[2] === "4"));
  server.keepAliveTimeout = 0;
  server.listen({ path: socket, backlog: BACKLOG });
}

/** A function's status quotes only the last lines of its log, so the cause must be among them. */
function report(error) {
  // Of a syntax error in an ES module, only Node's own report has the place.
  if (error instanceof SyntaxError) {
    return process.nextTick(() => {
      throw error;
    });
  }
  const isOurs = (line) => /^\s+at .*\bnode:/.test(line) || line.includes(__filename);
  for (let link = error, depth = 0; link && depth < MAX_CAUSES; link = link.cause, depth++) {
    const lines = String(link.stack ?? link).split("\n");
    console.error(lines.filter((line) => !isOurs(line)).join("\n"));
  }
  process.exit(1);
}

main().catch(report);
