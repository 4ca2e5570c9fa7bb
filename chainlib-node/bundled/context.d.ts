/** What a call hands on to the calls that it makes: its id, trace, deadline and callers. */
/** Headers by lower-case name, as in `request.headers` of `node:http`. */
export type HeaderFields = Record<string, string | string[] | undefined>;
/**
 * Runs `work` as part of the call that brought these headers, and returns its result.
 *
 * Servers built on `node:http` don't need it. With `{}`, the work belongs to no call.
 */
export declare function withContext<T>(headers: Readonly<HeaderFields> | Headers, work: () => T): T;
/** Which run of a queued call this is, from 1. `undefined` if the call being served was not queued. */
export declare function attempt(): number | undefined;
/** Adds the current call's context to an outgoing call's headers. What the author set stays. */
export declare function addContext(outgoing: HeaderFields): void;
