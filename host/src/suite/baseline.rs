//! A run against an earlier one, case by case, so that a difference in the choice of cases is none in the agent.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::result::{Gate, Outcome, SuiteResult, Trial};
use super::verdict;

/// A difference that chance would give more often than this could be noise.
const SIGNIFICANCE: f64 = 0.05;

/// The format's own limit on the fall of a judge's mean.
const MAX_FALL: f64 = 0.5;

/// Two runs, on the cases that both have decided.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// How many those are.
    pub cases: usize,
    /// Those where this run did better.
    pub better: usize,
    /// Those where it did worse.
    pub worse: usize,
    /// How often chance would split them so unevenly, by a two-sided sign test.
    pub p: f64,
}

impl Comparison {
    fn of(changes: &[f64]) -> Self {
        let [better, worse] =
            [1.0, -1.0].map(|sign| changes.iter().filter(|&&change| change * sign > 1e-9).count());
        Self { cases: changes.len(), better, worse, p: sign_test(better, worse) }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { cases, better, worse, p }, reading) =
            (self, if self.p < SIGNIFICANCE { "is unlikely to be" } else { "could be" });
        write!(
            f,
            "of {cases} cases in both runs {better} are better and {worse} worse, which {reading} noise: p = {p:.3}"
        )
    }
}

impl SuiteResult {
    /// This run against another, by each case's share of trials that passed.
    pub fn compare(&self, other: &Self) -> Comparison {
        Comparison::of(&changes(&self.trials, &other.trials, verdict::share_passed))
    }

    /// The same, by one judge's mean.
    pub fn compare_by(&self, judge: &str, other: &Self) -> Comparison {
        Comparison::of(&changes(&self.trials, &other.trials, |trials| {
            verdict::as_gated(judge, trials).mean
        }))
    }
}

/// How a figure has changed in each case. Both are sorted by case.
fn changes(now: &[Trial], before: &[Trial], figure: impl Fn(&[Trial]) -> Option<f64>) -> Vec<f64> {
    let before: BTreeMap<_, _> =
        before.chunk_by(|a, b| a.case == b.case).map(|trials| (&trials[0].case, trials)).collect();
    now.chunk_by(|a, b| a.case == b.case)
        .filter_map(|trials| Some(figure(trials)? - figure(before.get(&trials[0].case)?)?))
        .collect()
}

/// `open` trials of this run are undecided or missing.
pub(super) fn gates<'a>(
    now: &[Trial],
    before: &[Trial],
    open: usize,
    judges: impl Iterator<Item = &'a str>,
) -> Vec<Gate> {
    let comparison @ Comparison { cases, better, worse, .. } =
        Comparison::of(&changes(now, before, verdict::share_passed));
    let is_worse = |better, worse| worse > better && sign_test(better, worse) < SIGNIFICANCE;
    let outcome = match is_worse(better + open, worse) {
        true => Outcome::Fail,
        false if is_worse(better, worse + open) || cases == 0 => Outcome::Error,
        false => Outcome::Pass,
    };
    let mut gates =
        vec![Gate { name: "--baseline".into(), outcome, detail: comparison.to_string() }];
    for judge in judges {
        let changes = changes(now, before, |trials| verdict::as_gated(judge, trials).mean);
        let change = changes.iter().sum::<f64>() / changes.len() as f64;
        gates.extend((!changes.is_empty()).then(|| Gate {
            name: format!("{judge}.baseline"),
            outcome: if change < -MAX_FALL { Outcome::Fail } else { Outcome::Pass },
            detail: format!("its mean has changed by {change:+.3}, and may fall by {MAX_FALL}"),
        }));
    }
    gates
}

/// How often a fair coin would split at least this unevenly. In logarithms, since 2 to the 10,000 is no number.
fn sign_test(one: usize, other: usize) -> f64 {
    let n = (one + other) as f64;
    let terms = (0..=one.min(other)).scan(-n * 2f64.ln(), |log, k| {
        let term = log.exp();
        *log += ((n - k as f64) / (k as f64 + 1.0)).ln();
        Some(term)
    });
    (2.0 * terms.sum::<f64>()).min(1.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_sign_test_is_exact_at_any_size() {
        for (one, other, chance) in [
            (0, 0, 1.0),
            (0, 6, 0.03125),
            (8, 2, 0.109_375),
            (5000, 5000, 1.0),
            (4900, 5100, 0.046_586),
        ] {
            assert!((super::sign_test(one, other) - chance).abs() < 1e-5, "{one} {other}");
        }
    }
}
