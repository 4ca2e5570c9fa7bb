// Gets a job's last answer, whether it succeeded or not.
module.exports = async ({ headers, body }) => {
  console.log(`${headers["x-function-name"]} ended with ${headers["x-function-status"]}: ${body}`);
  return "";
};
