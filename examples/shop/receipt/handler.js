// Lays out a bill and its payment as text.
const row = (label, cents) => label.padEnd(16) + (cents / 100).toFixed(2).padStart(8);

module.exports = async (event, context) => {
  const { bill, payment } = event.body;
  const rows = [
    ...bill.lines.map(({ item, count, cents }) => row(`${count} x ${item}`, cents)),
    row("Total", bill.total),
    `Charged by ${payment.charged_by}, reference ${payment.reference}`,
  ];
  return context.headers({ "Content-Type": "text/plain; charset=utf-8" }).succeed(`${rows.join("\n")}\n`);
};
