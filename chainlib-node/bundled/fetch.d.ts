/**
 * `fetch`, for functions.
 *
 * Most of the built-in one's time goes into steps that few calls need. So a plain call with a plain answer
 * is made here. Anything else, such as a redirect or a form, is the built-in one's work, over our connections.
 */
import { type FunctionResponse } from "./response.js";
/**
 * The standard `fetch`, which also takes a function's name in place of a URL.
 *
 * ```js
 * const response = await fetch("pricing/bulk?currency=eur", { method: "POST", body });
 * ```
 */
export declare function fetch(input: string | URL | Request, init?: RequestInit): Promise<FunctionResponse>;
