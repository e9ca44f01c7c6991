//! What a sandbox is asked to be.

use std::time::Duration;

use crate::ConfigError;

/// Less than this and the engine refuses, or the bridge has no room to copy files.
const MIN_MEMORY_BYTES: u64 = 16 << 20;
const MIN_PIDS: u32 = 8;

/// The kernel's own ceiling.
const MAX_PIDS: u32 = 1 << 22;

/// The image, privileges and limits of a sandbox.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SandboxOptions {
    /// Any Linux image. By default, ours for the agent, built on first use.
    pub image: Option<String>,
    /// The privileges.
    pub profile: Profile,
    /// The memory limit, with no swap beyond it: 4 GiB by default.
    pub memory_bytes: u64,
    /// The limit on processes and threads: 1024 by default.
    pub pids: u32,
    /// The limit on CPU time per unit of real time. None by default.
    pub cpus: Option<f64>,
    /// Host and bridge each give the other up after this much silence: 60 s by default.
    pub heartbeat_timeout: Duration,
}

impl Default for SandboxOptions {
    fn default() -> Self {
        Self {
            image: None,
            profile: Profile::default(),
            memory_bytes: 4 << 30,
            pids: 1024,
            cpus: None,
            heartbeat_timeout: cofferdam_protocol::client::Options::default().heartbeat_timeout,
        }
    }
}

/// A set of privileges. Both have no network, no way to gain privileges, and the limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Profile {
    /// Not root, no capabilities, and a read-only root file system.
    #[default]
    Hardened,
    /// Root with the engine's default capabilities, and a writable root file system.
    Root,
}

impl SandboxOptions {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let refuse =
            |option, reason: &str| Err(ConfigError::Option { option, reason: reason.to_owned() });
        if !(MIN_MEMORY_BYTES..1 << 60).contains(&self.memory_bytes) {
            return refuse(
                "the memory limit",
                "it must be at least 16m, with a unit, as in 512m or 4g",
            );
        }
        if !(MIN_PIDS..=MAX_PIDS).contains(&self.pids) {
            return refuse(
                "the process limit",
                &format!("it must be between {MIN_PIDS} and {MAX_PIDS}"),
            );
        }
        if self.cpus.is_some_and(|cpus| !(0.01..=4096.0).contains(&cpus)) {
            return refuse("the CPU limit", "it must be between 0.01 and 4096");
        }
        let is_reference = |image: &str| {
            image.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
                && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c))
        };
        if self.image.as_deref().is_some_and(|image| !is_reference(image)) {
            return refuse("the image", "it must be a name such as debian:bookworm-slim");
        }
        if self.heartbeat_timeout < Duration::from_millis(100) {
            return refuse("the heartbeat timeout", "it must be at least 100ms");
        }
        Ok(())
    }
}
