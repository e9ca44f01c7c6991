//! What a run did to its workspace.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What crossed to and from the workspace. Paths are relative to it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkspaceReport {
    /// The folder on the host.
    pub path: String,
    /// Whether the changes below were made to the folder. If not, they are in `patch`.
    pub written_back: bool,
    /// New files and links, outside any git directory.
    pub added: Vec<String>,
    /// Changed files and links, outside any git directory.
    pub modified: Vec<String>,
    /// Removed files and links, outside any git directory.
    pub deleted: Vec<String>,
    /// Of the files that were written back, those that hold a secret which the run was given.
    #[serde(default)]
    pub with_secrets: Vec<String>,
    /// Whether commits or refs were written back.
    pub history_updated: bool,
    /// What was not copied in.
    pub left_out: Vec<Skipped>,
    /// What was not written back.
    pub refused: Vec<Skipped>,
    /// The patch's name in the run folder: of a read-only run with changes, or of a suite's trial if it has them all.
    pub patch: Option<String>,
}

/// A path that did not cross.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    /// The path.
    pub path: String,
    /// Why not.
    pub reason: SkipReason,
    /// Where in the run folder the agent's version is kept, if it has contents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_as: Option<String>,
}

/// Why a path did not cross.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says it")]
pub enum SkipReason {
    #[error("it holds a model key")]
    ModelKey,
    #[error("it is an env file in use")]
    EnvFile,
    #[error("it belongs to Cofferdam")]
    OwnFolder,
    #[error("it is not a file, folder or link")]
    SpecialFile,
    #[error("it cannot be read")]
    Unreadable,
    #[error("it was left out going in")]
    LeftOut,
    #[error("it would steer the next run")]
    SteersRun,
    #[error("it would steer git")]
    SteersGit,
    #[error("it would destroy git history")]
    DestroysHistory,
    #[error("it is a link that points outside the workspace")]
    LinkOutside,
    #[error("it changed on the host during the run")]
    Conflict,
    #[error("it rests on another change that was not written back")]
    HeldBack,
    #[error("its change holds a secret, which no patch may")]
    Secret,
    #[error("it is over a size limit")]
    TooLarge,
    #[error("it cannot be written")]
    Unwritable,
}
