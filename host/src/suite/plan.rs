//! A suite with its options, read and checked. Nothing is started here.

use std::path::{Component, Path, PathBuf};

use super::case::{self, Case};
use super::file::{self, File, GivenFile, Loaded};
use super::invocation::Invocation;
use super::judges::Judge;
use super::{SuiteOptions, SuiteResult, fingerprint, refuse, stage, store};
use crate::secret::Scrubber;
use crate::{ConfigError, Runner};

const MAX_DEFAULT_JOBS: usize = 16;

pub(super) struct Plan {
    pub(super) name: String,
    /// The suite's file.
    pub(super) path: PathBuf,
    pub(super) baseline: Option<SuiteResult>,
    /// What the file's paths are relative to: the current folder.
    pub(super) root: PathBuf,
    pub(super) file: File,
    pub(super) options: SuiteOptions,
    pub(super) cases: Vec<Case>,
    pub(super) judges: Vec<Judge>,
    pub(super) invocation: Invocation,
    pub(super) runner: Runner,
    /// Where its runs go by default.
    pub(super) runs: PathBuf,
    /// Real paths of what no agent may see: the suite, its cases, its judges and its runs.
    pub(super) answers: Vec<PathBuf>,
    pub(super) scrubber: Scrubber,
    pub(super) warnings: Vec<String>,
    /// Changes with all that decides a trial's result.
    pub(super) fingerprint: String,
}

impl Plan {
    pub(super) fn new(
        runner: &Runner,
        path: &Path,
        options: SuiteOptions,
    ) -> Result<Self, ConfigError> {
        let (environment, mistake) = (runner.environment(), |reason: String| ConfigError::File {
            path: path.into(),
            reason,
        });
        let root = environment
            .current_dir()
            .and_then(|it| it.canonicalize().ok())
            .ok_or_else(|| mistake("there is no current folder".into()))?;
        let Loaded { file, paths, ignored_keys } = file::load(&root.join(path))?;
        let mut warnings =
            Vec::from_iter((!ignored_keys.is_empty()).then(|| {
                format!("these keys of the suite are ignored: {}", ignored_keys.join(", "))
            }));
        check(&file).map_err(mistake)?;

        let base = paths.last().map_or(path, PathBuf::as_path);
        let dataset =
            file.dataset.path.as_ref().ok_or_else(|| mistake("it has no dataset.path".into()))?;
        let dataset = [base.with_file_name(dataset), root.join(dataset)]
            .into_iter()
            .find(|it| it.is_dir())
            .ok_or_else(|| mistake(format!("dataset.path {} is no folder", dataset.display())))?;
        let cases = case::select(&dataset, &options)?;
        let judges = Judge::all(&file, &root, environment, &mut warnings).map_err(mistake)?;
        if let Some(rate) = options.min_pass_rate {
            if !(0.0..=1.0).contains(&rate) {
                return Err(refuse("--min-pass-rate", "it is from 0 to 1"));
            } else if !judges.iter().any(Judge::may_be_boolean) {
                return Err(refuse(
                    "--min-pass-rate",
                    "no judge of the suite says pass or fail, so it has no pass rate",
                ));
            }
        }
        let baseline = options
            .baseline
            .as_ref()
            .map(|folder| SuiteResult::load(&root.join(folder)))
            .transpose()?;
        if baseline.as_ref().is_some_and(|it| {
            !it.trials
                .iter()
                .any(|trial| cases.binary_search_by(|case| case.id.cmp(&trial.case)).is_ok())
        }) {
            return Err(refuse("--baseline", "it has none of this run's cases"));
        }
        let name = name(&file, base);
        let runs = root.join(environment.get("AGENT_EVAL_RUNS_DIR").unwrap_or("eval/runs"));
        // A case can be a link to a folder elsewhere.
        let links = dataset
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
            .filter(|it| it.is_symlink());
        let hidden = paths
            .iter()
            .chain(judges.iter().flat_map(|judge| &judge.secrets))
            .chain([&dataset, &runs])
            .chain(&options.run.out);
        let answers: Vec<_> = hidden
            .cloned()
            .chain(links)
            .filter_map(|path| root.join(path).canonicalize().ok())
            .collect();
        let invocation = Invocation::new(runner, &file, &options, &root, &answers)?;
        let scrubber = runner.channels(&runner.for_afterwards(invocation.options.clone()))?.0;

        let mut plan = Self {
            runs: runs.join(&name),
            path: root.join(path),
            baseline,
            name,
            root,
            file,
            options,
            cases,
            judges,
            invocation,
            runner: runner.clone(),
            answers,
            scrubber,
            warnings,
            fingerprint: String::new(),
        };
        for case in &plan.cases {
            case.annotations().and(plan.invocation.for_case(&plan.file, case))?;
        }
        for given in &plan.file.dataset.workspace.files {
            if let GivenFile::OfProject { source, .. } = given
                && !plan
                    .root
                    .join(source)
                    .canonicalize()
                    .is_ok_and(|real| !stage::is_kept_out(&plan, &real))
            {
                return Err(mistake(format!(
                    "the source {} is missing, or is among the suite's cases and judges",
                    source.display()
                )));
            }
        }
        plan.fingerprint = fingerprint::of(&plan, &paths);
        Ok(plan)
    }

