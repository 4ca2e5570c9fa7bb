// Turns a function's result into the response that the templates' Express would send.
"use strict";

/** @typedef {import("node:http").ServerResponse} Response */

const HTML = "text/html; charset=utf-8";
const FRAMING = new Set(["content-length", "transfer-encoding", "connection"]);
/** Express takes a file extension for a type. */
const SHORT_TYPES = new Map([
  ["json", "application/json"],
  ["html", "text/html"],
  ["text", "text/plain"],
  ["txt", "text/plain"],
  ["xml", "application/xml"],
]);

/** The runtime's own answer, which replaces any that was half made. */
function sendText(response, status, message) {
  if (response.headersSent) return response.destroy();
  response.getHeaderNames().forEach((name) => response.removeHeader(name));
  response.statusCode = status;
  response.setHeader("Content-Type", "text/plain; charset=utf-8").end(`${message}\n`);
}

/** @param {string} written @param {boolean} isText Text is always sent as UTF-8. */
function fullType(written, isText) {
  const type = SHORT_TYPES.get(written) ?? written;
  if (/;\s*charset=/i.test(type)) return isText ? type.replace(/(;\s*charset=)[^;]*/i, "$1utf-8") : type;
  return isText || /^(text\/|application\/(json|javascript)\b)/.test(type) ? `${type}; charset=utf-8` : type;
}

/** The body, and its type unless the function names one. */
function encode(result) {
  if (typeof result === "string") return [result, HTML];
  if (result === undefined || result === null) return [""];
  if (ArrayBuffer.isView(result)) {
    return [Buffer.from(result.buffer, result.byteOffset, result.byteLength), "application/octet-stream"];
  }
  if (result[Symbol.asyncIterator]) return [result, "application/octet-stream"];
  const json = JSON.stringify(result);
  if (json === undefined) throw new TypeError(`a function cannot answer with a ${typeof result}`);
  // The templates write these two as text themselves, so Express calls them HTML.
  const plain = result.constructor === Object || result.constructor === Array;
  return [json, plain ? HTML : "application/json; charset=utf-8"];
}

/** Gives the answer an ETag, and tells whether the caller holds it already. */
function isFresh(response, body, length) {
  if (!response.hasHeader("etag")) {
    const digest = require("node:crypto").createHash("sha1").update(body).digest("base64");
    response.setHeader("ETag", `W/"${length.toString(16)}-${digest.slice(0, 27)}"`);
  }
  const { "if-none-match": tags, "if-modified-since": since, "cache-control": control } = response.req.headers;
  if ((!tags && !since) || control?.includes("no-cache")) return false;
  if (!tags) return Date.parse(response.getHeader("last-modified")) <= Date.parse(since);
  const bare = (tag) => tag.trim().replace(/^W\//, "");
  return (
    tags === "*" ||
    tags
      .split(",")
      .map(bare)
      .includes(bare(String(response.getHeader("etag"))))
  );
}

/** A failure cuts the stream, and a caller who leaves ends its source. */
function stream(response, source) {
  response.flushHeaders();
  require("node:stream").pipeline(source, response, (error) => {
    if (error && error.code !== "ERR_STREAM_PREMATURE_CLOSE" && error.name !== "AbortError") console.error(error);
  });
}

/** @param {Response} response @param {number} status @param {object} headers @param {unknown} result */
function sendResult(response, status, headers, result) {
  if (!Number.isInteger(status) || status < 200 || status > 999) {
    throw new RangeError(`${status} is not the status of a final HTTP response`);
  }
  const [body, usualType] = encode(result);
  let type = usualType;
  for (const name in headers) {
    const lowered = name.toLowerCase();
    const value = headers[name];
    if (lowered === "content-type") type = fullType(String(value), type !== undefined && typeof body === "string");
    else if (!FRAMING.has(lowered)) response.setHeader(name, Array.isArray(value) ? value.map(String) : String(value));
  }

  const { method } = response.req;
  const length = typeof body === "string" || Buffer.isBuffer(body) ? Buffer.byteLength(body) : undefined;
  const cacheable = (method === "GET" || method === "HEAD") && status < 300 && length !== undefined;
  response.statusCode = cacheable && result !== undefined && isFresh(response, body, length) ? 304 : status;
  if (response.statusCode === 204 || response.statusCode === 304) return response.end();
  if (type) response.setHeader("Content-Type", type);
  if (status === 205) response.setHeader("Content-Length", 0).end();
  else if (length === undefined) stream(response, body);
  else response.setHeader("Content-Length", length).end(body);
}

module.exports = { sendResult, sendText };
