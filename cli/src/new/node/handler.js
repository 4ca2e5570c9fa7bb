"use strict";

module.exports = async (event, context) => {
  // The event has: body (parsed by its Content-Type), headers, method, path and query.
  // To call another function: const { fetch } = require("qfaas"), then await fetch("its-name").
  const body = event.body ?? "";
  const name = (typeof body === "string" ? body.trim() : body.name) || "world";
  return context
    .status(200)
    .headers({ "Content-Type": "application/json" })
    .succeed({ message: `Hello, ${name}!` });
};
