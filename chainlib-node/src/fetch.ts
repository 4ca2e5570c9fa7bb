/**
 * `fetch`, for functions.
 *
 * Most of the built-in one's time goes into steps that few calls need. So a plain call with a plain answer
 * is made here. Anything else, such as a redirect or a form, is the built-in one's work, over our connections.
 */

import { defaultMaxListeners, getEventListeners, setMaxListeners } from "node:events";
import type { IncomingMessage } from "node:http";

import { Delivery, type Handler } from "./delivery.js";
import { dispatchToGateway, dispatchToOthers, type Dispatcher } from "./dispatcher.js";
import { ordinaryRoute, type Route } from "./door.js";
import { asError, Exchange, type Outgoing } from "./exchange.js";
import { isStream, plainCall } from "./plain-call.js";
import { describe, isPlain, toResponse, type FunctionResponse } from "./response.js";
import { locate, toUrl, type Target } from "./target.js";

// Taken now, so that the author may put this package's `fetch` in its place.
const builtIn = globalThis.fetch;

/**
 * The standard `fetch`, which also takes a function's name in place of a URL.
 *
 * ```js
 * const response = await fetch("pricing/bulk?currency=eur", { method: "POST", body });
 * ```
 */
export async function fetch(input: string | URL | Request, init?: RequestInit): Promise<FunctionResponse> {
  const request = input instanceof Request ? input : undefined;
  const url = toUrl(input instanceof Request ? input.url : String(input));
  const target = locate(url, url.pathname + url.search);
  if (target === undefined) {
    const response = await builtIn(request ?? url, init);
    return describe(response, ordinaryRoute(response.url));
  }

  const options = init ?? {};
  const outgoing = request ? undefined : plainCall(url, options);
  if (outgoing === undefined) return throughBuiltIn(request ?? url, init, target.door.route);

  const { signal } = options;
  signal?.throwIfAborted();
  let exchange: Exchange, answer: IncomingMessage;
  try {
    exchange = send(target, outgoing, signal);
    answer = await exchange.answer;
  } catch (cause) {
    signal?.throwIfAborted();
    throw new TypeError("fetch failed", { cause });
  }

  const { route } = target.door;
  if (isPlain(answer)) {
    url.hash = "";
    return describe(toResponse(answer, outgoing.method, signal), route, url.href);
  }
  // A stream is spent. An empty one in its place makes the built-in fetch refuse to send it again.
  const body = isStream(outgoing.body) ? new Blob([]).stream() : options.body;
  const again = { ...options, body: outgoing.body instanceof Uint8Array ? outgoing.body : body };
  return throughBuiltIn(url, again, route, exchange);
}

function send(target: Target, outgoing: Outgoing, signal?: AbortSignal | null): Exchange {
  const exchange = new Exchange(target, outgoing);
  if (signal) {
    const abort = () => exchange.cancel(asError(signal.reason));
    const forget = () => signal.removeEventListener("abort", abort);
    // As in the built-in fetch: one signal may serve any number of calls without a warning.
    if (getEventListeners(signal, "abort").length >= defaultMaxListeners) setMaxListeners(0, signal);
    signal.addEventListener("abort", abort);
    exchange.answer.then((answer) => answer.on("close", forget), forget);
  }
  return exchange;
}

/** With `answered`, the first request has been made already, and the built-in `fetch` starts from its answer. */
async function throughBuiltIn(
  input: URL | Request,
  init: RequestInit | undefined,
  route: Route,
  answered?: Exchange,
): Promise<FunctionResponse> {
  const dispatcher: Dispatcher = {
    dispatch(options, handler) {
      const exchange = answered;
      answered = undefined;
      if (exchange !== undefined) {
        new Delivery(handler).start(() => exchange);
        return true;
      }
      const target = dispatchToGateway(options, handler);
      route = target?.door.route ?? ordinaryRoute(String(options.origin));
      return target !== undefined || dispatchToOthers(dispatcherForOthers(init, handler), options, handler);
    },
  };
  // Options may be inherited, or the getters of a Request, which spreading would lose.
  const options = new Proxy(
    {},
    { get: (_, key): unknown => (key === "dispatcher" ? dispatcher : Reflect.get(init ?? {}, key)) },
  );
  try {
    const response = await builtIn(input, options);
    return describe(response, route);
  } finally {
    answered?.cancel();
  }
}

/** What the built-in `fetch` would have used, for a redirect that leads away from the gateway. */
function dispatcherForOthers(init: RequestInit | undefined, handler: Handler): Dispatcher {
  const installed = (version: number): unknown =>
    Reflect.get(globalThis, Symbol.for(`undici.globalDispatcher.${version}`));
  return (init?.dispatcher ?? (handler.onRequestStart && installed(2)) ?? installed(1)) as Dispatcher;
}
