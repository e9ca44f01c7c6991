//! Results from their folders, and shards put together again.

use std::collections::BTreeSet;
use std::path::Path;

use super::manifest::{Manifest, SUITE};
use super::refuse;
use super::result::{Gate, Outcome, SuiteResult};
use crate::ConfigError;
use crate::run_folder::{self, RESULT};

impl SuiteResult {
    /// The result in one contender's folder.
    pub fn load(folder: &Path) -> Result<Self, ConfigError> {
        let path = folder.join(RESULT);
        folder.read_dir().map_err(|error| ConfigError::File {
            path: folder.into(),
            reason: error.to_string(),
        })?;
        if !path.exists() {
            return Err(ConfigError::File {
                path: folder.into(),
                reason: format!(
                    "it has no {RESULT}, so it is no run folder, or its run has not ended or needs --resume"
                ),
            });
        }
        let mut result =
            run_folder::load(&path, "it is not the result of a suite: ", |it: &Self| {
                it.schema_version
            })?;
        result
            .trials
            .iter_mut()
            .for_each(|trial| trial.folder = super::store::trial_folder(folder, &trial.key()));
        Ok(Self { run_dir: folder.into(), ..result })
    }

    /// The result of each contender in a suite's folder.
    pub fn load_all(folder: &Path) -> Result<Vec<Self>, ConfigError> {
        if folder.join(RESULT).exists() || !folder.join(SUITE).exists() {
            return Ok(vec![Self::load(folder)?]);
        }
        Manifest::read(folder)?
            .contenders
            .iter()
            .map(|it| Self::load(&folder.join(&it.folder)))
            .collect()
    }

    /// The place of the only one, or else of the one with this agent and model.
    pub(super) fn counterpart(
        all: &[Self],
        agent: &str,
        model: Option<&str>,
    ) -> Result<usize, ConfigError> {
        let place = all
            .iter()
            .position(|it| all.len() == 1 || (it.agent == agent && it.model.as_deref() == model));
        place.ok_or_else(|| {
            refuse(
                "--baseline",
                "it has several contenders, and not this one: name the folder of one",
            )
        })
    }

    /// Makes one result of the shards of each run, with its gates decided anew. Others stay as they are.
    ///
    /// With `baselines`, each is held against its counterpart there.
    pub fn merge(results: Vec<Self>, baselines: &[Self]) -> Result<Vec<Self>, ConfigError> {
        let mut runs = Vec::<Vec<Self>>::new();
        for result in results {
            match runs.iter_mut().find(|shards| shards.iter().all(|other| result.is_beside(other)))
            {
                Some(shards) => shards.push(result),
                None => runs.push(vec![result]),
            }
        }
        let join = |mut shards: Vec<Self>| {
            let (count, mut whole) = (shards.len(), shards.remove(0));
            let baseline = (!baselines.is_empty())
                .then(|| {
                    Self::counterpart(baselines, &whole.agent, whole.model.as_deref())
                        .map(|place| &baselines[place])
                })
                .transpose()?;
            let of_count = whole.shard.take().map_or(1, |shard| shard.count);
            let mut absent: BTreeSet<_> =
                std::mem::take(&mut whole.of_other_shards).into_iter().collect();
            shards.iter().for_each(|shard| {
                absent = shard
                    .of_other_shards
                    .iter()
                    .filter(|&case| absent.contains(case))
                    .cloned()
                    .collect()
            });
            let repeat = whole.repeat;
            whole.missing_trials.extend(
                absent
                    .iter()
                    .flat_map(|case| (1..=repeat).map(|attempt| super::store::key(case, attempt))),
            );
            shards.into_iter().for_each(|shard| whole.absorb(shard));
            if let Some(baseline) = &baseline {
                whole.limits.baseline = Some(baseline.run_dir.clone());
            }
            if of_count > 1 || baseline.is_some() {
                whole.sum_up(baseline);
            }
            if count < of_count {
                whole.gates.push(Gate {
                    name: "every shard is here".into(),
                    outcome: Outcome::Error,
                    detail: format!(
                        "{count} of {of_count} are, with the same suite, cases and options"
                    ),
                });
                whole.outcome = whole.outcome.max(Outcome::Error);
            }
            Ok(whole)
        };
        runs.into_iter().map(join).collect()
    }

    fn is_beside(&self, other: &Self) -> bool {
        self.shard
            .zip(other.shard)
            .is_some_and(|(own, its)| own.count == its.count && own.number != its.number)
            && (&self.edition, &self.limits.thresholds, self.limits.min_pass_rate)
                == (&other.edition, &other.limits.thresholds, other.limits.min_pass_rate)
    }

    fn absorb(&mut self, shard: Self) {
        self.trials.extend(shard.trials);
        self.missing_trials.extend(shard.missing_trials);
        self.discarded_cost_usd += shard.discarded_cost_usd;
        self.duration_s = self.duration_s.max(shard.duration_s);
        self.warnings.extend(shard.warnings);
        self.warnings.sort();
        self.warnings.dedup();
    }
}
