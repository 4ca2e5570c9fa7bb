// Keeps a test's connections on its own servers. Every other name and address is refused, unresolved.
"use strict";

const net = require("node:net");

/** The port on 127.0.0.1 that stands in for each `host:port`. */
const hosts = new Map(Object.entries(JSON.parse(process.env.TEST_HOSTS ?? "{}")));
/** Every `host:port` that was asked for. */
const dialled = [];

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...values) {
  const [options, listener] = Array.isArray(values[0]) ? values[0] : values;
  if (options.path) return connect.apply(this, values);
  const wanted = `${options.host}:${options.port}`;
  dialled.push(wanted);
  const port = hosts.get(wanted);
  const lookup = (_name, { all }, done) => {
    if (port === undefined) setImmediate(done, new Error(`the test has no server for ${wanted}`));
    else setImmediate(done, null, all ? [{ address: "127.0.0.1", family: 4 }] : "127.0.0.1", 4);
  };
  return connect.call(this, { ...options, host: "fenced.test", port: port ?? 1, lookup }, listener);
};

module.exports = { hosts, dialled };
