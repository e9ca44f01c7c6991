//! A run's options merged with the runner's defaults, and checked. Nothing is started here.

use std::path::{Path, PathBuf};

use super::credentials::Credentials;
use super::{RunOptions, variables};
use crate::gateway::{Script, Upstream};
use crate::sandbox::{Bound, Spec};
use crate::withheld::Withheld;
use crate::workspace::Guarded;
use crate::{ConfigError, Environment};

pub(super) struct Request {
    pub(super) options: RunOptions,
    pub(super) spec: Spec,
    /// The folder to copy in, and what must not cross. A bound one is in the spec.
    pub(super) copy: Option<(PathBuf, Guarded)>,
    pub(super) credentials: Credentials,
    pub(super) upstream: Option<Upstream>,
}

impl Request {
    pub(super) fn new(
        environment: &Environment,
        asked: RunOptions,
        defaults: &RunOptions,
    ) -> Result<Self, ConfigError> {
        let sandbox = asked.sandbox.clone();
        let options = asked.over(defaults);
        options.validate()?;
        let credentials =
            Credentials::gather(environment, variables::gather(&options, environment)?);
        let upstream = match &options.script {
            Some(path) => Some(Upstream::Script(Script::load(path)?)),
            None => credentials.provider(environment)?.map(Box::new).map(Upstream::Provider),
        };

        // A default that this run replaces still holds secrets, and still steers the next run.
        let env_files =
            [&options, defaults].into_iter().flat_map(|it| it.env_files.iter().flatten());
        let own_folders = [environment.cache_dir(), environment.state_dir()].into_iter().flatten();
        let withheld = Withheld {
            own_folders: own_folders
                .map(|folder| folder.canonicalize().unwrap_or(folder))
                .collect(),
            keys: credentials.model_keys.clone(),
            distinctive_keys: credentials.distinctive_model_keys.clone(),
            env_files: env_files.filter_map(|file| file.canonicalize().ok()).collect(),
        };
        let settings = [&options, defaults].into_iter().flat_map(RunOptions::steering_files);
        let guarded = Guarded {
            withheld: withheld.clone(),
            settings: settings.filter_map(|file| in_real_folder(&file)).collect(),
        };

        let folder = options.workspace.clone().unwrap_or_default().resolve(environment)?;
        let (bound, copy) = match folder {
            Some(path) if options.bind == Some(true) => {
                (Some(Bound { path, read_only: options.read_only == Some(true) }), None)
            }
            folder => (None, folder.map(|path| (path, guarded))),
        };
        let spec = Spec::new(sandbox, &defaults.sandbox, bound, withheld)?;
        Ok(Self { options, spec, copy, credentials, upstream })
    }
}

/// The file itself may be a link, which is guarded too.
fn in_real_folder(file: &Path) -> Option<PathBuf> {
    Some(std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?.join(file.file_name()?))
}
