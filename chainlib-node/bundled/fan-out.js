"use strict";
/** Many calls at once, but no more than a limit. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.fanOut = fanOut;
const invoke_js_1 = require("./invoke.js");
async function fanOut(calls, { limit = 8, settle, signal } = {}) {
    if (typeof calls === "string")
        throw new TypeError('fanOut() takes a list of calls, such as [["resize", image]]');
    if (!(limit >= 1 && (Number.isInteger(limit) || limit === Infinity))) {
        throw new RangeError(`limit must be a whole number from 1, not ${limit}`);
    }
    signal?.throwIfAborted();
    const stop = new AbortController();
    const forward = () => stop.abort(signal?.reason);
    signal?.addEventListener("abort", forward);
    const results = [];
    let started = 0;
    let running = 0;
    let wake;
    const oneEnds = () => new Promise((resolve) => (wake = resolve));
    async function run(call, at) {
        running += 1;
        try {
            const [callee, body, options] = typeof call === "string" || call instanceof URL ? [call] : call;
            const value = await (0, invoke_js_1.invoke)(callee, body, { ...options, signal: stop.signal });
            results[at] = settle ? { status: "fulfilled", value } : value;
        }
        catch (reason) {
            if (settle)
                results[at] = { status: "rejected", reason };
            else
                stop.abort(reason);
        }
        running -= 1;
        wake?.();
    }
    try {
        // A generator is asked for a call only when there is room for it.
        for (const call of calls) {
            void run(call, started++);
            while (running >= limit)
                await oneEnds();
            if (stop.signal.aborted)
                break;
        }
    }
    catch (error) {
        stop.abort(error);
    }
    while (running > 0)
        await oneEnds();
    signal?.removeEventListener("abort", forward);
    stop.signal.throwIfAborted();
    return results;
}
