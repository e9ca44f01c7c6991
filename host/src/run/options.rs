//! What a run is asked to be, whether of an agent or a command.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::sandbox::SandboxOptions;
use crate::{ConfigError, Secret, Workspace};

/// The most that Linux passes in one variable, with its name.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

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
    /// Variables for the process. A model key here goes to the gateway in its place.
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
        for (name, value) in &self.env {
            let reason = if name.is_empty()
                || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
            {
                "a name is not empty, and holds no '=', space or control character"
            } else if value.expose().contains('\0') {
                "its value holds a NUL"
            } else if name.len() + value.expose().len() + 2 > MAX_VARIABLE_BYTES {
                "it is over Linux's limit of 128 KiB"
            } else {
                continue;
            };
            // What follows a stray `=` may be the value.
            return Err(ConfigError::Variable {
                name: name.split('=').next().unwrap_or_default().into(),
                reason,
            });
        }
        Ok(())
    }
}
