/** Hands an answer to an undici handler, in whichever of its two interfaces the handler has. */

import type { IncomingMessage } from "node:http";

import type { HeaderFields } from "./context.js";
import { asError, type Exchange } from "./exchange.js";

export interface Handler {
  // Up to undici 7.
  onConnect?(abort: (reason?: unknown) => void): void;
  onHeaders?(status: number, headers: Buffer[], resume: () => void, statusText: string): boolean | undefined;
  onData?(piece: Buffer): boolean | undefined;
  onComplete?(trailers: Buffer[]): void;
  onError?(error: unknown): void;
  // From undici 7.
  onRequestStart?(controller: Delivery, context: object): void;
  onResponseStart?(controller: Delivery, status: number, headers: HeaderFields, statusText: string): void;
  onResponseData?(controller: Delivery, piece: Buffer): void;
  onResponseEnd?(controller: Delivery, trailers: HeaderFields): void;
  onResponseError?(controller: Delivery, error: unknown): void;
}

/** Its public members, but for `start`, are those of undici's `DispatchController`. */
export class Delivery {
  aborted = false;
  paused = false;
  reason: unknown = null;
  rawHeaders: Buffer[] = [];
  rawTrailers: Buffer[] = [];
  readonly #handler: Handler;
  readonly #modern: boolean;
  #exchange: Exchange | undefined;
  #response: IncomingMessage | undefined;
  #over = false;

  constructor(handler: Handler) {
    this.#handler = handler;
    this.#modern = handler.onRequestStart !== undefined;
  }

  /** Calls `send`, unless the handler has already given up. */
  start(send: () => Exchange): void {
    this.#guarded(() => {
      if (this.#modern) this.#handler.onRequestStart?.(this, {});
      else this.#handler.onConnect?.((reason) => this.abort(reason));
      if (this.#over) return;
      this.#exchange = send();
      this.#exchange.answer.then(
        (response) => this.#guarded(() => this.#deliver(response)),
        (error: unknown) => this.abort(error),
      );
    });
  }

  pause(): void {
    this.paused = true;
    this.#response?.pause();
  }

  resume(): void {
    this.paused = false;
    this.#response?.resume();
  }

  abort(reason: unknown = new DOMException("This operation was aborted", "AbortError")): void {
    if (this.#over) return;
    this.#over = this.aborted = true;
    this.reason = reason;
    this.#exchange?.cancel(asError(reason));
    if (this.#modern) this.#handler.onResponseError?.(this, reason);
    else this.#handler.onError?.(reason);
  }

  #deliver(response: IncomingMessage): void {
    const handler = this.#handler;
    const { statusCode = 0, statusMessage = "" } = response;
    this.#response = response;
    this.rawHeaders = toBuffers(response.rawHeaders);
    if (this.#modern) handler.onResponseStart?.(this, statusCode, toFields(response.headersDistinct), statusMessage);
    else if (handler.onHeaders?.(statusCode, this.rawHeaders, () => this.resume(), statusMessage) === false)
      this.pause();

    if (response.errored) throw response.errored;
    response.on("error", (error) => this.abort(error));
    if (response.complete && !this.paused) {
      // undici hands over at once what it has, and the fetch of early Node 20 counts on that at a redirect.
      for (let piece: unknown; (piece = response.read()) !== null;) this.#pass(piece as Buffer);
      this.#finish(response);
    } else {
      response.on("data", (piece: Buffer) => this.#pass(piece));
      response.on("end", () => this.#finish(response));
    }
  }

  #pass(piece: Buffer): void {
    this.#guarded(() => {
      if (this.#modern) this.#handler.onResponseData?.(this, piece);
      else if (this.#handler.onData?.(piece) === false) this.pause();
    });
  }

  #finish(response: IncomingMessage): void {
    this.#guarded(() => {
      this.rawTrailers = toBuffers(response.rawTrailers);
      if (this.#modern) this.#handler.onResponseEnd?.(this, toFields(response.trailersDistinct));
      else this.#handler.onComplete?.(this.rawTrailers);
      this.#over = true;
    });
  }

  /** What a handler throws goes back to it as the call's error. */
  #guarded(step: () => void): void {
    if (this.#over) return;
    try {
      step();
    } catch (error) {
      this.abort(error);
    }
  }
}

function toBuffers(raw: string[]): Buffer[] {
  return raw.map((text) => Buffer.from(text, "latin1"));
}

function toFields(distinct: NodeJS.Dict<string[]>): HeaderFields {
  return Object.fromEntries(Object.entries(distinct).map(([name, all]) => [name, all?.length === 1 ? all[0] : all]));
}