    pub(super) fn repeat(&self) -> u32 {
        self.options.repeat.map_or(1, Into::into)
    }

    pub(super) fn jobs(&self) -> usize {
        let by_machine = || {
            (2 * std::thread::available_parallelism().map_or(1, usize::from)).min(MAX_DEFAULT_JOBS)
        };
        self.options
            .jobs
            .map(usize::from)
            .or(self.file.execution.parallelism)
            .unwrap_or_else(by_machine)
            .max(1)
    }

    pub(super) fn output_paths(&self) -> impl Iterator<Item = &Path> {
        self.file.outputs.iter().filter_map(|output| output.path.as_deref())
    }
}

fn check(file: &File) -> Result<(), String> {
    let asked = [&file.execution.skill, &file.execution.prompt].into_iter().flatten().count();
    // A command can know its task by itself.
    if asked > 1 || (asked == 0 && file.runner.command.is_none()) {
        return Err("it needs either execution.skill or execution.prompt".into());
    }
    let given = file
        .dataset
        .workspace
        .files
        .iter()
        .map(|(GivenFile::OfCase(path) | GivenFile::OfProject { dest: path, .. })| path);
    let outputs = || file.outputs.iter().filter_map(|output| output.path.as_ref());
    let is_inside = |path: &Path| {
        path.file_name().is_some()
            && path.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
    };
    if let Some(path) = given.chain(outputs()).find(|path| !is_inside(path)) {
        return Err(format!("{} must be a path below the workspace, without ..", path.display()));
    }
    if let Some(path) = outputs().find(|path| store::is_reserved(path)) {
        return Err(format!(
            "the output {} has the name of a file in a trial's folder: choose another",
            path.display()
        ));
    }
    for (name, threshold) in &file.thresholds {
        if !file.judges.iter().any(|judge| judge.name == *name) {
            return Err(format!("thresholds.{name} is for no judge of the suite"));
        } else if threshold.min_win_rate.is_some() || name == "pairwise" {
            return Err(format!(
                "Cofferdam cannot compare runs in pairs, which thresholds.{name} needs"
            ));
        } else if [threshold.min_pass_rate, threshold.max_error_rate]
            .iter()
            .flatten()
            .any(|rate| !(0.0..=1.0).contains(rate))
        {
            return Err(format!("a rate in thresholds.{name} must be from 0 to 1"));
        }
    }
    Ok(())
}

fn name(file: &File, base: &Path) -> String {
    let own =
        base.file_stem().filter(|&stem| stem != "eval").or(base.parent().and_then(Path::file_name));
    let name = file
        .execution
        .skill
        .clone()
        .or(file.name.as_ref().map(|name| name.to_lowercase()))
        .unwrap_or_else(|| own.unwrap_or_default().to_string_lossy().into());
    let name: String = name
        .replace([' ', ':'], "-")
        .chars()
        .filter(|&c| c.is_alphanumeric() || "._-".contains(c))
        .collect();
    Some(name.trim_start_matches('.')).filter(|it| !it.is_empty()).unwrap_or("eval").into()
}
