//! `shell`: a terminal, or one command, in a kept container.

use std::io::{self, IsTerminal};

use crate::protocol::client::{self, Process, ProcessHandle};
use crate::protocol::{Signal, Spawn, SpawnFailure, TerminalSize};
use crate::sandbox::Sandbox;
use crate::{Environment, Runner};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use tokio::io::{AsyncWriteExt, copy};
use tokio::signal::unix::{SignalKind, signal};

use super::args::ShellArgs;
use super::exit::{self, Outcome};
use super::{output, run, signals};

const BEST_SHELL: [&str; 3] = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

pub(super) async fn shell(
    runner: &Runner,
    environment: &Environment,
    arguments: ShellArgs,
) -> Outcome {
    let sandbox = runner.reopen(arguments.container.as_deref()).await?;
    let mut spawn = if arguments.command.is_empty() {
        Spawn::new(BEST_SHELL)
    } else {
        Spawn::new(arguments.command)
    };
    spawn.cwd = Some(sandbox.layout().workdir.clone());
    spawn.terminal = terminal_size().filter(|_| io::stdin().is_terminal());
    if spawn.terminal.is_some() {
        spawn.env.insert("TERM".into(), environment.get("TERM").unwrap_or("xterm").into());
    }
    let session = async {
        match converse(&sandbox, spawn).await {
            Ok(code) => Ok(code),
            Err(client::Error::SpawnFailed { reason, message }) => {
                output::error(message);
                Ok(if reason == SpawnFailure::NotFound {
                    exit::EXEC_NOT_FOUND
                } else {
                    exit::EXEC_NOT_EXECUTABLE
                })
            }
            Err(error) => Err(sandbox.explain(error).await.into()),
        }
    };
    let outcome = signals::interruptible(session).await;
    sandbox.close().await?;
    outcome
}

async fn converse(sandbox: &Sandbox, spawn: Spawn) -> Result<u8, client::Error> {
    let raw_mode = spawn.terminal.and_then(|_| RawMode::enter());
    let Process { mut stdin, mut stdout, mut stderr, mut handle } =
        sandbox.client().spawn(spawn).await?;
    tokio::spawn(async move {
        copy(&mut run::stdin_for_command(), &mut stdin).await.and(stdin.shutdown().await)
    });
    // Each channel is dropped when its copy ends, which passes a closed pipe on.
    let printing = async {
        tokio::join!(async move { copy(&mut stdout, &mut tokio::io::stdout()).await }, async move {
            copy(&mut stderr, &mut tokio::io::stderr()).await
        })
    };
    let waiting = async {
        let code = wait(&mut handle, raw_mode.is_some()).await?;
        // What it left running would hold its output open.
        sandbox.client().signal_all(Signal::Kill).await.map(|()| code)
    };
    tokio::join!(printing, waiting).1
}

async fn wait(handle: &mut ProcessHandle, has_terminal: bool) -> Result<u8, client::Error> {
    let mut resizes = signal(SignalKind::window_change())?;
    loop {
        tokio::select! {
            exit = handle.wait() => return Ok(exit?.shell_code()),
            _ = resizes.recv(), if has_terminal => {}
        }
        if let Some(size) = terminal_size() {
            // It may have ended meanwhile.
            let _ = handle.resize(size).await;
        }
    }
}

fn terminal_size() -> Option<TerminalSize> {
    let size = terminal_size::terminal_size_of(io::stdout());
    let size = size.map_or((80, 24), |(width, height)| (width.0, height.0));
    io::stdout().is_terminal().then_some(TerminalSize { cols: size.0, rows: size.1 })
}

/// Passes each key on as it is typed, Ctrl-C too, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let original = tcgetattr(io::stdin()).ok()?;
        let mut raw = original.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).ok().map(|()| Self(original))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
