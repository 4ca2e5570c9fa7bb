// One call to a function, and its answer as it arrives. Each travels in a body, after a line of JSON, so that
// the browser takes no part of the answer for its own.

import { pieces } from "./api.js";
import { redraw } from "./screen.js";
import { asError, request } from "./session.js";

export const MAX_SHOWN_BYTES = 256 << 10;
const NEWLINE = 10;

/** @typedef {{ status: number, reason: string, headers: [string, string][] }} Head */

export class Invocation {
  /** @type {"open" | "done" | "stopped" | "failed"} */
  stage = "open";
  /** @type {Head | undefined} */
  head;
  /** The body's first bytes. The rest is only counted. */
  shown = new Uint8Array();
  bytes = 0;
  elapsedMs = 0;
  error = "";
  #stop = new AbortController();

  stop() {
    this.#stop.abort();
  }

  /** @param {string} name In lower case. */
  header(name) {
    return this.head?.headers.find(([field]) => field === name)?.[1];
  }

  /**
   * @param {{ method: string, target: string, headers: string[][] }} call
   * @param {Blob} content
   */
  async run(call, content) {
    const { signal } = this.#stop;
    const start = performance.now();
    try {
      const body = new Blob([JSON.stringify(call), "\n", content]);
      for await (const piece of pieces(await request("/invoke", { method: "POST", body, signal }))) {
        this.#take(piece);
        this.elapsedMs = performance.now() - start;
        redraw();
      }
      this.stage = "done";
    } catch (error) {
      this.stage = signal.aborted ? "stopped" : "failed";
      this.error = this.head ? "What is shown is only its beginning." : asError(error).message;
    }
    this.elapsedMs = performance.now() - start;
    redraw();
  }

  /** @param {Uint8Array} piece */
  #take(piece) {
    if (this.head) {
      this.bytes += piece.length;
      return this.#keep(piece.subarray(0, MAX_SHOWN_BYTES - this.shown.length));
    }
    const end = piece.indexOf(NEWLINE);
    this.#keep(end < 0 ? piece : piece.subarray(0, end));
    if (end < 0) return;
    this.head = JSON.parse(new TextDecoder().decode(this.shown));
    this.shown = new Uint8Array();
    this.#take(piece.subarray(end + 1));
  }

  /** @param {Uint8Array} more */
  #keep(more) {
    if (!more.length) return;
    const joined = new Uint8Array(this.shown.length + more.length);
    joined.set(this.shown);
    joined.set(more, this.shown.length);
    this.shown = joined;
  }
}
