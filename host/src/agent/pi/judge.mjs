// The tool through which pi gives a verdict. Its schema is the file beside this one.

import { readFileSync } from "node:fs";

/**
 * @param {{registerTool: (tool: object) => void}} pi
 * @returns {void}
 */
export default function (pi) {
  pi.registerTool({
    name: "submit_judgment",
    label: "Verdict",
    description: "Gives your verdict, and ends your work.",
    parameters: JSON.parse(readFileSync(`${process.env.PI_CODING_AGENT_DIR}/verdict.json`, "utf8")),
    execute: async () => ({ content: [{ type: "text", text: "Taken." }], details: {}, terminate: true }),
  });
}
