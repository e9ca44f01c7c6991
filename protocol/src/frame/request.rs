//! Frames from the host to the bridge.

use serde::{Deserialize, Serialize};

use super::{Close, Credit, Data, End, Id, Signal, Spawn, TerminalSize};
use crate::Frame;

/// A frame from the host to the bridge. Any request with an `id` may be answered by `error`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Request {
    /// Opens the connection. Answered by `hello`.
    Hello {
        /// Every protocol version that the host speaks.
        versions: Vec<u32>,
        /// The bridge ends itself once it has heard nothing for this long. Absent means never.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        heartbeat_timeout_ms: Option<std::num::NonZeroU32>,
    },
    /// Starts a process on `in`, `out` and `err`. Answered by `started` and later `exit`, or by
    /// `spawn_failed`.
    Spawn {
        /// Names the process from here on.
        id: Id,
        /// What to start.
        #[serde(flatten)]
        spawn: Spawn,
    },
    /// Signals a process or its tree. Answered by `done`; after `KILL` of a tree, once it is gone.
    Signal {
        /// Names this request.
        id: Id,
        /// The id of the `spawn`. It stays valid after the process has exited.
        process: Id,
        /// The signal.
        signal: Signal,
        /// Reaches every descendant too, whatever its parent or session is by now.
        #[serde(default, skip_serializing_if = "super::is_false")]
        tree: bool,
    },
    /// Signals every process under the bridge. Answered by `done`; after `KILL`, once they are gone.
    SignalAll {
        /// Names this request.
        id: Id,
        /// The signal.
        signal: Signal,
    },
    /// Resizes a process's terminal. Answered by `done`.
    Resize {
        /// Names this request.
        id: Id,
        /// The id of the `spawn`.
        process: Id,
        /// The new size.
        terminal: TerminalSize,
    },
    /// Sends a regular file on `out`. Answered by `done`.
    ReadFile {
        /// Names this request.
        id: Id,
        /// The file.
        path: String,
    },
    /// Replaces a file, all at once, with what arrives on `in`. Answered by `done`.
    WriteFile {
        /// Names this request.
        id: Id,
        /// The file. Missing directories are made.
        path: String,
        /// Its permission bits; 0644 when absent.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        mode: Option<u32>,
    },
    /// Sends a line of JSON on `out` for everything below a directory. Answered by `done`.
    ListTree {
        /// Names this request.
        id: Id,
        /// The directory.
        path: String,
    },
    /// Sends a directory's contents on `out`, as a tar archive. Answered by `done`.
    ReadTree {
        /// Names this request.
        id: Id,
        /// The directory.
        path: String,
        /// Sends only the entries whose paths arrive on `in`, each ended by a NUL, in that order.
        #[serde(default, skip_serializing_if = "super::is_false")]
        select: bool,
    },
    /// Unpacks the tar archive that arrives on `in`. Answered by `done`.
    WriteTree {
        /// Names this request.
        id: Id,
        /// The directory to unpack into. It is made if it is missing.
        path: String,
    },
    /// Listens on the sandbox's 127.0.0.1. Answered by `listening`.
    Listen {
        /// Names the listener from here on.
        id: Id,
        /// The port, or 0 for any free one.
        port: u16,
    },
    /// Takes a listener's next connection, on `in` and `out`. Answered by `connected`.
    Accept {
        /// Names the connection.
        id: Id,
        /// The id of the `listen`.
        listener: Id,
    },
    /// Closes a listener. Its waiting `accept`s fail, and its connections go on. Not answered.
    Unlisten {
        /// The id of the `listen`.
        listener: Id,
    },
    /// Connects to a port on the sandbox's 127.0.0.1, on `in` and `out`. Answered by `connected`.
    Connect {
        /// Names the connection.
        id: Id,
        /// The port.
        port: u16,
    },
    /// Asks for identity, limits and resource use. Answered by `report`.
    Inspect {
        /// Names this request.
        id: Id,
    },
    /// Keeps the connection alive. Answered by `pong`.
    Ping,
    /// Kills every process. Answered by `bye`; the bridge exits when the host then closes its side.
    Shutdown,
    /// Bytes on `in`.
    Data(Data),
    /// The end of `in`.
    End(End),
    /// More window for `out` or `err`.
    Credit(Credit),
    /// The host reads no more of `out` or `err`.
    Close(Close),
}

impl Frame for Request {
    const TYPES: &[&str] = &[
        "hello",
        "spawn",
        "signal",
        "signal_all",
        "resize",
        "read_file",
        "write_file",
        "list_tree",
        "read_tree",
        "write_tree",
        "listen",
        "accept",
        "unlisten",
        "connect",
        "inspect",
        "ping",
        "shutdown",
        "data",
        "end",
        "credit",
        "close",
    ];
}
