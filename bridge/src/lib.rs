//! The bridge: a small init that serves the Cofferdam protocol on its standard input and output.
//!
//! It runs processes, moves files, forwards loopback ports and reports its own limits. It knows no
//! agent. When its input closes, it ends every process under it and exits.

#![cfg(target_os = "linux")]

mod failure;
mod fd;
mod files;
mod inspect;
mod process;
mod session;
mod signals;
mod tunnel;

use std::io;
use std::os::fd::AsFd;

use cofferdam_protocol::link::Disconnect;

use fd::Fd;

/// Why the bridge ended, other than by the host's wish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process could not be set up.
    #[error("cannot {step}: {source}")]
    Setup {
        /// What it was doing.
        step: &'static str,
        /// What the system said.
        source: io::Error,
    },
    /// The host shares no protocol version with this bridge.
    #[error("the host speaks none of this bridge's protocol versions")]
    Incompatible,
    /// The host went silent or broke the protocol.
    #[error("lost the host: {0}")]
    Disconnected(#[from] Disconnect),
}

/// Serves one host on standard input and output.
///
/// This takes over the whole process: it blocks every signal and reaps every child. Call it from
/// `main` before any thread exists, and exit when it returns.
pub fn run() -> Result<(), Error> {
    let setup = |step| move |source| Error::Setup { step, source };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(setup("start the runtime"))?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let signals = signals::Signals::take_over().map_err(setup("take over signals"))?;
        let processes = process::Processes::take_over().map_err(setup("become an init"))?;
        let stdio = "use stdin and stdout, which must be pipes or sockets (docker run needs -i)";
        let input = Fd::duplicate(io::stdin().as_fd()).map_err(setup(stdio))?;
        let output = Fd::duplicate(io::stdout().as_fd()).map_err(setup(stdio))?;
        session::serve(input.widened(), output.widened(), signals, processes).await
    })
}
