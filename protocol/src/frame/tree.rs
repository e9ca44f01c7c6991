//! The lines of a tree listing.

use serde::{Deserialize, Serialize};

use super::Payload;

/// One line of the listing that `list_tree` sends on `out`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Entry {
    /// The path below the listed directory, with `/` between its parts.
    pub path: Payload,
    /// What is there. Links are never followed.
    pub kind: EntryKind,
    /// The size in bytes, as `lstat` gives it.
    pub size: u64,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u32,
    /// Opaque, and different whenever the entry was written to or replaced.
    pub stamp: String,
}

/// What a path holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A directory that could not be listed, so what is below it is unknown.
    Unreadable,
    /// A FIFO, socket or device. It is listed and cannot be read.
    #[serde(other)]
    Other,
}
