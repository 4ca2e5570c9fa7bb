"use strict";
/**
 * `fetch`, for functions.
 *
 * Most of the built-in one's time goes into steps that few calls need. So a plain call with a plain answer
 * is made here. Anything else, such as a redirect or a form, is the built-in one's work, over our connections.
 */
Object.defineProperty(exports, "__esModule", { value: true });
exports.fetch = fetch;
const node_events_1 = require("node:events");
const delivery_js_1 = require("./delivery.js");
const dispatcher_js_1 = require("./dispatcher.js");
const door_js_1 = require("./door.js");
const exchange_js_1 = require("./exchange.js");
const plain_call_js_1 = require("./plain-call.js");
const response_js_1 = require("./response.js");
const target_js_1 = require("./target.js");
// Taken now, so that the author may put this package's `fetch` in its place.
const builtIn = globalThis.fetch;
/**
 * The standard `fetch`, which also takes a function's name in place of a URL.
 *
 * ```js
 * const response = await fetch("pricing/bulk?currency=eur", { method: "POST", body });
 * ```
 */
async function fetch(input, init) {
    const request = input instanceof Request ? input : undefined;
    const url = (0, target_js_1.toUrl)(input instanceof Request ? input.url : String(input));
    const target = (0, target_js_1.locate)(url, url.pathname + url.search);
    if (target === undefined) {
        const response = await builtIn(request ?? url, init);
        return (0, response_js_1.describe)(response, (0, door_js_1.ordinaryRoute)(response.url));
    }
    const options = init ?? {};
    const outgoing = request ? undefined : (0, plain_call_js_1.plainCall)(url, options);
    if (outgoing === undefined)
        return throughBuiltIn(request ?? url, init, target.door.route);
    const { signal } = options;
    signal?.throwIfAborted();
    let exchange, answer;
    try {
        exchange = send(target, outgoing, signal);
        answer = await exchange.answer;
    }
    catch (cause) {
        signal?.throwIfAborted();
        throw new TypeError("fetch failed", { cause });
    }
    const { route } = target.door;
    if ((0, response_js_1.isPlain)(answer)) {
        url.hash = "";
        return (0, response_js_1.describe)((0, response_js_1.toResponse)(answer, outgoing.method, signal), route, url.href);
    }
    // A stream is spent. An empty one in its place makes the built-in fetch refuse to send it again.
    const body = (0, plain_call_js_1.isStream)(outgoing.body) ? new Blob([]).stream() : options.body;
    const again = { ...options, body: outgoing.body instanceof Uint8Array ? outgoing.body : body };
    return throughBuiltIn(url, again, route, exchange);
}
function send(target, outgoing, signal) {
    const exchange = new exchange_js_1.Exchange(target, outgoing);
    if (signal) {
        const abort = () => exchange.cancel((0, exchange_js_1.asError)(signal.reason));
        const forget = () => signal.removeEventListener("abort", abort);
        // As in the built-in fetch: one signal may serve any number of calls without a warning.
        if ((0, node_events_1.getEventListeners)(signal, "abort").length >= node_events_1.defaultMaxListeners)
            (0, node_events_1.setMaxListeners)(0, signal);
        signal.addEventListener("abort", abort);
        exchange.answer.then((answer) => answer.on("close", forget), forget);
    }
    return exchange;
}
/** With `answered`, the first request has been made already, and the built-in `fetch` starts from its answer. */
async function throughBuiltIn(input, init, route, answered) {
    const dispatcher = {
        dispatch(options, handler) {
            const exchange = answered;
            answered = undefined;
            if (exchange !== undefined) {
                new delivery_js_1.Delivery(handler).start(() => exchange);
                return true;
            }
            const target = (0, dispatcher_js_1.dispatchToGateway)(options, handler);
            route = target?.door.route ?? (0, door_js_1.ordinaryRoute)(String(options.origin));
            return target !== undefined || (0, dispatcher_js_1.dispatchToOthers)(dispatcherForOthers(init, handler), options, handler);
        },
    };
    // Options may be inherited, or the getters of a Request, which spreading would lose.
    const options = new Proxy({}, { get: (_, key) => (key === "dispatcher" ? dispatcher : Reflect.get(init ?? {}, key)) });
    try {
        const response = await builtIn(input, options);
        return (0, response_js_1.describe)(response, route);
    }
    finally {
        answered?.cancel();
    }
}
/** What the built-in `fetch` would have used, for a redirect that leads away from the gateway. */
function dispatcherForOthers(init, handler) {
    const installed = (version) => Reflect.get(globalThis, Symbol.for(`undici.globalDispatcher.${version}`));
    return (init?.dispatcher ?? (handler.onRequestStart && installed(2)) ?? installed(1));
}
