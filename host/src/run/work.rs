//! What differs between running an agent and running a command.

use cofferdam_protocol::{ExitStatus, SpawnFailure};
use futures_util::stream::BoxStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use crate::RunResult;
use crate::agent::{Endpoint, Launch};
use crate::package::Package;
use crate::result::{ErrorKind, RunError};
use crate::sandbox::layout::Layout;

/// How much of a pipe is taken at a time.
pub(super) const READ_BYTES: usize = 128 << 10;

pub(super) trait Work: Send + 'static {
    fn package(&self) -> Option<Package>;

    fn launch(&mut self, layout: &Layout, gateway: Option<&Endpoint>) -> Launch;

    /// Takes the launch's report file.
    fn read_report(&mut self, _text: &str) {}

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

    /// As [`Session::has_answered`](crate::agent::Session::has_answered).
    fn has_answered(&self) -> bool {
        false
    }

    /// What it printed last, for the message of an idle timeout.
    fn last_event(&self) -> Option<String>;

    /// Completes its files, and adds what it knows to the result.
    fn conclude(&mut self, result: &mut RunResult) -> Result<(), RunError>;
}

pub(super) struct Pipes {
    /// What the launch has for `stdin`.
    pub(super) input: BoxStream<'static, String>,
    pub(super) stdin: Sink,
    pub(super) stdout: Source,
    pub(super) stderr: Source,
}

pub(super) type Source = Box<dyn AsyncRead + Send + Unpin>;
pub(super) type Sink = Box<dyn AsyncWrite + Send + Unpin>;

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
