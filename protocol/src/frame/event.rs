//! Frames from the bridge to the host.

use serde::{Deserialize, Serialize};

use super::{Close, Credit, Data, End, ExitStatus, Id, Report, SpawnFailure};
use crate::Frame;

/// A frame from the bridge to the host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// Accepts the connection.
    Hello(Welcome),
    /// A process is running.
    Started {
        /// The id of the `spawn`.
        id: Id,
        /// Its process id inside the sandbox.
        pid: u32,
    },
    /// A process could not start, and never ran.
    SpawnFailed {
        /// The id of the `spawn`.
        id: Id,
        /// The kind of failure.
        reason: SpawnFailure,
        /// The cause, for people.
        message: String,
    },
    /// A process has ended. Its output may go on: a child can hold the pipes.
    Exit {
        /// The id of the `spawn`.
        id: Id,
        /// How it ended.
        #[serde(flatten)]
        status: ExitStatus,
    },
    /// A listener is open.
    Listening {
        /// The id of the `listen`.
        id: Id,
        /// The port that it has.
        port: u16,
    },
    /// A tunnel is open.
    Connected {
        /// The id of the `accept` or `connect`.
        id: Id,
    },
    /// Answers `inspect`.
    Report {
        /// The id of the `inspect`.
        id: Id,
        /// What the bridge sees.
        #[serde(flatten)]
        report: Report,
    },
    /// A request has succeeded.
    Done {
        /// The id of the request.
        id: Id,
    },
    /// A request has failed, or a line could not be read.
    Error {
        /// The id of the request, where there is one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<Id>,
        /// The kind of failure.
        code: ErrorCode,
        /// The cause, for people.
        message: String,
    },
    /// Answers `ping`.
    Pong,
    /// Answers `shutdown`, and is the last frame.
    Bye,
    /// Bytes on `out` or `err`.
    Data(Data),
    /// The end of `out` or `err`.
    End(End),
    /// More window for `in`.
    Credit(Credit),
    /// The bridge reads no more of `in`.
    Close(Close),
}

impl Frame for Event {
    const TYPES: &[&str] = &[
        "hello",
        "started",
        "spawn_failed",
        "exit",
        "listening",
        "connected",
        "report",
        "done",
        "error",
        "pong",
        "bye",
        "data",
        "end",
        "credit",
        "close",
    ];
}

/// The bridge's half of the handshake.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Welcome {
    /// The protocol version that both sides now speak.
    pub version: u32,
    /// The bridge's name and release, for people.
    #[serde(default)]
    pub software: String,
    /// The groups of requests that it serves.
    #[serde(default)]
    pub capabilities: Vec<String>,
}

/// The names in [`Welcome::capabilities`].
pub mod capability {
    /// `spawn`, `signal` and `signal_all`.
    pub const PROCESS: &str = "process";
    /// `terminal` in `spawn`, and `resize`.
    pub const TERMINAL: &str = "terminal";
    /// `read_file` and `write_file`.
    pub const FILE: &str = "file";
    /// `list_tree`, `read_tree` and `write_tree`.
    pub const TREE: &str = "tree";
    /// `listen`, `accept`, `unlisten` and `connect`.
    pub const TUNNEL: &str = "tunnel";
    /// `inspect`.
    pub const INSPECT: &str = "inspect";
}

/// The kind of an `error` frame. A code that a client does not know counts as `failed`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The two sides share no protocol version. The connection ends.
    IncompatibleVersion,
    /// The host broke a rule of the connection. The connection ends.
    Violation,
    /// The bridge does not know this `type`.
    UnknownRequest,
    /// The line is not a valid frame, or a field has a value that cannot be used.
    InvalidRequest,
    /// The line is over the frame limit and was skipped.
    FrameTooLong,
    /// The file, process or listener does not exist.
    NotFound,
    /// The bridge's user may not do this.
    PermissionDenied,
    /// Anything else; the message says what.
    #[serde(other)]
    Failed,
}
