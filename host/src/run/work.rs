//! What differs between running an agent and running a command.

use cofferdam_protocol::link::{Reader, Writer};
use cofferdam_protocol::{ExitStatus, Spawn, SpawnFailure};
use tokio::sync::watch;

use crate::RunResult;
use crate::gateway::Endpoint;
use crate::package::Package;
use crate::result::{ErrorKind, RunError};
use crate::sandbox::layout::Layout;

/// How much of a pipe is taken at a time.
pub(super) const READ_BYTES: usize = 128 << 10;

pub(super) trait Work: Send + 'static {
    fn package(&self) -> Option<Package>;

    fn spawn(&mut self, layout: &Layout, gateway: Option<&Endpoint>) -> Spawn;

    /// Moves input and output until the output ends. A lost bridge just ends it: the caller has
    /// its own way to learn of that. It may be dropped at any point.
    fn pump(
        &mut self,
        pipes: Pipes,
        pulse: &watch::Sender<Pulse>,
    ) -> impl Future<Output = Result<(), RunError>> + Send;

    fn not_started(&self, reason: SpawnFailure, message: &str) -> RunError;

    /// Judges a process that ended by itself, or with `None`, one stopped after it had finished.
    fn judge(&self, exit: Option<ExitStatus>) -> Result<(), RunError>;

    /// What it printed last, for the message of an idle timeout.
    fn last_event(&self) -> Option<String>;

    /// Completes its files, and adds what it knows to the result.
    fn conclude(&mut self, result: &mut RunResult) -> Result<(), RunError>;
}

pub(super) struct Pipes {
    pub(super) stdin: Writer,
    pub(super) stdout: Reader,
    pub(super) stderr: Reader,
}

/// Sent after each piece of output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pulse {
    Working,
    /// The output is waiting for our own reader, which is not the process being idle.
    Delivering,
    /// The agent has given its result and has no reason to go on.
    Finished,
}

/// Runs `side` for as long as `main` lasts, whether or not it ends first.
pub(super) async fn alongside<T>(side: impl Future, main: impl Future<Output = T>) -> T {
    let side = async {
        side.await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = main => outcome,
        never = side => never,
    }
}

pub(super) fn folder_fault(error: std::io::Error) -> RunError {
    RunError::new(ErrorKind::Host, format_args!("cannot write to the run folder: {error}"))
}
