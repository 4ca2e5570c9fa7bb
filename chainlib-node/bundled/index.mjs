// The ES module is a view of the CommonJS one, so both have the same connections and classes.
import qfaas from "./index.js";
export { agents, attempt, CallError, cancel, chain, dispatcher, enqueue, fanOut, fetch, invoke, status, withContext, } from "./index.js";
export default qfaas;
