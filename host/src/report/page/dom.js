"use strict";
/**
 * @typedef {"pass" | "fail" | "error"} Outcome
 * @typedef {{value: boolean | number | null, rationale: string, judge_type: string, error?: string}} Scored
 * @typedef {{case: string, attempt: number, outcome: Outcome, status: string, reason: ?string, judges: Object<string, Scored>,
 *   pairwise: ?Scored, reward: ?number, cost_usd: ?number, judge_cost_usd: ?number, token_usage: ?Object<string, number>, duration_s: number}} Trial
 * @typedef {{name: string, outcome: Outcome, gates: {name: string, outcome: Outcome, detail: string}[], repeat: number, reward: ?number,
 *   pass_rate: ?{rate: number, interval: number[], k: number, pass_at_k: ?number, pass_all_k: ?number},
 *   judges: Object<string, {mean: ?number, pass_rate: ?number}>, missing_trials: string[], warnings: string[], trials: Trial[]}} Result
 * @typedef {{label: string, spent: string, details: number[][], result: Result}} Run
 * @typedef {Node | string | null | undefined | false} Child
 */

/**
 * The only way that anything gets into the page. A string is always text.
 * @param {string} name a tag, then classes after dots; `svg:` before it for a drawing
 * @param {Object<string, string | number>} attributes
 * @param {...(Child | Child[])} children
 * @returns {Element}
 */
function element(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = tag.startsWith("svg:") ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  made.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, String(value));
  for (const child of children.flat()) if (child) made.append(typeof child === "string" ? visible(child) : child);
  return made;
}

/** @type {(name: string, ...children: (Child | Child[])[]) => Element} */
const tag = (name, ...children) => element(name, {}, ...children);

/**
 * Control characters, and those that reorder text, as escapes.
 * @type {(text: string) => string}
 */
const visible = (text) => text.replace(/\r\n/g, "\n").replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);

/** @type {(id: string) => any} */
const data = (id) => JSON.parse(document.getElementById(id).textContent);

/** @type {(share: number) => string} */
const percent = (share) => `${+(100 * share).toFixed(1)}%`;

/** @type {(value: number) => string} */
const short = (value) => (Math.abs(value) >= 1000 ? Math.round(value).toLocaleString("en") : String(+value.toPrecision(3)));

/** @type {(trial: Trial) => ?number} */
const tokens = (trial) => trial.token_usage && Object.values(trial.token_usage).reduce((sum, more) => sum + more, 0);

/** @type {(numbers: number[]) => ?number} */
const mean = (numbers) => (numbers.length ? numbers.reduce((sum, more) => sum + more, 0) / numbers.length : null);

/** @type {(trial: Trial, judge: string) => ?Scored} */
const wordOf = (trial, judge) => (Object.hasOwn(trial.judges, judge) ? trial.judges[judge] : null);

/** @type {Object<Outcome, string>} */
const WORDS = { pass: "pass", fail: "fail", error: "undecided" };

/** @type {Object<Outcome, string>} */
const SIGNS = { pass: "✓", fail: "✕", error: "?" };

/** @type {(outcome: Outcome) => Element} */
const badge = (outcome) => tag(`span.badge.${outcome}`, `${SIGNS[outcome]} ${WORDS[outcome]}`);

/** @type {(run: number, trial: number) => string} */
const address = (run, trial) => `#${run}/${trial}`;

/**
 * @param {string} label
 * @param {string[]} options
 * @param {() => void} onChange
 * @returns {{label: Element, select: HTMLSelectElement}}
 */
function choice(label, options, onChange) {
  const select = /** @type {HTMLSelectElement} */ (tag("select", options.map((it) => tag("option", it))));
  select.addEventListener("change", onChange);
  return { label: tag("label", `${label} `, select), select };
}
