// Prices an order, takes the payment and returns the receipt.
const { CallError, invoke } = require("qfaas");

module.exports = async (event, context) => {
  const { items, card } = event.body ?? {};
  context.headers({ "Content-Type": "text/plain; charset=utf-8" });
  try {
    const bill = await invoke("pricing", { items });
    const payment = await invoke("payment", { card, cents: bill.total });
    return context.succeed(await invoke("receipt", { bill, payment }));
  } catch (error) {
    // A function's own refusal is the customer's to read. The platform's errors have a code.
    if (!(error instanceof CallError) || error.code || error.status >= 500) throw error;
    return context.status(error.status).succeed(error.body);
  }
};
