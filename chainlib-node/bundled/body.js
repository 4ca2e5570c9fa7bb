"use strict";
/** An answer's body as a web stream. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.toStream = toStream;
/** This much is taken before anybody asks, so that a small answer frees its connection even if it is never read. */
const READ_AHEAD_BYTES = 64 * 1024;
// A larger one that is dropped unread does not hold its connection for ever either.
const dropped = new FinalizationRegistry((answer) => answer.destroy());
function toStream(answer, signal) {
    const source = new Source(answer, signal);
    const stream = new ReadableStream(source);
    if (!answer.complete)
        dropped.register(stream, answer);
    return stream;
}
/** It refers to its stream only while a read waits, so that the connection does not keep a dropped stream alive. */
class Source {
    type = "bytes";
    #answer;
    #signal;
    #pieces = [];
    #size = 0;
    #waiting;
    constructor(answer, signal) {
        this.#answer = answer;
        this.#signal = signal;
        answer.on("data", (piece) => {
            this.#pieces.push(piece);
            this.#size += piece.length;
            this.#serve();
            if (this.#size >= READ_AHEAD_BYTES)
                answer.pause();
        });
        answer.on("close", () => this.#serve());
    }
    pull(controller) {
        this.#waiting = controller;
        this.#serve();
        this.#answer.resume();
    }
    cancel() {
        this.#waiting = undefined;
        this.#answer.destroy();
    }
    #serve() {
        const controller = this.#waiting;
        const answer = this.#answer;
        if (controller === undefined || (this.#size === 0 && !answer.destroyed))
            return;
        this.#waiting = undefined;
        if (this.#signal?.aborted) {
            controller.error(this.#signal.reason);
        }
        else if (this.#size > 0) {
            controller.enqueue(this.#take());
        }
        else if (answer.readableEnded) {
            controller.close();
            controller.byobRequest?.respond(0);
        }
        else {
            controller.error(new TypeError("terminated", { cause: answer.errored }));
        }
    }
    /** A copy: the stream takes memory away from its owner, and a Buffer may share its own with others. */
    #take() {
        const bytes = new Uint8Array(this.#size);
        let at = 0;
        for (const piece of this.#pieces) {
            bytes.set(piece, at);
            at += piece.length;
        }
        this.#pieces = [];
        this.#size = 0;
        return bytes;
    }
}
