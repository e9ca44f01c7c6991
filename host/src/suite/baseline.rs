//! A run against an earlier one, case by case, so that a difference in the choice of cases is none in the agent.

use std::collections::BTreeMap;
use std::path::Path;

use super::result::{Gate, Outcome, SuiteResult, Trial};
use super::verdict;
use crate::result::SCHEMA_VERSION;
use crate::run_folder::{MAX_RESULT_BYTES, RESULT};
use crate::{ConfigError, text};

/// A difference that chance would give more often than this could be noise.
const SIGNIFICANCE: f64 = 0.05;

/// The format's own limit on the fall of a judge's mean.
const MAX_FALL: f64 = 0.5;

impl SuiteResult {
    /// The result in a suite's run folder.
    pub fn load(folder: &Path) -> Result<Self, ConfigError> {
        let path = folder.join(RESULT);
        match serde_json::from_str::<Self>(&text::read_file(&path, MAX_RESULT_BYTES)?) {
            Ok(result) if result.schema_version <= SCHEMA_VERSION => {
                Ok(Self { run_dir: folder.into(), ..result })
            }
            Ok(_) => Err(ConfigError::File { path, reason: "a later release wrote it".into() }),
            Err(error) => Err(ConfigError::File {
                path,
                reason: format!("it is not the result of a suite: {error}"),
            }),
        }
    }
}

/// Both are sorted by case. `open` trials of this run are undecided or missing.
pub(super) fn gates<'a>(
    now: &[Trial],
    before: &[Trial],
    open: usize,
    judges: impl Iterator<Item = &'a str>,
) -> Vec<Gate> {
    let before: BTreeMap<_, _> =
        before.chunk_by(|a, b| a.case == b.case).map(|trials| (&trials[0].case, trials)).collect();
    let pairs: Vec<_> = now
        .chunk_by(|a, b| a.case == b.case)
        .filter_map(|trials| Some((trials, *before.get(&trials[0].case)?)))
        .collect();
    let changes = |figure: &dyn Fn(&[Trial]) -> Option<f64>| {
        pairs
            .iter()
            .filter_map(|(now, before)| Some(figure(now)? - figure(before)?))
            .collect::<Vec<_>>()
    };

    let passes = changes(&verdict::share_passed);
    let [better, worse] =
        [1.0, -1.0].map(|sign| passes.iter().filter(|&&change| change * sign > 0.0).count());
    let (chance, could_turn) = (
        sign_test(better, worse),
        worse + open > better && sign_test(better, worse + open) < SIGNIFICANCE,
    );
    let outcome = match worse > better + open && sign_test(better + open, worse) < SIGNIFICANCE {
        true => Outcome::Fail,
        false if could_turn || passes.is_empty() => Outcome::Error,
        false => Outcome::Pass,
    };
    let reading = if chance < SIGNIFICANCE { "is unlikely to be" } else { "could be" };
    let detail = format!(
        "of {} cases in both runs {better} are better and {worse} worse, which {reading} noise: p = {chance:.3}",
        passes.len()
    );
    let mut gates = vec![Gate { name: "--baseline".into(), outcome, detail }];
    for judge in judges {
        let changes = changes(&|trials| verdict::as_gated(judge, trials).mean);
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
