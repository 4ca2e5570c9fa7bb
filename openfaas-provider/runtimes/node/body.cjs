// Reads a request's body into what the templates put in `event.body`.
"use strict";

const { formLimits, parseNested, MAX_PARAMETERS } = require("./nested.cjs");

const DEFAULT_LIMIT = "100kb";
const UNITS = ["b", "kb", "mb", "gb", "tb"];
const DECOMPRESSORS = new Map([
  ["gzip", "gunzip"],
  ["deflate", "inflate"],
  ["br", "brotliDecompress"],
  ["zstd", "zstdDecompress"],
]);

/** The caller's mistake. The function does not run. */
class RequestError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {NodeJS.ProcessEnv} env @param {string} variable */
function limitFrom(env, variable) {
  const written = env[variable] || DEFAULT_LIMIT;
  const [, number, unit = "b"] = /^(\d+(?:\.\d+)?) *([kmgt]?b)?$/.exec(written.trim().toLowerCase()) ?? [];
  if (number === undefined) throw `${variable} is "${written}", which is not a size: write one like 512kb or 10mb`;
  const message = `the body is larger than ${written}: raise ${variable} in the function's environment`;
  return { bytes: Math.floor(number * 1024 ** UNITS.indexOf(unit)), passed: () => new RequestError(413, message) };
}

/** @param {string} contentType */
function charsetOf(contentType) {
  return /;\s*charset="?([^";\s]+)/.exec(contentType)?.[1] ?? "utf-8";
}

/** @param {Buffer} bytes @param {string} contentType */
function parseText(bytes, contentType) {
  const charset = charsetOf(contentType);
  if (charset === "utf-8") {
    const text = bytes.toString();
    return text.charCodeAt(0) === 0xfeff ? text.slice(1) : text;
  }
  // TextDecoder would take this name for windows-1252.
  if (charset === "iso-8859-1") return bytes.toString("latin1");
  try {
    return new TextDecoder(charset).decode(bytes);
  } catch {
    throw new RequestError(415, `the charset ${charset} is not supported: send UTF-8`);
  }
}

/** @param {Buffer} bytes @param {string} contentType */
function parseJson(bytes, contentType) {
  const text = parseText(bytes, contentType);
  let value;
  try {
    value = text ? JSON.parse(text) : {};
  } catch (error) {
    throw new RequestError(400, `the body is not JSON: ${error.message}`);
  }
  if (typeof value === "object" && value !== null) return value;
  throw new RequestError(400, "a JSON body must be an object or an array");
}

/** @param {Buffer} bytes @param {string} contentType */
function parseForm(bytes, contentType) {
  const text = parseText(bytes, contentType);
  const count = text.split("&", MAX_PARAMETERS + 1).length;
  if (count > MAX_PARAMETERS) {
    throw new RequestError(413, `the form has more than ${MAX_PARAMETERS} fields: send JSON, or set RAW_BODY=true`);
  }
  return parseNested(text, formLimits(count), charsetOf(contentType) === "iso-8859-1");
}

/** Calls `done` once, unless the upload is cut. */
function collect(request, limit, done) {
  if (request.headers["content-length"] > limit.bytes) return done(limit.passed());
  const chunks = [];
  let size = 0;
  const ended = () => done(null, chunks.length === 1 ? chunks[0] : Buffer.concat(chunks, size));
  request.on("end", ended).on("data", function received(chunk) {
    size += chunk.length;
    if (size <= limit.bytes) return chunks.push(chunk);
    request.off("end", ended).off("data", received);
    done(limit.passed());
  });
}

function collectDecompressed(request, encoding, limit, done) {
  const decompress = require("node:zlib")[DECOMPRESSORS.get(encoding)];
  if (!decompress) return done(new RequestError(415, `the encoding ${encoding} is not supported: use gzip or none`));
  const maxOutputLength = Math.max(1, Math.min(limit.bytes, require("node:buffer").constants.MAX_LENGTH));
  collect(request, limit, (error, bytes) => {
    if (error) return done(error);
    decompress(bytes, { maxOutputLength }, (failure, plain) => {
      if (!failure) done(null, plain);
      else if (failure.code === "ERR_BUFFER_TOO_LARGE") done(limit.passed());
      else done(new RequestError(400, `the body is not valid ${encoding}: ${failure.message}`));
    });
  });
}

/**
 * @param {NodeJS.ProcessEnv} env
 * @returns {(request: import("node:http").IncomingMessage, done: (error: Error | null, body?: unknown) => void) => void}
 */
function bodyReader(env) {
  const limit = limitFrom(env, "MAX_RAW_SIZE");
  const raw = env.RAW_BODY === "true" ? { limit, parse: (bytes) => bytes } : null;
  const text = { limit, parse: parseText };
  const others = new Map([
    ["application/json", { limit: limitFrom(env, "MAX_JSON_SIZE"), parse: parseJson }],
    ["application/x-www-form-urlencoded", { limit, parse: parseForm }],
  ]);

  return (request, done) => {
    const { headers } = request;
    if (headers["content-length"] === undefined && headers["transfer-encoding"] === undefined) return done(null);
    const contentType = headers["content-type"].toLowerCase();
    const kind = raw ?? (contentType.startsWith("text/") ? text : others.get(contentType.split(";", 1)[0].trim()));
    if (!kind) return done(null);

    const parse = (error, bytes) => {
      if (error) return done(error);
      let body;
      try {
        body = kind.parse(bytes, contentType);
      } catch (mistake) {
        return done(mistake);
      }
      done(null, body);
    };
    const encoding = headers["content-encoding"]?.toLowerCase() || "identity";
    if (encoding === "identity") collect(request, kind.limit, parse);
    else collectDecompressed(request, encoding, kind.limit, parse);
  };
}

module.exports = { RequestError, bodyReader };
