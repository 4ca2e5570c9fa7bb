// Stands in for the node22 template's server, around function/handler.js.
const { createServer } = require("node:http");
const { text } = require("node:stream/consumers");
const handler = require("./function/handler");

createServer(async (request, response) => {
  const send = (value) => {
    if (response.writableEnded) return;
    if (typeof value !== "object") return void response.end(value);
    response.setHeader("Content-Type", "application/json").end(JSON.stringify(value));
  };
  const context = {
    status: (code) => ((response.statusCode = code), context),
    headers: (all) => (response.setHeaders(new Map(Object.entries(all))), context),
    succeed: send,
  };
  try {
    const { headers, method, url } = request;
    const body = await text(request);
    const isJson = headers["content-type"]?.includes("json");
    send(await handler({ body: isJson ? JSON.parse(body) : body, headers, method, path: url }, context));
  } catch (error) {
    context.status(500).succeed(String(error));
  }
}).listen(3000, "127.0.0.1");
