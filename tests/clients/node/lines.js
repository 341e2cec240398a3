// The loop that answers the tests. See ../README.md.

const readline = require("node:readline");

/**
 * Runs the action that each line of the standard input names.
 * @param {Record<string, (...words: string[]) => unknown>} actions
 */
exports.answer = async (actions) => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [action, ...words] = line.split(" ");
    try {
      console.log(`ok ${await actions[action](...words)}`);
    } catch (error) {
      console.log(`error ${JSON.stringify(String(error))}`);
    }
  }
  process.exit();
};
