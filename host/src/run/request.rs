//! A run's options merged with the runner's defaults, and checked. Nothing is started here.

use std::path::{Path, PathBuf};

use super::credentials::Credentials;
use super::{RunOptions, variables};
use crate::agent::Agent;
use crate::gateway::{Caller, Plan, credentials_file};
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
}

impl Request {
    pub(super) fn new(
        environment: &Environment,
        asked: RunOptions,
        defaults: &RunOptions,
    ) -> Result<Self, ConfigError> {
        let (sandbox, names_hosts) = (asked.sandbox.clone(), asked.gateway.names_hosts());
        let mut options = asked.over(defaults);
        options.validate()?;
        let credentials =
            Credentials::gather(environment, variables::gather(&options, environment)?);

        // A default that this run replaces still holds secrets, and still steers the next run.
        let env_files =
            [&options, defaults].into_iter().flat_map(|it| it.env_files.iter().flatten());
        let google_file = credentials_file(&credentials.variables(environment));
        let own_folders = [environment.cache_dir(), environment.state_dir()].into_iter().flatten();
        let withheld = Withheld {
            own_folders: own_folders
                .map(|folder| folder.canonicalize().unwrap_or(folder))
                .collect(),
            keys: credentials.keys.any.clone(),
            distinctive_keys: credentials.keys.distinctive.clone(),
            env_files: env_files
                .chain(&google_file)
                .filter_map(|file| file.canonicalize().ok())
                .collect(),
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
        let opens_network = sandbox.backend.is_some() || sandbox.network.is_some();
        let mut spec = Spec::new(sandbox, &defaults.sandbox, bound, withheld)?;
        if spec.has_network() && options.gateway.names_hosts() {
            let reason = "with --network or --backend local every host can be reached";
            if names_hosts || !opens_network {
                return Err(ConfigError::Option { option: "--allow-host", reason: reason.into() });
            }
            spec.warnings.push(format!("the default allowlist does not apply: {reason}"));
            (options.gateway.allow_hosts, options.gateway.setup_allow_hosts) = (None, None);
        }
        Ok(Self { options, spec, copy, credentials })
    }

    /// The gateway for an agent and its model, or with `None` for a command.
    pub(super) fn plan(
        &self,
        environment: &Environment,
        agent: Option<(&dyn Agent, Option<&str>)>,
    ) -> Result<Plan, ConfigError> {
        let caller = agent.map(|(agent, model)| Caller {
            dialect: agent.dialect(),
            model,
            volatile: agent.volatile(),
        });
        let (variables, Credentials { placeholder, keys, .. }) =
            (self.credentials.variables(environment), &self.credentials);
        Plan::new(
            &self.options.gateway,
            &variables,
            placeholder.clone(),
            keys.clone(),
            caller.as_ref(),
        )
    }
}

/// The file itself may be a link, which is guarded too.
fn in_real_folder(file: &Path) -> Option<PathBuf> {
    Some(std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?.join(file.file_name()?))
}
