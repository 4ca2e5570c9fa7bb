/** The error of a call that was answered, but not with a 2xx. */
export declare class CallError extends Error {
    readonly name = "CallError";
    /** The function that failed, as the call named it. */
    readonly callee: string;
    /** Its place in a chain, from 1. */
    readonly step: number | undefined;
    readonly status: number;
    /** `X-Qfaas-Error`, if it was the platform that failed the call and not the function. */
    readonly code: string | undefined;
    readonly headers: Headers;
    /** The answer's first 64 KiB. */
    readonly body: string;
    constructor(callee: string, response: Response, body: string, step?: number);
}
/** Reads the start of a failed call's answer, and drops the rest. */
export declare function failure(callee: string, response: Response, step?: number): Promise<CallError>;
