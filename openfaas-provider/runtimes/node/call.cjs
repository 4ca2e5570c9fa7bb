// The contract of the node templates: `handler(event, context, callback)`.
"use strict";

const { RequestError, bodyReader } = require("./body.cjs");
const { parseNested, QUERY_LIMITS } = require("./nested.cjs");
const { sendResult, sendText } = require("./response.cjs");

/** @typedef {import("node:http").IncomingMessage} Request */
/** @typedef {import("node:http").ServerResponse} Response */

class Context {
  #response;
  #controller;

  /** @param {Response} response @param {(error?: unknown, result?: unknown) => void} callback */
  constructor(response, callback) {
    this.#response = response;
    this.statusCode = 200;
    this.headerValues = {};
    this.cb = callback;
  }

  status(code) {
    if (!code) return this.statusCode;
    this.statusCode = code;
    return this;
  }

  headers(values) {
    if (!values) return this.headerValues;
    this.headerValues = values;
    return this;
  }

  succeed(result) {
    this.cb(undefined, result);
  }

  fail(error) {
    if (Number(this.statusCode) === 200) this.statusCode = 500;
    this.cb(error);
  }

  /** Aborts when the caller leaves or the time is up. Made on demand, since most calls never look. */
  get signal() {
    if (!this.#controller) {
      const controller = (this.#controller = new AbortController());
      const response = this.#response;
      const closed = () => response.writableEnded || controller.abort();
      if (response.destroyed) closed();
      else response.once("close", closed);
    }
    return this.#controller.signal;
  }
}

/** @param {Function} handler @param {object} event @param {Response} response */
function call(handler, event, response) {
  let answered = false;

  const answer = (error, result) => {
    if (answered) return console.error(error || "the function answered twice: only its first answer was sent");
    answered = true;
    if (error && !(response.destroyed && error.name === "AbortError")) console.error(error);
    try {
      const status = Number(context.statusCode);
      if (error) sendResult(response, status === 200 ? 500 : status, {}, String(error));
      else sendResult(response, status, context.headerValues, result);
    } catch (mistake) {
      console.error(mistake);
      sendText(response, 500, "the function's answer cannot be sent: see its log");
    }
  };
  const returned = (result) => answered || answer(undefined, result);
  const threw = (error) => answer(error || new Error(`the function threw ${error}`));
  const context = new Context(response, answer);

  try {
    const result = handler(event, context, answer);
    if (typeof result?.then === "function") result.then(returned, threw);
    // A plain function that takes the callback answers when it calls it.
    else if (result !== undefined || handler.length < 3) returned(result);
  } catch (error) {
    threw(error);
  }
}

/**
 * @param {Function} handler
 * @param {(headers: object, work: () => void) => void} withContext
 * @param {boolean} express4 Up to node20, queries nest and a missing body is `{}`.
 * @returns {(request: Request, response: Response) => void}
 */
function listener(handler, withContext, express4) {
  const readBody = bodyReader(process.env);
  const parseQuery = express4 ? (text) => parseNested(text, QUERY_LIMITS) : require("node:querystring").parse;

  return (request, response) => {
    const { headers, method, url } = request;
    response.sendDate = false;
    headers["content-type"] ||= "text/plain";
    readBody(request, (error, body) => {
      if (error) return sendText(response, error instanceof RequestError ? error.status : 400, error.message);
      const mark = url.indexOf("?");
      const event = {
        body: body === undefined && express4 ? {} : body,
        headers,
        method,
        query: parseQuery(mark < 0 ? "" : url.slice(mark + 1)),
        path: mark < 0 ? url : url.slice(0, mark),
      };
      withContext(headers, () => call(handler, event, response));
    });
  };
}

module.exports = { listener };
