//! The frames, and the values inside them.

mod event;
mod process;
mod report;
mod request;
mod stream;
mod tree;

pub use event::{ErrorCode, Event, Welcome, capability};
pub use process::{ExitStatus, Signal, Spawn, SpawnFailure, TerminalSize, User};
pub use report::{Limits, Report, Usage};
pub use request::Request;
#[cfg(feature = "tokio")]
pub(crate) use stream::base64_engine;
pub use stream::{Channel, Close, Credit, Data, End, Id, Payload};
pub use tree::{Entry, EntryKind};

fn is_false(value: &bool) -> bool {
    !value
}
