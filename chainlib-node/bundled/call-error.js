"use strict";
/** The error of a call that was answered, but not with a 2xx. */
Object.defineProperty(exports, "__esModule", { value: true });
exports.CallError = void 0;
exports.failure = failure;
const KEPT_BYTES = 64 * 1024;
const QUOTED_CHARACTERS = 500;
class CallError extends Error {
    name = "CallError";
    /** The function that failed, as the call named it. */
    callee;
    /** Its place in a chain, from 1. */
    step;
    status;
    /** `X-Qfaas-Error`, if it was the platform that failed the call and not the function. */
    code;
    headers;
    /** The answer's first 64 KiB. */
    body;
    constructor(callee, response, body, step) {
        const code = response.headers.get("x-qfaas-error") ?? undefined;
        const who = step === undefined ? callee : `step ${step} (${callee})`;
        const said = body.trim().slice(0, QUOTED_CHARACTERS);
        super(`${who} failed with ${response.status}${code ? ` ${code}` : ""}${said ? `: ${said}` : ""}`);
        this.callee = callee;
        this.step = step;
        this.status = response.status;
        this.code = code;
        this.headers = response.headers;
        this.body = body;
    }
}
exports.CallError = CallError;
/** Reads the start of a failed call's answer, and drops the rest. */
async function failure(callee, response, step) {
    const pieces = [];
    let size = 0;
    try {
        for await (const piece of (response.body ?? [])) {
            pieces.push(piece);
            if ((size += piece.length) >= KEPT_BYTES)
                break;
        }
    }
    catch {
        // The status is the news, even if its explanation was cut.
    }
    return new CallError(callee, response, Buffer.concat(pieces).toString("utf8", 0, KEPT_BYTES), step);
}
