// Loaded before pi. Each of its update events repeats all the text so far, so they stay in the sandbox.

const UPDATE = /^\{"type":"(message_update|tool_execution_update)"/;
const write = process.stdout.write.bind(process.stdout);

/**
 * @param {string | Uint8Array} chunk
 * @param {...any} rest
 * @returns {boolean}
 */
process.stdout.write = (chunk, ...rest) => write(typeof chunk === "string" && UPDATE.test(chunk) ? "" : chunk, ...rest);
