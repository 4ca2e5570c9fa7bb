/** A way to the gateway, with its kept-alive connections. */
import http from "node:http";
import type https from "node:https";
/** How a call left this process: over QUIC by the worker's `handler` or by `qfaas proxy`, or by ordinary HTTP. */
export type Route = "handler" | "proxy" | "http" | "https";
export declare function ordinaryRoute(url: string): Route;
export declare class Door {
    readonly route: Route;
    readonly agent: http.Agent;
    /** The options of `http.request` that say where to connect. */
    readonly address: Readonly<https.RequestOptions>;
    /** The `Host` header, where it does not follow from the call's URL. */
    readonly host?: string | undefined;
    readonly prefix: string;
    private constructor();
    /** Whether calls go by HTTP/1.1 all the way to the gateway. */
    get ordinary(): boolean;
    static atSocket(route: Route, socketPath: string): Door;
    static atUrl(route: Route, text: string): Door;
    /** Ordinary HTTP to one of the gateway's usual origins, which are few. */
    static asWritten(origin: string): Door;
    /** Adds the remedy to the error of a connection that could not be made. */
    explain(error: NodeJS.ErrnoException): Error;
}
/** TLS takes milliseconds to load, and a worker's calls don't use it. */
export declare function loadHttps(): typeof https;
