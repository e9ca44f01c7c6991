//! `suite.json`: what a run's folder is of, so that it is resumed as nothing else.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::case::Case;
use super::fingerprint::Fingerprint;
use super::plan::Plan;
use super::source::Source;
use super::store::Store;
use super::{Contender, Shard, SuiteOptions, refuse};
use crate::result::SCHEMA_VERSION;
use crate::run_folder::{self, MARKER, MAX_RESULT_BYTES, RunFolder};
use crate::{ConfigError, RunResult, text};

pub(super) const SUITE: &str = "suite.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    schema_version: u32,
    name: String,
    repeat: NonZeroU32,
    shard: Option<Shard>,
    pub(super) contenders: Vec<Entry>,
    cases: Vec<String>,
}

#[derive(Serialize, Deserialize, PartialEq)]
pub(super) struct Entry {
    #[serde(flatten)]
    contender: Contender,
    pub(super) folder: PathBuf,
    fingerprint: Fingerprint,
}

impl Manifest {
    pub(super) fn read(folder: &Path) -> Result<Self, ConfigError> {
        let path = folder.join(SUITE);
        match serde_json::from_str::<Self>(&text::read_file(&path, MAX_RESULT_BYTES)?)
            .map_err(|error| error.to_string())
        {
            Ok(manifest)
                if manifest.schema_version <= SCHEMA_VERSION && !manifest.contenders.is_empty() =>
            {
                Ok(manifest)
            }
            read => Err(ConfigError::File {
                path,
                reason: read.err().unwrap_or("a later release wrote it".into()),
            }),
        }
    }

    /// Makes the options and the cases those of this run, which is to be scored again. Gives each contender's place.
    pub(super) fn restore(
        self,
        options: &mut SuiteOptions,
        cases: &mut Vec<Case>,
    ) -> Result<Vec<PathBuf>, ConfigError> {
        cases.retain(|case| self.cases.binary_search(&case.id).is_ok());
        if let Some(gone) =
            self.cases.iter().find(|&id| cases.binary_search_by(|case| case.id.cmp(id)).is_err())
        {
            return Err(refuse(
                "--rescore",
                format!("it scores the whole run, whose case {gone} is not among those chosen"),
            ));
        }
        let (contenders, places) =
            self.contenders.into_iter().map(|it| (it.contender, it.folder)).unzip();
        (options.contenders, options.repeat, options.shard, options.run.agent.model) =
            (contenders, Some(self.repeat), self.shard, None);
        Ok(places)
    }
}

pub(super) fn choose_folder(
    source: &Source,
    options: &SuiteOptions,
) -> Result<PathBuf, ConfigError> {
    let runs = source.runs.join(&source.name);
    let begun = |run: PathBuf| {
        Some((
            run.join(SUITE).exists().then(|| run.join(MARKER))?.metadata().ok()?.modified().ok()?,
            run,
        ))
    };
    let latest =
        || runs.read_dir().ok()?.flatten().filter_map(|it| begun(it.path())).max().map(|it| it.1);
    match &options.run.out {
        Some(out) => Ok(source.root.join(out)),
        None if options.resume || options.rescore => latest().ok_or_else(|| {
            refuse(
                if options.resume { "--resume" } else { "--rescore" },
                format!("{} has no run", runs.display()),
            )
        }),
        None => Ok(runs.join(RunResult::begin().run_id)),
    }
}

/// A folder's name for each of several. None at all becomes the file's own.
pub(super) fn places(contenders: &mut Vec<Contender>) -> Result<Vec<PathBuf>, ConfigError> {
    if contenders.len() < 2 {
        contenders.resize(1, Contender::default());
        return Ok(vec![PathBuf::new()]);
    }
    let mut places = Vec::new();
    for Contender { agent, model } in contenders {
        let name = agent
            .iter()
            .chain(&*model)
            .cloned()
            .reduce(|agent, model| format!("{agent}-{model}"))
            .unwrap_or("default".into());
        let place = PathBuf::from(
            name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_")
                .trim_start_matches('.'),
        );
        if places.contains(&place) {
            return Err(refuse(
                "--agent or --model",
                format!("{name} comes twice; --repeat gives more trials"),
            ));
        }
        places.push(place);
    }
    Ok(places)
}

/// Makes or checks the folder. The file that it gives keeps a second process out.
pub(super) fn open(folder: &Path, plans: &[Arc<Plan>]) -> Result<File, ConfigError> {
    let (first, unusable) =
        (&plans[0], |source| ConfigError::RunFolder { path: folder.into(), source });
    // The same command then serves the first leg and every later one.
    let is_new = !((first.options.resume || first.options.rescore) && folder.join(SUITE).exists());
    if is_new {
        RunFolder::new(first.runner.environment(), Some(folder), "", first.scrubber.clone())?
            .claim()?;
    }
    let lock = File::open(folder).map_err(unusable)?;
    lock.try_lock().map_err(|_| unusable(io::Error::other("another process is running it")))?;
    let entry = |plan: &Arc<Plan>| Entry {
        contender: Contender {
            agent: Some(plan.invocation.agent.name().into()),
            model: plan.invocation.options.agent.model.clone(),
        },
        folder: plan.place.clone(),
        fingerprint: Fingerprint { edition: String::new(), ..plan.fingerprint.clone() },
    };
    let now: Vec<_> = plans.iter().map(entry).collect();
    if is_new {
        let (repeat, cases) = (
            first.options.repeat.unwrap_or(NonZeroU32::MIN),
            first.cases.iter().map(|case| case.id.clone()).collect(),
        );
        let manifest = Manifest {
            schema_version: SCHEMA_VERSION,
            name: first.name.clone(),
            repeat,
            shard: first.options.shard,
            contenders: now,
            cases,
        };
        return run_folder::save(folder, SUITE, &manifest).map(|()| lock).map_err(unusable);
    }
    let (mut manifest, stores) =
        (Manifest::read(folder)?, plans.iter().map(|plan| Store::new(folder, plan)));
    if first.options.rescore {
        stores.clone().try_for_each(|store| store.forget_scores()).map_err(unusable)?;
        manifest
            .contenders
            .iter_mut()
            .zip(now)
            .for_each(|(then, now)| then.fingerprint.scoring = now.fingerprint.scoring);
        run_folder::save(folder, SUITE, &manifest).map_err(unusable)?;
    } else if manifest.contenders != now {
        let is_same_work = manifest
            .contenders
            .iter()
            .map(|it| &it.fingerprint.work)
            .eq(now.iter().map(|it| &it.fingerprint.work));
        let (what, advice) = if is_same_work {
            ("the judges or the annotations", "--rescore it first")
        } else {
            ("the suite, its cases, its skills or the options", "start a new run")
        };
        return Err(refuse(
            "--resume",
            format!("{what} have changed since {} began: {advice}", folder.display()),
        ));
    }
    if first.pool.has_budget() {
        first.pool.carry_over(stores.map(|store| store.metered_usd()).sum());
    }
    Ok(lock)
}
