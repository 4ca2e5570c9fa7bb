/** One request to the gateway and its answer. Nothing here is ever sent twice. */

import http from "node:http";
import { Readable } from "node:stream";

import { addContext, type HeaderFields } from "./context.js";
import type { Target } from "./target.js";

export type Payload = string | Uint8Array | AsyncIterable<unknown> | Iterable<unknown> | null;

export interface Outgoing {
  readonly method: string;
  /** Context and framing are added to this object. */
  readonly headers: HeaderFields;
  readonly body: Payload;
  /** Milliseconds of silence to wait for the answer's head, and within its body. 0 is no limit. */
  readonly headersTimeout?: number | null;
  readonly bodyTimeout?: number | null;
}

// The built-in fetch's limit. Behind a handler or a proxy, the callee's own timeout ends the wait instead.
const HTTP_SILENCE_MS = 300_000;

export class Exchange {
  /** Settles at the answer's head. Later failures destroy the answer, and show in its `errored`. */
  readonly answer: Promise<http.IncomingMessage>;
  readonly #request: http.ClientRequest;
  #response: http.IncomingMessage | undefined;

  constructor({ door, host, path }: Target, outgoing: Outgoing) {
    const { method, headers, body } = outgoing;
    const whole = typeof body === "string" ? Buffer.from(body) : body;
    headers.host ??= host;
    addContext(headers);
    const declared = headers["content-length"] === undefined ? undefined : Number(headers["content-length"]);
    if (whole === null || whole instanceof Uint8Array) {
      const length = whole?.length ?? 0;
      if (length > 0 && declared !== undefined && declared !== length) throw wrongLength(declared);
      if (length > 0 || declared !== undefined) headers["content-length"] = String(length);
    } else if (declared === undefined) {
      headers["transfer-encoding"] = "chunked";
    }

    const request = (this.#request = http.request({ ...door.address, agent: door.agent, method, path, headers }));
    this.answer = new Promise((resolve, reject) => {
      request.on("error", (error) => reject(door.explain(error)));
      request.on("response", (response) => {
        this.#response = response;
        response.on("error", ignore);
        if (!request.writableFinished) response.on("end", () => request.writableFinished || request.destroy());
        resolve(response);
      });
    });
    this.#limitSilence(outgoing, door.ordinary ? HTTP_SILENCE_MS : 0);

    if (whole === null || whole instanceof Uint8Array) request.end(whole);
    else this.#upload(whole, declared).catch((error: unknown) => this.cancel(asError(error)));
  }

  /** Closes the connection, which cancels the call at the callee. */
  cancel(reason?: Error): void {
    (this.#response ?? this.#request).destroy(reason);
  }

  async #upload(body: AsyncIterable<unknown> | Iterable<unknown>, declared: number | undefined): Promise<void> {
    const request = this.#request;
    const source = body instanceof Readable ? body : isWebStream(body) ? Readable.fromWeb(body) : Readable.from(body);
    let sent = 0;
    let wake = ignore;
    request.on("drain", () => wake());
    request.on("close", () => {
      source.destroy();
      wake();
    });
    // The callee may answer before the body's first piece exists.
    request.flushHeaders();
    try {
      for await (const piece of source) {
        const bytes = (piece instanceof ArrayBuffer ? new Uint8Array(piece) : piece) as Uint8Array | string;
        if (request.destroyed) return;
        sent += Buffer.byteLength(bytes);
        if (declared !== undefined && sent > declared) break;
        if (!request.write(bytes)) await new Promise<void>((resolve) => (wake = resolve));
      }
    } catch (error) {
      // The source was closed above, and an answer that came early must stay readable.
      if (request.destroyed) return;
      throw error;
    }
    if (declared !== undefined && sent !== declared) throw wrongLength(declared);
    request.end();
  }

  #limitSilence({ headersTimeout, bodyTimeout }: Outgoing, usual: number): void {
    const [head, body] = [headersTimeout ?? usual, bodyTimeout ?? usual];
    if (head === 0 && body === 0 && usual === 0) return;
    const request = this.#request;
    const expire = (code: string, option: string, limit: number) =>
      this.cancel(Object.assign(new Error(`the gateway was silent for ${limit} ms (${option})`), { code }));
    const onSilence = () => {
      if (this.#response === undefined) expire("UND_ERR_HEADERS_TIMEOUT", "headersTimeout", head);
      // With unread data, it is the reader that is slow.
      else if (this.#response.readableLength > 0) request.socket?.setTimeout(body);
      else expire("UND_ERR_BODY_TIMEOUT", "bodyTimeout", body);
    };
    request.on("socket", (socket) => {
      socket.setTimeout(head).on("timeout", onSilence);
      request.on("response", () => socket.setTimeout(body));
      request.on("close", () => socket.off("timeout", onSilence));
    });
  }
}

export function asError(thrown: unknown): Error {
  return thrown instanceof Error ? thrown : new Error(String(thrown), { cause: thrown });
}

/** Sending such a body would put the connection out of step. */
function wrongLength(declared: number): Error {
  const message = `the body is not of the ${declared} bytes that its Content-Length declares`;
  return Object.assign(new Error(message), { code: "UND_ERR_REQ_CONTENT_LENGTH_MISMATCH" });
}

function isWebStream(body: object): body is Parameters<typeof Readable.fromWeb>[0] {
  return body instanceof ReadableStream;
}

function ignore(): void {
  // The error is read from the stream's `errored`.
}
