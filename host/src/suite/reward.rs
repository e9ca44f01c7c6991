//! One number from 0 to 1 for a trial. A judge's error leaves it unknown, and never makes it 0.

use std::collections::BTreeMap;

use super::file::Reward;
use super::judges::{Judge, Python};
use super::plan::Plan;
use super::result::{Mark, Scored};

const DEFAULT_RANGE: [f64; 2] = [1.0, 5.0];

impl Reward {
    /// The formula, if it is Python.
    pub(super) fn code(&self) -> Option<&str> {
        self.formula
            .as_deref()
            .map(str::trim)
            .filter(|&formula| formula != "weighted" && self.judge.is_none())
    }
}

pub(super) fn check(reward: &Reward, judges: &[Judge]) -> Result<(), String> {
    let mut named = reward.judge.iter().chain(reward.weights.keys()).chain(&reward.raw);
    if let Some(name) = named.find(|&name| !judges.iter().any(|judge| judge.name == *name)) {
        Err(format!("the reward names {name}, which is no judge of the suite"))
    } else if reward.score_range.is_some_and(|[low, high]| low >= high)
        || reward.weights.values().any(|&weight| weight < 0.0)
    {
        Err("the reward's score_range must rise, and no weight may be below 0".into())
    } else {
        Ok(())
    }
}

/// For a trial whose agent succeeded. The error is its formula's.
pub(super) async fn of(
    plan: &Plan,
    said: &BTreeMap<String, Scored>,
    python: Option<&Python>,
) -> Result<Option<f64>, String> {
    let plain = Reward::default();
    let reward = plan.file.reward.as_ref().unwrap_or(&plain);
    if reward.gate.unwrap_or(reward.judge.is_none())
        && said.values().any(|it| it.value == Some(Mark::Passed(false)))
    {
        return Ok(Some(0.0));
    }
    if said.iter().any(|(name, it)| {
        it.error.is_some() && reward.judge.as_ref().is_none_or(|only| only == name)
    }) {
        return Ok(None);
    }
    let scaled = |judge: &Judge| {
        let is_raw = if reward.judge.is_some() {
            !reward.normalize
        } else {
            reward.raw.contains(&judge.name)
        };
        let [low, high] = if is_raw {
            [0.0, 1.0]
        } else {
            judge.range.or(reward.score_range).unwrap_or(DEFAULT_RANGE)
        };
        Some(match said.get(&judge.name)?.value? {
            Mark::Passed(passed) => passed.into(),
            Mark::Score(score) => ((score - low) / (high - low)).clamp(0.0, 1.0),
        })
    };
    let values: BTreeMap<_, f64> = plan
        .judges
        .iter()
        .filter_map(|judge| Some((judge.name.as_str(), scaled(judge)?)))
        .collect();
    let mean = |weights: Vec<(&str, f64)>| {
        let (sum, whole) = weights
            .iter()
            .filter_map(|(name, weight)| Some((values.get(name)? * weight, weight)))
            .fold((0.0, 0.0), |all, it| (all.0 + it.0, all.1 + it.1));
        (whole > 0.0).then(|| sum / whole)
    };
    Ok(match (&reward.judge, reward.code().zip(python)) {
        (Some(only), _) => values.get(only.as_str()).copied(),
        (_, Some((code, python))) => Some(python.evaluate(code, &values).await?.clamp(0.0, 1.0)),
        _ if !reward.weights.is_empty() => {
            mean(reward.weights.iter().map(|(name, &weight)| (name.as_str(), weight)).collect())
        }
        _ => {
            let numbers = said.iter().filter(|it| matches!(it.1.value, Some(Mark::Score(_))));
            mean(numbers.map(|it| (it.0.as_str(), 1.0)).collect())
                .or(mean(values.keys().map(|&name| (name, 1.0)).collect()))
                .or(Some(1.0))
        }
    })
}
