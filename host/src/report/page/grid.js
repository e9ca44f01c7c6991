/** @typedef {{name: string, cells: {trial: Trial, at: number}[][], lacks: boolean[], rank: number, differs: boolean}} Row */

const ROWS_AT_ONCE = 200;

/**
 * A row for each case, with the failures first.
 * @param {Run[]} runs
 * @returns {Row[]}
 */
function rowsOf(runs) {
  /** @type {Map<string, Row["cells"]>} */
  const byCase = new Map();
  runs.forEach(({ result }, run) => result.trials.forEach((trial, at) => {
    if (!byCase.has(trial.case)) byCase.set(trial.case, runs.map(() => []));
    byCase.get(trial.case)[run].push({ trial, at });
  }));
  // In a key, a case's own @ is doubled, and a single one stands before the attempt.
  const missing = runs.map(({ result }) => new Set(result.missing_trials.map((key) => key.replace(/@@|@\d+$/g, (it) => (it === "@@" ? "@" : "")))));
  missing.forEach((names) => names.forEach((name) => byCase.has(name) || byCase.set(name, runs.map(() => []))));
  const rows = [...byCase].map(([name, cells]) => {
    const lacks = missing.map((names) => names.has(name));
    const outcomes = [...cells.flat().map((it) => it.trial.outcome), ...(lacks.includes(true) ? ["error"] : [])];
    const shares = cells.map((cell) => mean(cell.filter((it) => it.trial.outcome !== "error").map((it) => +(it.trial.outcome === "pass"))));
    return { name, cells, lacks, rank: ["fail", "error", "pass"].findIndex((it) => outcomes.includes(it)), differs: new Set(shares.filter((it) => it != null)).size > 1 };
  });
  const order = new Intl.Collator("en", { numeric: true });
  return rows.sort((a, b) => a.rank - b.rank || order.compare(a.name, b.name));
}

/**
 * One judge's words on the trials of one cell.
 * @param {Trial[]} trials
 * @param {string} judge
 * @returns {Element}
 */
function judgeCell(trials, judge) {
  const said = trials.map((trial) => wordOf(trial, judge)).filter(Boolean);
  const values = said.map((it) => it.value).filter((it) => it != null);
  if (!values.length) return tag(said.length ? "td.number.error" : "td.number.faint", said.length ? SIGNS.error : "–");
  if (typeof values[0] === "number") return tag("td.number", short(mean(values)));
  const passed = values.filter(Boolean).length;
  const outcome = passed === values.length ? "pass" : "fail";
  return tag(`td.number.${outcome}`, values.length > 1 ? `${passed}/${values.length}` : SIGNS[outcome]);
}

/**
 * @param {Run[]} runs
 * @returns {Element}
 */
function grid(runs) {
  const rows = rowsOf(runs);
  const judges = runs.length === 1 ? Object.keys(runs[0].result.judges) : [];
  const [body, more] = [tag("tbody"), tag("button")];
  const search = /** @type {HTMLInputElement} */ (element("input", { type: "search", placeholder: "Find a case or a reason", "aria-label": "Find a case or a reason" }));
  /** @type {[string, (row: Row) => boolean][]} */
  const filters = [["all", () => true], ["not passed", (row) => row.rank < 2], ...(runs.length > 1 ? [["that differ", (row) => row.differs]] : [])];
  const filter = choice("Show", filters.map((it) => it[0]), () => draw(ROWS_AT_ONCE));
  /** @type {(row: Row) => string} */
  const reason = (row) => row.cells.flat().find((it) => it.trial.reason)?.trial.reason ?? "";

  /** @type {(row: Row) => Element} */
  const line = (row) => tag("tr", element("th", { scope: "row" }, row.name),
    row.cells.map((cell, run) => tag("td.trials", cell.map(({ trial, at }) =>
      element(`a.trial.${trial.outcome}`, { href: address(run, at), "aria-label": `${row.name}, trial ${trial.attempt}: ${WORDS[trial.outcome]}` }, SIGNS[trial.outcome])),
      row.lacks[run] && tag("span.faint", "not run"))),
    judges.map((judge) => judgeCell(row.cells[0].map((it) => it.trial), judge)),
    tag("td.reason", reason(row).slice(0, 300)));

  /** @param {number} count */
  function draw(count) {
    const wanted = search.value.toLowerCase();
    const shown = rows.filter((row) => filters[filter.select.selectedIndex][1](row) && `${row.name}\n${reason(row)}`.toLowerCase().includes(wanted));
    body.replaceChildren(...shown.slice(0, count).map(line));
    more.toggleAttribute("hidden", shown.length <= count);
    more.textContent = `Show more, of ${shown.length - count} further cases`;
  }
  search.addEventListener("input", () => draw(ROWS_AT_ONCE));
  more.addEventListener("click", () => draw(body.children.length + 5 * ROWS_AT_ONCE));
  draw(ROWS_AT_ONCE);
  const head = tag("tr", tag("th", "Case"), runs.map((run, at) => tag("th", runs.length > 1 ? [tag(`span.key.series-${at % 6}`), run.label] : "Trials")), judges.map((it) => tag("th.number", it)), tag("th", "Reason"));
  return tag("section", tag("div.bar", tag("h2", `Cases (${rows.length})`), filter.label, search), tag("div.scroll", element("table", { id: "grid" }, tag("thead", head), body)), more);
}
