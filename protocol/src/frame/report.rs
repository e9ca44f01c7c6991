//! What the bridge sees of its own confinement.

use serde::{Deserialize, Serialize};

/// The bridge's identity, limits and resource use, read from the kernel when asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Report {
    /// The real user id.
    pub uid: u32,
    /// The real group id.
    pub gid: u32,
    /// The numbers of the Linux capabilities that it holds, as in `capabilities(7)`.
    pub linux_capabilities: Vec<u8>,
    /// Whether setuid programs and file capabilities are without effect.
    pub no_new_privileges: bool,
    /// Whether `/` is mounted read-only.
    pub read_only_root: bool,
    /// The network interfaces that are up, apart from loopback.
    pub interfaces: Vec<String>,
    /// The limits of its cgroup.
    pub limits: Limits,
    /// What its cgroup has used.
    pub usage: Usage,
}

/// A cgroup's limits. One that is not set, or cannot be read, is absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Limits {
    /// Memory, in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// Processes and threads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pids: Option<u64>,
    /// CPU time per unit of real time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
}

/// A cgroup's totals so far. One that the kernel does not give is absent, never zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Usage {
    /// The most memory in use at once, page cache included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// User and system CPU time, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_micros: Option<u64>,
    /// The processes that the kernel killed for lack of memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oom_kills: Option<u64>,
    /// The forks and threads that the kernel refused at the process limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused_forks: Option<u64>,
}
