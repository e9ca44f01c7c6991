//! A suite's run folder. A trial counts once its `trial.json` is there, which is written last and whole.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use walkdir::WalkDir;

use super::case::INPUTS;
use super::plan::Plan;
use super::refuse;
use super::result::{Outcome, SuiteResult, Trial};
use crate::result::SCHEMA_VERSION;
use crate::run_folder::{self, AUDIT_LOG, RunFolder};
use crate::secret::random_hex;
use crate::{ConfigError, RunResult};

const SUITE: &str = "suite.json";
const TRIAL: &str = "trial.json";
const DISCARDED: &str = "discarded";
pub(super) const RUN_RESULT: &str = "run_result.json";
pub(super) const EVENTS: &str = "events.json";
pub(super) const MODIFIED: &str = "_modified";

pub(super) fn key(case: &str, attempt: u32) -> String {
    // Doubled in a name, so that no case can take another's second attempt.
    let case = case.replace('@', "@@");
    if attempt == 1 { case } else { format!("{case}@{attempt}") }
}

/// Whether an output of this path would land on a file of ours.
pub(super) fn is_reserved(output: &Path) -> bool {
    let first = output.iter().find(|&name| name != ".").unwrap_or_default();
    [TRIAL, RUN_RESULT, EVENTS, MODIFIED]
        .iter()
        .chain(&INPUTS)
        .chain(&run_folder::NAMES)
        .any(|name| first == *name)
}

pub(super) struct Store {
    pub(super) folder: PathBuf,
    /// Keeps a second process out.
    _lock: File,
}

impl Store {
    pub(super) fn open(plan: &Plan) -> Result<Self, ConfigError> {
        let named = plan.options.run.out.as_ref().map(|out| plan.root.join(out));
        let folder = match (named, plan.options.resume) {
            (Some(folder), _) => folder,
            (None, false) => plan.runs.join(RunResult::begin().run_id),
            (None, true) => latest(&plan.runs)
                .ok_or_else(|| refuse("--resume", format!("{} has no run", plan.runs.display())))?,
        };
        let unusable = |source| ConfigError::RunFolder { path: folder.clone(), source };
        // The same command then serves the first leg and every later one.
        if !(plan.options.resume && folder.join(SUITE).exists()) {
            RunFolder::new(plan.runner.environment(), Some(&folder), "", plan.scrubber.clone())?
                .claim()?;
            run_folder::save(&folder, SUITE, &json!({"schema_version": SCHEMA_VERSION, "name": plan.name, "fingerprint": plan.fingerprint})).map_err(unusable)?;
        }
        let lock = File::open(folder.join(SUITE)).map_err(unusable)?;
        lock.try_lock().map_err(|_| unusable(io::Error::other("another process is running it")))?;
        if serde_json::from_reader::<_, Value>(&lock).unwrap_or_default()["fingerprint"]
            != *plan.fingerprint
        {
            return Err(refuse(
                "--resume",
                format!(
                    "the suite, its cases, its skills or the options have changed since {} began: start a new run",
                    folder.display()
                ),
            ));
        }
        Ok(Self { folder, _lock: lock })
    }

    fn of(&self, key: &str) -> PathBuf {
        self.folder.join("cases").join(key)
    }

    /// One that an earlier leg decided, with every judge's word.
    pub(super) fn finished(&self, key: &str) -> Option<Trial> {
        let trial: Trial =
            serde_json::from_slice(&fs::read(self.of(key).join(TRIAL)).ok()?).ok()?;
        (trial.outcome != Outcome::Error).then_some(trial)
    }

    /// Gives the place for a trial's folder. What was there is set aside, since it has been paid for.
    pub(super) fn begin(&self, key: &str) -> io::Result<PathBuf> {
        let (folder, discarded) = (self.of(key), self.folder.join(DISCARDED));
        if folder.exists() {
            fs::create_dir_all(&discarded)?;
            fs::rename(&folder, discarded.join(format!("{key}.{}", random_hex::<4>())))?;
        }
        Ok(folder)
    }

    pub(super) fn save(&self, trial: &Trial) -> io::Result<()> {
        let folder = self.of(&trial.key());
        fs::create_dir_all(&folder).and_then(|()| run_folder::save(&folder, TRIAL, trial))
    }

    /// By the gateway's own log, which a kill leaves too. `unfinished` are the keys of trials with no result.
    pub(super) fn discarded_cost(&self, unfinished: &[String]) -> f64 {
        let discarded = self
            .folder
            .join(DISCARDED)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path());
        let runs = discarded.chain(unfinished.iter().map(|key| self.of(key))).flat_map(|trial| {
            let judges = WalkDir::new(trial.join(run_folder::JUDGES))
                .min_depth(1)
                .max_depth(1)
                .into_iter()
                .flatten();
            judges.map(|it| it.into_path()).chain([trial])
        });
        let spends =
            |run: &PathBuf| RunResult::load(run).map_or(true, |it| !it.scripted && !it.replayed);
        let lines = runs
            .filter(spends)
            .filter_map(|run| File::open(run.join(AUDIT_LOG)).ok())
            .flat_map(|log| BufReader::new(log).lines().map_while(Result::ok));
        lines
            .filter_map(|line| line.parse::<Value>().ok()?["cost_usd"].as_f64())
            .fold(0.0, |sum, usd| sum + usd)
    }

    /// Ours, and the two files that the format's own tools read.
    pub(super) fn conclude(&self, result: &SuiteResult) -> io::Result<()> {
        #[derive(serde::Serialize)]
        struct Summary<'a, J, C> {
            run_id: std::borrow::Cow<'a, str>,
            judges: J,
            per_case: C,
        }
        let per_case: std::collections::BTreeMap<_, _> =
            result.trials.iter().map(|trial| (trial.key(), &trial.judges)).collect();
        let summary = Summary {
            run_id: self.folder.file_name().unwrap_or_default().to_string_lossy(),
            judges: &result.judges,
            per_case,
        };
        fs::write(
            self.folder.join("summary.yaml"),
            serde_saphyr::to_string(&summary).map_err(io::Error::other)?,
        )?;
        let tokens = result.token_usage.map(super::outputs::tokens);
        let totals = json!({
            "exit_code": u8::from(result.trials.iter().any(|trial| trial.status != crate::Status::Success)),
            "duration_s": result.trials.iter().map(|trial| trial.duration_s).sum::<f64>(), "wall_clock_s": result.duration_s,
            "token_usage": tokens, "cost_usd": result.cost_usd, "num_cases": result.trials.chunk_by(|a, b| a.case == b.case).count(),
            "model": result.model, "agent": result.agent, "execution_mode": "case",
        });
        run_folder::save(&self.folder, RUN_RESULT, &totals)
            .and_then(|()| run_folder::save(&self.folder, run_folder::RESULT, result))
    }
}

fn latest(runs: &Path) -> Option<PathBuf> {
    let begun = |run: PathBuf| Some((run.join(SUITE).metadata().ok()?.modified().ok()?, run));
    runs.read_dir().ok()?.flatten().filter_map(|it| begun(it.path())).max().map(|it| it.1)
}
