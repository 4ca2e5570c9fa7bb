/** Call one qfaas function from another, with the interface of `fetch`. */
export { agents } from "./agents.js";
export { CallError } from "./call-error.js";
export { chain } from "./chain.js";
export { attempt, withContext } from "./context.js";
export { dispatcher } from "./dispatcher.js";
export type { Route } from "./door.js";
export { fanOut, type Call, type FanOutOptions } from "./fan-out.js";
export { fetch } from "./fetch.js";
export { invoke, type CallOptions } from "./invoke.js";
export { cancel, enqueue, status, type CallStatus, type EnqueueOptions } from "./queue.js";
export type { FunctionResponse } from "./response.js";
