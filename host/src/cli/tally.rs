//! A suite's progress: a plain line for each trial, and on a terminal a last line that is kept up to date.

use std::collections::BTreeSet;
use std::time::Instant;

use super::output;
use crate::suite::{Event, Outcome, Trial};

pub(super) struct Tally {
    total: usize,
    /// By outcome.
    ended: [usize; 3],
    running: BTreeSet<String>,
    cost_usd: f64,
    began: Instant,
}

impl Tally {
    pub(super) fn new(total: usize) -> Self {
        Self {
            total,
            ended: [0; 3],
            running: BTreeSet::new(),
            cost_usd: 0.0,
            began: Instant::now(),
        }
    }

    pub(super) fn hear(&mut self, event: Event<'_>) {
        match event {
            Event::Turn { contender, finished } => {
                finished.iter().for_each(|trial| self.count(trial));
                self.running.clear();
                let earlier = if finished.is_empty() {
                    String::new()
                } else {
                    format!(", with {} trials from before", finished.len())
                };
                output::note(format_args!("testing {contender}{earlier}"));
            }
            Event::Began(key) => _ = self.running.insert(key.into()),
            Event::Ended(trial) => {
                self.count(trial);
                output::note(format_args!(
                    "[{}/{}] {} {} ({:.1}s)",
                    self.ended.iter().sum::<usize>(),
                    self.total,
                    trial.outcome,
                    trial.key(),
                    trial.duration_s
                ));
            }
            Event::Slowed(at_once) => output::note(format_args!(
                "the provider is limiting the rate: trials now run {at_once} at a time"
            )),
        }
        self.show();
    }

    fn count(&mut self, trial: &Trial) {
        self.running.remove(&trial.key());
        self.ended[trial.outcome as usize] += 1;
        self.cost_usd += trial.cost_usd.unwrap_or(0.0) + trial.judge_cost_usd.unwrap_or(0.0);
    }

    pub(super) fn show(&self) {
        let [passed, failed, undecided] = [Outcome::Pass, Outcome::Fail, Outcome::Error]
            .map(|outcome| self.ended[outcome as usize]);
        let cost =
            if self.cost_usd > 0.0 { format!(", ${:.2}", self.cost_usd) } else { String::new() };
        let running: Vec<_> = self.running.iter().take(16).map(String::as_str).collect();
        output::status(&format!(
            "{}/{}: {passed} passed, {failed} failed, {undecided} undecided, {}s{cost} | {}",
            passed + failed + undecided,
            self.total,
            self.began.elapsed().as_secs(),
            running.join(" ")
        ));
    }
}
