//! Where things are inside a sandbox. The Dockerfiles in `images/` keep to the same places.

/// The copy of the workspace, and every process's working directory.
pub const WORKSPACE: &str = "/workspace";

/// The agent's home directory.
pub const HOME: &str = "/home/agent";

/// The bridge.
pub const BRIDGE: &str = "/opt/cofferdam/bridge";

/// The user id and group id of the agent under the hardened profile.
pub const AGENT_ID: u32 = 1000;

/// The sandbox's host name.
pub const HOSTNAME: &str = "sandbox";

/// The folder that holds the files of the agent with this name.
pub fn agent_dir(name: &str) -> String {
    format!("/opt/cofferdam/agents/{name}")
}
