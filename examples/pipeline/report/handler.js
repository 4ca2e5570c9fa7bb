// One request runs all three steps, and no step's output passes through this function but the last.
const { chain } = require("qfaas");

module.exports = async (event, context) => {
  const tally = await chain(["parse", "failures?from=400", "tally"], event.body);
  return context.headers({ "Content-Type": "text/plain; charset=utf-8" }).succeed(await tally.text());
};
