//! What a run is asked to be, whether of an agent or a command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::sandbox::SandboxOptions;
use crate::{ConfigError, Secret, Workspace};

/// Start from `RunOptions::default()` and set fields.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RunOptions {
    /// The image, privileges and limits.
    pub sandbox: SandboxOptions,
    /// The folder to work on.
    pub workspace: Workspace,
    /// Writes nothing back, and saves the changes as a patch.
    pub read_only: bool,
    /// Files of variables, each over the one before. One inside the workspace is not copied in.
    pub env_files: Vec<PathBuf>,
    /// Variables to pass on from the runner's environment, over those of the files.
    pub forward_env: Vec<String>,
    /// Variables to leave out, whichever of these sets them.
    pub unset_env: Vec<String>,
    /// Variables for the process, over those above. A model key here goes to the gateway in its place.
    pub env: BTreeMap<String, Secret>,
    /// A file of replies that answers in the model's place.
    pub script: Option<PathBuf>,
    /// How long the process may run: 1 hour by default. Set-up and write-back do not count.
    pub timeout: Duration,
    /// How long it may print nothing. No limit by default.
    pub idle_timeout: Option<Duration>,
    /// The run folder, new or empty. By default, a new one under the user's state directory.
    pub out: Option<PathBuf>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            sandbox: SandboxOptions::default(),
            workspace: Workspace::default(),
            read_only: false,
            env_files: Vec::new(),
            forward_env: Vec::new(),
            unset_env: Vec::new(),
            env: BTreeMap::new(),
            script: None,
            timeout: Duration::from_secs(3600),
            idle_timeout: None,
            out: None,
        }
    }
}

impl RunOptions {
    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        self.sandbox.validate()?;
        for (option, limit) in
            [("the timeout", Some(self.timeout)), ("the idle timeout", self.idle_timeout)]
        {
            if limit.is_some_and(|limit| limit.is_zero()) {
                return Err(ConfigError::Option {
                    option,
                    reason: "it must be longer than zero".into(),
                });
            }
        }
        Ok(())
    }
}
