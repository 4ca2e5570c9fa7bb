module.exports = async () => "hello from Node";
