// Lists the carriers' offers for a parcel, the cheapest first.
const { fanOut } = require("qfaas");

const CARRIERS = ["air", "bike", "rail", "road"];

module.exports = async (event) => {
  const parcel = { kg: Number(event.query.kg ?? 1) };
  const calls = CARRIERS.map((name) => [`carrier/${name}`, parcel]);
  const answers = await fanOut(calls, { limit: 2, settle: true });
  return {
    offers: answers.flatMap(({ value }) => value ?? []).sort((one, other) => one.cents - other.cents),
    refusals: answers.flatMap(({ reason }) => reason?.message ?? []),
  };
};
