/**
 * @typedef {{at: ?number, kind: "thinking" | "text" | "call" | "result" | "error" | "gap", tool: ?string, nested: boolean, text: string}} Entry
 * @typedef {{step: ?string, shared: boolean, status: string, seconds: number, turns: ?number, models: string[], memory: ?string, warnings: string[], denied: string[],
 *   refused: {host: string, count: number, allow_with: string}[], prompt: ?string, stdout: ?string, stderr: ?string, entries: Entry[],
 *   changes: {how: string, count: number, paths: string}[], patch: ?string}} Detail
 */

/** @type {(pairs: [string, ?string][]) => Element} */
const facts = (pairs) => tag("dl.facts", pairs.filter((it) => it[1]).map(([name, value]) => tag("div", tag("dt", name), tag("dd", value))));

/** @type {(title: string, ...children: (Child | Child[])[]) => Element} */
const part = (title, ...children) => tag("section", tag("h3", title), ...children);

/**
 * Each entry's bar runs from the entry before it, so that it shows how long the model or the tool took.
 * @param {Detail} detail
 * @returns {Element}
 */
function timeline({ entries, seconds }) {
  const names = { thinking: "thinks", text: "says", call: "calls", result: "result of", error: "error of", gap: "…" };
  let before = 0;
  return tag("ol.timeline", entries.map(({ at, kind, tool, nested, text }) => {
    const bar = at != null && element("span.span", { style: `left:${(100 * before) / seconds}%;width:${(100 * (at - before)) / seconds}%` });
    before = at ?? before;
    return tag(`li.is-${kind}${nested ? ".nested" : ""}`,
      tag("div.when", at != null && `${at.toFixed(1)} s`, bar && tag("span.track", bar)),
      tag("div.what", tag("b", [nested && "subagent", names[kind], tool].filter(Boolean).join(" ")), tag("pre", text)));
  }));
}

/**
 * @param {string} patch
 * @returns {Element[]}
 */
function diffs(patch) {
  return patch.split(/^(?=diff --git )/m).map((file, at) => {
    const [header, ...lines] = file.replace(/\n$/, "").split("\n");
    const hunks = lines.slice(Math.max(0, lines.findIndex((line) => line.startsWith("@@"))));
    const shown = file.includes("\0") ? ["(binary)"] : hunks;
    return element("details.diff", at < 10 ? { open: "" } : {}, tag("summary", header.replace(/^diff --git .* "?b\/|"$/g, "")),
      tag("pre", shown.map((line) => tag(`span.${{ "+": "added", "-": "removed", "@": "faint" }[line[0]] ?? "same"}`, `${line}\n`))));
  });
}

/**
 * @param {?Detail} detail
 * @returns {Child[]}
 */
function runView(detail) {
  if (!detail) return [tag("p.faint", "Its run folder was not there when this report was made.")];
  const { step, shared, status, turns, models, memory, warnings, denied, refused, prompt, stdout, stderr, entries, changes, patch } = detail;
  return [
    shared && tag("h2", "The whole batch"),
    step && tag("h2", `Step ${step}: ${status}`),
    facts([["Peak memory", memory], ["Turns", turns != null && String(turns)], ["Models", models.join(", ")], ["Denied tools", denied.join(", ")]]),
    refused.length > 0 && part("Refused hosts", tag("ul", refused.map((it) => tag("li", tag("code", it.host), ` × ${it.count}. To allow it: `, tag("code", it.allow_with))))),
    warnings.length > 0 && part("Warnings", tag("ul", warnings.map((it) => tag("li", it)))),
    prompt && part("Prompt", tag("pre", prompt)),
    entries.length > 0 && part("Transcript", timeline(detail)),
    stdout && part("End of the output", tag("pre", stdout)),
    stderr && part("End of stderr", tag("pre", stderr)),
    changes.length > 0 && part("Files", changes.map((it) => tag("p", tag("b", `${it.count} ${it.how}: `), it.paths)), patch ? diffs(patch) : tag("p.faint", "No patch was kept.")),
  ];
}

/**
 * @param {Run} run
 * @param {number} at
 * @returns {Child[]}
 */
function trialView(run, at) {
  const trial = run.result.trials[at];
  /** @type {(said: Scored) => Element} */
  const value = (said) => (said.error ? badge("error") : typeof said.value === "boolean" ? badge(said.value ? "pass" : "fail") : tag("b", short(said.value)));
  const judges = [...Object.entries(trial.judges), ...(trial.pairwise ? [["pairwise", trial.pairwise]] : [])];
  /** @type {(usd: ?number) => ?string} */
  const dollars = (usd) => usd != null && `$${usd.toFixed(4)}`;
  return [
    tag("div.bar", tag("h2", trial.case + (run.result.repeat > 1 ? `, trial ${trial.attempt}` : "")), badge(trial.outcome), tag("span.faint", run.label), element("a.close", { href: "#-" }, "Close")),
    trial.reason && tag(`pre.why.${trial.outcome}`, trial.reason),
    facts([["Status", trial.status], ["Time", `${trial.duration_s.toFixed(1)} s`], ["Cost", dollars(trial.cost_usd)], ["Judges' cost", dollars(trial.judge_cost_usd || null)],
      ["Tokens", tokens(trial) && short(tokens(trial))], ["Reward", trial.reward != null && short(trial.reward)]]),
    judges.length > 0 && part("Judges", tag("table.judges", judges.map(([name, said]) => tag("tr", tag("th", name), tag("td", value(said)), tag("td", tag("pre", said.error ?? said.rationale)))))),
    ...run.details[at].flatMap((block) => runView(data(`detail-${block}`))),
  ];
}
