// A function that makes so many small calls with one `fetch`, and answers with the CPU time of each.
"use strict";

const http = require("node:http");

// Without the library, this process has none of its costs, such as following the call's context.
const { fetch } = process.env.LIBRARY ? require(process.env.LIBRARY) : globalThis;

async function microsecondsPerCall(url, calls) {
  const before = process.cpuUsage();
  for (let made = 0; made < calls; made++) {
    const headers = { "content-type": "application/json" };
    const response = await fetch(url, { method: "POST", headers, body: '{"sku":"tea"}' });
    const answer = await response.text();
    if (!response.ok) throw new Error(`${response.status} ${answer}`);
  }
  const { user, system } = process.cpuUsage(before);
  return (user + system) / calls;
}

http
  .createServer((request, response) => {
    const query = new URLSearchParams(request.url.split("?")[1]);
    microsecondsPerCall(query.get("url"), Number(query.get("calls"))).then(
      (cost) => response.end(String(cost)),
      (error) => response.writeHead(500).end(error.stack),
    );
  })
  .listen(process.env.PORT, "127.0.0.1");
