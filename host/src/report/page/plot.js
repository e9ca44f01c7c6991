/**
 * @typedef {{name: string, of: (trial: Trial) => ?number}} Measure
 * @typedef {{x: number, y: number, title: string, run: number, href?: string, outcome?: Outcome, range?: number[]}} Point
 */

/**
 * Round marks that cover the values, and 0.
 * @param {number[]} values
 * @returns {number[]}
 */
function ticks(values) {
  const low = values.reduce((a, b) => Math.min(a, b), 0);
  const high = values.reduce((a, b) => Math.max(a, b), low) || (low ? 0 : 1);
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = power * [1, 2, 5, 10].find((it) => (high - low) / (power * it) <= 5);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step - 1e-9) - first + 1 }, (_, at) => (first + at) * step);
}

/**
 * @param {string} caption
 * @param {string[]} axes
 * @param {Point[]} points
 * @returns {Element}
 */
function scatter(caption, axes, points) {
  const [left, right, top, bottom] = [52, 524, 16, 176];
  const [xs, ys] = [ticks(points.map((it) => it.x)), ticks(points.flatMap((it) => it.range ?? [it.y]))];
  /** @type {(value: number) => number} */
  const x = (value) => left + ((right - left) * (value - xs[0])) / (xs.at(-1) - xs[0]);
  /** @type {(value: number) => number} */
  const y = (value) => bottom - ((bottom - top) * (value - ys[0])) / (ys.at(-1) - ys[0]);
  /** @type {(point: Point) => string} */
  const spot = (point) => [point.run, point.outcome, Math.round(x(point.x) / 3), Math.round(y(point.y) / 3)].join();
  /** @type {Map<string, number>} */
  const crowds = new Map();
  const shown = points.filter((it) => crowds.set(spot(it), (crowds.get(spot(it)) ?? 0) + 1).get(spot(it)) === 1);
  /** @type {(point: Point) => Element} */
  const dot = (point) => element(`svg:${point.href ? "a" : "g"}.series-${point.run % 6}`, point.href ? { href: point.href, tabindex: -1 } : {},
    point.range && element("svg:line.range", { x1: x(point.x), x2: x(point.x), y1: y(point.range[0]), y2: y(point.range[1]) }),
    element(`svg:circle.dot${point.outcome === "pass" || !point.outcome ? "" : ".hollow"}`, { cx: x(point.x), cy: y(point.y), r: point.href ? Math.min(14, 4 * Math.sqrt(crowds.get(spot(point)))) : 6 }, tag("svg:title", point.title)));
  const drawing = element("svg:svg", { viewBox: "0 0 560 216", role: "img", "aria-label": caption },
    ys.map((it) => element("svg:line.rule", { x1: left, x2: right, y1: y(it), y2: y(it) })),
    ys.map((it) => element("svg:text", { x: left - 8, y: y(it) + 4, "text-anchor": "end" }, short(it))),
    xs.map((it) => element("svg:text", { x: x(it), y: bottom + 17, "text-anchor": "middle" }, short(it))),
    element("svg:text", { x: (left + right) / 2, y: 212, "text-anchor": "middle" }, axes[0]),
    element("svg:text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, axes[1]),
    shown.map(dot));
  return tag("figure", tag("figcaption", caption), drawing);
}

/**
 * Score against cost, or against tokens or time where no cost is known.
 * @param {Run[]} runs
 * @returns {?Element}
 */
function plots(runs) {
  /** @type {(measure: Measure) => boolean} */
  const isKnown = (measure) => runs.some((run) => run.result.trials.some((trial) => measure.of(trial) != null));
  const judges = [...new Set(runs.flatMap((run) => Object.keys(run.result.judges)))];
  /** @type {Measure[]} */
  const scores = [{ name: "reward", of: (trial) => trial.reward }, ...judges.map((name) => ({ name, of: (trial) => wordOf(trial, name)?.value }))].filter(isKnown);
  /** @type {Measure[]} */
  const costs = [{ name: "cost in US dollars", of: (trial) => trial.cost_usd }, { name: "tokens", of: tokens }, { name: "seconds", of: (trial) => trial.duration_s }].filter(isKnown);
  if (!scores.length) return null;
  const figures = tag("div.plots");
  const [scoreChoice, costChoice] = [choice("Score", scores.map((it) => it.name), draw), choice("against", costs.map((it) => it.name), draw)];

  /** @returns {void} */
  function draw() {
    const [score, cost] = [scores[scoreChoice.select.selectedIndex], costs[costChoice.select.selectedIndex]];
    const each = runs.map(({ result }, run) => result.trials.flatMap((trial, at) => score.of(trial) == null || cost.of(trial) == null ? [] : [{
      x: cost.of(trial), y: +score.of(trial), run, outcome: trial.outcome, href: address(run, at), title: `${trial.case}: ${short(+score.of(trial))}, at ${short(cost.of(trial))}`,
    }]));
    const haveRates = runs.every((run) => run.result.pass_rate);
    const wholes = runs.flatMap(({ label, result: { pass_rate: rate } }, run) => each[run].length ? [{
      x: mean(each[run].map((it) => it.x)), y: haveRates ? rate.rate : mean(each[run].map((it) => it.y)), range: haveRates ? rate.interval : undefined, run, title: label,
    }] : []);
    figures.replaceChildren(
      scatter("Each trial. A hollow one did not pass, and a large one is several.", [cost.name, score.name], each.flat()),
      scatter(haveRates ? "Each run, with its 95% interval." : "Each run.", [`${cost.name}, for a trial`, haveRates ? "pass rate" : score.name], wholes));
  }
  draw();
  return tag("section", tag("div.bar", tag("h2", "Score and cost"), scoreChoice.label, costChoice.label), figures);
}
