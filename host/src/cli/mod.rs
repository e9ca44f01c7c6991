//! The command line: arguments in, the library in the middle, text and an exit code out.

mod args;
mod exit;
mod output;
mod progress;
mod signals;
mod summary;

use std::io::{self, Read};

use clap::Parser;
use cofferdam::agent::{self, Task};
use cofferdam::{ConfigError, Environment, Run, Runner, Stdio};
use tokio::io::AsyncRead;
use tokio_util::either::Either;

use args::{Cli, Command, Format};
use exit::Mode;

/// Far above any model's context.
const MAX_PROMPT_BYTES: u64 = 32 << 20;

pub(crate) fn main() -> u8 {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            let mode = if std::env::args_os().nth(1).is_some_and(|word| word == "exec") {
                Mode::Exec
            } else {
                Mode::Run
            };
            return if error.use_stderr() { mode.refused() } else { exit::SUCCESS };
        }
    };
    let (mode, format) = match &command {
        Command::Run(arguments) => (Mode::Run, arguments.common.format),
        Command::Exec(arguments) => (Mode::Exec, arguments.common.format),
    };
    let runtime =
        match tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => {
                output::error(format_args!("cannot start: {error}"));
                return mode.broken();
            }
        };
    let code = runtime.block_on(execute(command, mode, format));
    // A thread may be blocked on reading stdin, and must not be waited for.
    runtime.shutdown_background();
    code
}

async fn execute(command: Command, mode: Mode, format: Format) -> u8 {
    let environment = Environment::capture();
    let runner = Runner::new(environment.clone()).on_progress(progress::display());
    let (mut run, signals) = match start(command, &runner, &environment) {
        Ok(started) => started,
        Err(error) => {
            output::error(error);
            return mode.refused();
        }
    };

    let mut printed = Ok(());
    while let Some(message) = run.next().await {
        if printed.is_ok()
            && let Err(error) = output::message(&message, format)
        {
            output::note("stdout is closed or full, so the run is stopping");
            printed = Err(error);
            run.cancel();
        }
    }
    let result = run.finish().await;
    printed = printed.and_then(|()| output::result(&result, format));
    summary::lines(&result, mode).iter().for_each(output::note);
    match (signals.received(), printed) {
        (Some(number), _) => exit::after_signal(number),
        (None, Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            exit::after_signal(nix::libc::SIGPIPE)
        }
        (None, Err(error)) => {
            output::error(format_args!("cannot write to stdout: {error}"));
            mode.broken()
        }
        (None, Ok(())) => mode.code(&result),
    }
}

/// Signals are caught from just before the run starts. Until then the default, to die, is right.
fn start(
    command: Command,
    runner: &Runner,
    environment: &Environment,
) -> Result<(Run, signals::Watch), ConfigError> {
    match command {
        Command::Run(arguments) => {
            let agent = agent::by_name(&arguments.agent)?;
            let options = arguments.common.options(environment)?;
            let mut task = Task::new(if arguments.prompt == "-" {
                prompt_from_stdin()?
            } else {
                arguments.prompt
            });
            task.model = arguments.model;
            signals::guard(|| runner.run(agent, &task, options))
        }
        Command::Exec(arguments) => {
            let (stdin, stderr) = (stdin_for_command(), tokio::io::stderr());
            let stdio = match arguments.common.format {
                Format::Text => Stdio::new(stdin, tokio::io::stdout(), stderr),
                // Stdout is for the result alone.
                Format::Json | Format::Jsonl => Stdio::new(stdin, tokio::io::stderr(), stderr),
            };
            let options = arguments.common.options(environment)?;
            signals::guard(|| runner.exec(arguments.command, stdio, options))
        }
    }
}

/// A background job that reads its terminal is stopped, and a stopped host loses its sandbox.
fn stdin_for_command() -> impl AsyncRead + Send + Unpin + 'static {
    let in_background = nix::unistd::tcgetpgrp(io::stdin())
        .is_ok_and(|foreground| foreground != nix::unistd::getpgrp());
    if in_background { Either::Left(tokio::io::empty()) } else { Either::Right(tokio::io::stdin()) }
}

fn prompt_from_stdin() -> Result<String, ConfigError> {
    let refuse = |reason| ConfigError::Option { option: "the prompt on stdin", reason };
    let prompt = io::read_to_string(io::stdin().take(MAX_PROMPT_BYTES + 1))
        .map_err(|error| refuse(error.to_string()))?;
    if prompt.len() as u64 > MAX_PROMPT_BYTES {
        return Err(refuse(format!(
            "it is over the limit of {}",
            cofferdam::text::size(MAX_PROMPT_BYTES)
        )));
    }
    Ok(prompt.trim_start_matches('\u{feff}').to_owned())
}
