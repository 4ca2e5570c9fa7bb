"use strict";
/** Hands an answer to an undici handler, in whichever of its two interfaces the handler has. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.Delivery = void 0;
const exchange_js_1 = require("./exchange.js");
/** Its public members, but for `start`, are those of undici's `DispatchController`. */
class Delivery {
    aborted = false;
    paused = false;
    reason = null;
    rawHeaders = [];
    rawTrailers = [];
    #handler;
    #modern;
    #exchange;
    #response;
    #over = false;
    constructor(handler) {
        this.#handler = handler;
        this.#modern = handler.onRequestStart !== undefined;
    }
    /** Calls `send`, unless the handler has already given up. */
    start(send) {
        this.#guarded(() => {
            if (this.#modern)
                this.#handler.onRequestStart?.(this, {});
            else
                this.#handler.onConnect?.((reason) => this.abort(reason));
            if (this.#over)
                return;
            this.#exchange = send();
            this.#exchange.answer.then((response) => this.#guarded(() => this.#deliver(response)), (error) => this.abort(error));
        });
    }
    pause() {
        this.paused = true;
        this.#response?.pause();
    }
    resume() {
        this.paused = false;
        this.#response?.resume();
    }
    abort(reason = new DOMException("This operation was aborted", "AbortError")) {
        if (this.#over)
            return;
        this.#over = this.aborted = true;
        this.reason = reason;
        this.#exchange?.cancel((0, exchange_js_1.asError)(reason));
        if (this.#modern)
            this.#handler.onResponseError?.(this, reason);
        else
            this.#handler.onError?.(reason);
    }
    #deliver(response) {
        const handler = this.#handler;
        const { statusCode = 0, statusMessage = "" } = response;
        this.#response = response;
        this.rawHeaders = toBuffers(response.rawHeaders);
        if (this.#modern)
            handler.onResponseStart?.(this, statusCode, toFields(response.headersDistinct), statusMessage);
        else if (handler.onHeaders?.(statusCode, this.rawHeaders, () => this.resume(), statusMessage) === false)
            this.pause();
        if (response.errored)
            throw response.errored;
        response.on("error", (error) => this.abort(error));
        if (response.complete && !this.paused) {
            // undici hands over at once what it has, and the fetch of early Node 20 counts on that at a redirect.
            for (let piece; (piece = response.read()) !== null;)
                this.#pass(piece);
            this.#finish(response);
        }
        else {
            response.on("data", (piece) => this.#pass(piece));
            response.on("end", () => this.#finish(response));
        }
    }
    #pass(piece) {
        this.#guarded(() => {
            if (this.#modern)
                this.#handler.onResponseData?.(this, piece);
            else if (this.#handler.onData?.(piece) === false)
                this.pause();
        });
    }
    #finish(response) {
        this.#guarded(() => {
            this.rawTrailers = toBuffers(response.rawTrailers);
            if (this.#modern)
                this.#handler.onResponseEnd?.(this, toFields(response.trailersDistinct));
            else
                this.#handler.onComplete?.(this.rawTrailers);
            this.#over = true;
        });
    }
    /** What a handler throws goes back to it as the call's error. */
    #guarded(step) {
        if (this.#over)
            return;
        try {
            step();
        }
        catch (error) {
            this.abort(error);
        }
    }
}
exports.Delivery = Delivery;
function toBuffers(raw) {
    return raw.map((text) => Buffer.from(text, "latin1"));
}
function toFields(distinct) {
    return Object.fromEntries(Object.entries(distinct).map(([name, all]) => [name, all?.length === 1 ? all[0] : all]));
}
