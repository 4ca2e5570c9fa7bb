/** The error of a call that was answered, but not with a 2xx. */

const KEPT_BYTES = 64 * 1024;
const QUOTED_CHARACTERS = 500;

export class CallError extends Error {
  override readonly name = "CallError";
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

  constructor(callee: string, response: Response, body: string, step?: number) {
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

/** Reads the start of a failed call's answer, and drops the rest. */
export async function failure(callee: string, response: Response, step?: number): Promise<CallError> {
  const pieces: Uint8Array[] = [];
  let size = 0;
  try {
    for await (const piece of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      pieces.push(piece);
      if ((size += piece.length) >= KEPT_BYTES) break;
    }
  } catch {
    // The status is the news, even if its explanation was cut.
  }
  return new CallError(callee, response, Buffer.concat(pieces).toString("utf8", 0, KEPT_BYTES), step);
}
