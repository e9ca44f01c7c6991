//! What a suite hides: its answers from the agent, and its secrets from every result.

use std::path::PathBuf;

use super::hooks::Handed;
use super::invocation::Invocation;
use super::judges::Judge;
use super::plan::{Plan, Setting};
use crate::RunOptions;
use crate::answers::Answers;
use crate::secret::Scrubber;

pub(super) fn answers<'a>(
    setting: &'a Setting,
    secrets: impl Iterator<Item = &'a PathBuf>,
) -> Answers {
    let Setting { source, options, .. } = setting;
    // A case can be a link to a folder elsewhere.
    let links = source
        .dataset
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|it| it.path())
        .filter(|it| it.is_symlink());
    let tapes = options.run.gateway.clone().over(&setting.runner.defaults().gateway);
    let hidden = source
        .layers
        .iter()
        .chain(secrets)
        .chain([&source.dataset, &source.runs])
        .chain(&options.run.out)
        .chain(&options.baseline)
        .cloned();
    // Some are yet to be made.
    let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
    hidden
        .chain(links)
        .chain([tapes.script, tapes.record, tapes.replay].into_iter().flatten())
        .map(|path| real(source.root.join(path)))
        .filter(|path| *path != source.root)
        .collect()
}

/// Options with the variables of every step and judge, for the secrets among them.
pub(super) fn every_secret(invocation: &Invocation, judges: &[Judge]) -> RunOptions {
    let mut options = invocation.options.clone();
    let steps = invocation.steps.iter().filter(|step| step.id.is_some()).map(|step| &step.options);
    for (place, other) in steps.chain(judges.iter().filter_map(Judge::options)).enumerate() {
        options.env.extend(
            other.env.iter().map(|(name, value)| (format!("S{place}_{name}"), value.clone())),
        );
        options.env_from_host.extend(
            other
                .env_from_host
                .iter()
                .map(|(name, source)| (format!("S{place}_{name}"), source.clone())),
        );
    }
    options
}

impl Plan {
    /// With the secrets among what hooks have handed on.
    pub(super) fn scrubber_for(&self, handed: &Handed) -> std::io::Result<Scrubber> {
        if handed.ever.is_empty() {
            return Ok(self.scrubber.clone());
        }
        let mut options = every_secret(&self.invocation, &self.judges);
        options.env.extend(
            handed
                .ever
                .iter()
                .enumerate()
                .map(|(place, (name, value))| (format!("H{place}_{name}"), value.as_str().into())),
        );
        Ok(self
            .runner
            .channels(&self.runner.for_afterwards(options))
            .map_err(std::io::Error::other)?
            .0)
    }
}
