/**
 * @param {Run} run
 * @param {number} at
 * @returns {Element}
 */
function card({ label, spent, result }, at) {
  const rate = result.pass_rate;
  const counts = Object.keys(WORDS).map((outcome) => [result.trials.filter((it) => it.outcome === outcome).length, { pass: "passed", fail: "failed", error: "undecided" }[outcome]]);
  const judges = Object.entries(result.judges).filter((it) => it[1].mean != null).map(([name, it]) => [name, it.pass_rate == null ? short(it.mean) : percent(it.pass_rate)]);
  const repeated = rate?.k > 1 && rate.pass_at_k != null ? [[`pass@${rate.k}`, percent(rate.pass_at_k)], [`pass^${rate.k}`, percent(rate.pass_all_k)]] : [];
  return tag("article.card",
    tag("div.bar", tag("h2", tag(`span.key.series-${at % 6}`), label), badge(result.outcome)),
    rate && tag("p", tag("span.figure", percent(rate.rate)), ` passed, 95% interval ${percent(rate.interval[0])} to ${percent(rate.interval[1])}`),
    tag("p.faint", `${[...counts, [result.missing_trials.length, "not run"]].filter((it) => it[0]).map((it) => it.join(" ")).join(", ")} · ${spent}`),
    facts([...repeated, ["reward", result.reward != null && short(result.reward)], ...judges]),
    tag("ul.gates", result.gates.map((gate) => tag("li", tag(`b.${gate.outcome}`, SIGNS[gate.outcome]), ` ${gate.name} `, tag("span.faint", gate.detail)))),
    result.warnings.length > 0 && tag("details", tag("summary", `Warnings (${result.warnings.length})`), tag("ul", result.warnings.map((it) => tag("li", it)))));
}

/** @type {Run[]} */
const runs = [...document.querySelectorAll("script.run")].map((block) => data(block.id));
/** @type {string[]} */
const comparisons = data("comparisons");
const title = [...new Set(runs.map((run) => run.result.name))].join(", ");
const dialog = /** @type {HTMLDialogElement} */ (element("dialog", { "aria-label": "Trial" }));

/**
 * The address names the open trial, so that it can be linked to.
 * @returns {void}
 */
function route() {
  const [run, at] = (location.hash.match(/^#(\d+)\/(\d+)$/) ?? []).slice(1).map(Number);
  if (!runs[run]?.result.trials[at]) return dialog.close();
  dialog.replaceChildren(tag("div.sheet", trialView(runs[run], at)));
  dialog.showModal();
  dialog.scrollTop = 0;
}

document.title = `${title} · Cofferdam`;
document.body.append(tag("main", tag("h1", title), tag("div.cards", runs.map(card)),
  comparisons.length > 0 && element("section", { id: "compared" }, tag("h2", "Compared"), tag("ul", comparisons.map((it) => tag("li", it)))),
  plots(runs), grid(runs)), dialog);
dialog.addEventListener("close", () => !dialog.open && /^#\d/.test(location.hash) && location.replace("#-"));
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
addEventListener("hashchange", route);
route();
