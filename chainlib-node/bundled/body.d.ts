/** An answer's body as a web stream. */
import type { IncomingMessage } from "node:http";
export declare function toStream(answer: IncomingMessage, signal?: AbortSignal | null): ReadableStream<Uint8Array>;
