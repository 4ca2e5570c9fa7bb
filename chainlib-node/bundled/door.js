"use strict";
/** A way to the gateway, with its kept-alive connections. */
var __importDefault = (this && this.__importDefault) || function (mod) {
    return (mod && mod.__esModule) ? mod : { "default": mod };
};
Object.defineProperty(exports, "__esModule", { value: true });
exports.Door = void 0;
exports.ordinaryRoute = ordinaryRoute;
exports.loadHttps = loadHttps;
const node_fs_1 = require("node:fs");
const node_http_1 = __importDefault(require("node:http"));
const node_url_1 = require("node:url");
function ordinaryRoute(url) {
    return url.startsWith("https:") ? "https" : "http";
}
// As in the built-in fetch: less than servers usually wait, so that no call meets a closing connection.
const IDLE_TCP_MS = 4000;
const MAX_IDLE_CONNECTIONS = 64;
const byOrigin = new Map();
let warned = false;
class Door {
    route;
    agent;
    address;
    host;
    prefix;
    constructor(route, agent, 
    /** The options of `http.request` that say where to connect. */
    address, 
    /** The `Host` header, where it does not follow from the call's URL. */
    host, prefix = "") {
        this.route = route;
        this.agent = agent;
        this.address = address;
        this.host = host;
        this.prefix = prefix;
        const connect = agent.createConnection.bind(agent);
        agent.createConnection = (options, callback) => {
            if (this.ordinary)
                warnOnce();
            const socket = connect(options, callback);
            if (socket)
                outliveRefusedWrites(socket);
            return socket;
        };
    }
    /** Whether calls go by HTTP/1.1 all the way to the gateway. */
    get ordinary() {
        return this.route === "http" || this.route === "https";
    }
    static atSocket(route, socketPath) {
        const agent = new node_http_1.default.Agent({ keepAlive: true, maxFreeSockets: MAX_IDLE_CONNECTIONS });
        return new Door(route, agent, { protocol: "http:", socketPath });
    }
    static atUrl(route, text) {
        const url = new URL(text);
        const { protocol, hostname } = (0, node_url_1.urlToHttpOptions)(url);
        const options = { keepAlive: true, maxFreeSockets: MAX_IDLE_CONNECTIONS, timeout: IDLE_TCP_MS };
        const secure = protocol === "https:";
        const agent = secure ? new (loadHttps().Agent)({ ...options, ca: readAuthority() }) : new node_http_1.default.Agent(options);
        const address = { protocol, host: hostname, port: Number(url.port || (secure ? 443 : 80)) };
        return new Door(route, agent, address, url.host, url.pathname.replace(/\/$/, ""));
    }
    /** Ordinary HTTP to one of the gateway's usual origins, which are few. */
    static asWritten(origin) {
        let door = byOrigin.get(origin);
        if (door === undefined)
            byOrigin.set(origin, (door = Door.atUrl(ordinaryRoute(origin), origin)));
        return door;
    }
    /** Adds the remedy to the error of a connection that could not be made. */
    explain(error) {
        if (error.syscall === "connect" && this.route === "handler") {
            error.message += ": can't reach this worker's request handler, which QFAAS_SOCKET names";
        }
        else if (error.syscall === "connect" && this.route === "proxy") {
            error.message += ": start `qfaas proxy` where QFAAS_PROXY says, or unset that variable";
        }
        else if (error.syscall === "getaddrinfo") {
            error.message += ": outside a worker, set QFAAS_GATEWAY to the gateway's URL";
        }
        else if (/^(UNABLE_TO_(VERIFY|GET)|SELF_SIGNED|DEPTH_ZERO)/.test(error.code ?? "")) {
            error.message += ": set QFAAS_CA to the file of the authority that signed the gateway's certificate";
        }
        return error;
    }
}
exports.Door = Door;
/** TLS takes milliseconds to load, and a worker's calls don't use it. */
function loadHttps() {
    // eslint-disable-next-line @typescript-eslint/no-require-imports
    return require("node:https");
}
function readAuthority() {
    const file = process.env.QFAAS_CA;
    try {
        return file ? (0, node_fs_1.readFileSync)(file) : undefined;
    }
    catch (cause) {
        throw new TypeError(`QFAAS_CA must name a readable PEM file: ${cause.message}`, { cause });
    }
}
function warnOnce() {
    if (warned)
        return;
    warned = true;
    process.emitWarning("qfaas is calling the gateway by ordinary HTTP, not QUIC", {
        code: "QFAAS_HTTP",
        detail: "Outside a qfaas worker, run `qfaas proxy` and set QFAAS_PROXY to use QUIC.",
    });
}
/**
 * A peer may answer before it has read the whole body, and close. Node would drop the connection at the
 * next write, with that answer unread. So such a write never completes, and the reading side ends the call.
 */
function outliveRefusedWrites(socket) {
    const unlessRefused = (done) => (error) => {
        if (socket.readableEnded || (error?.code !== "EPIPE" && error?.code !== "ECONNRESET"))
            done(error);
        else
            socket.once("end", () => socket.destroy());
    };
    const write = socket._write.bind(socket);
    const writev = socket._writev?.bind(socket);
    socket._write = (chunk, encoding, done) => write(chunk, encoding, unlessRefused(done));
    if (writev)
        socket._writev = (chunks, done) => writev(chunks, unlessRefused(done));
}
