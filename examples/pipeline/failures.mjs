// Step 2: keeps the lines whose status is at least 500, or the query's `from`.
import { createInterface } from "node:readline";
import { pipeline } from "node:stream/promises";

const from = Number(new URLSearchParams(process.env.Http_Query).get("from") ?? 500);

await pipeline(async function* () {
  for await (const line of createInterface({ input: process.stdin })) {
    if (parseInt(line) >= from) yield `${line}\n`;
  }
}, process.stdout);
