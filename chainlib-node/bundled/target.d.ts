/** Decides which URLs are the gateway's, and which way each is reached. */
import { Door } from "./door.js";
/** Where a call to the gateway goes. */
export interface Target {
    readonly door: Door;
    /** The `Host` header. */
    readonly host: string;
    readonly path: string;
    /** The same without any prefix that the gateway is served under. */
    readonly rest: string;
}
/** Turns a function's name, a path at the gateway or a whole URL into a URL. */
export declare function toUrl(callee: string): URL;
/** The way to this origin and request target, or nothing if they are not the gateway's. */
export declare function locate(origin: Pick<URL, "protocol" | "host">, path: string): Target | undefined;
/** The way to the qfaas gateway, if the environment names one. Any other gateway may be stock OpenFaaS. */
export declare function qfaasGateway(): Door | undefined;
