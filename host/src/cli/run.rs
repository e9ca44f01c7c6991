//! `run` and `exec`: start the run, print what it says, and turn its result into an exit code.

use std::io;

use crate::{ConfigError, Environment, Run, Runner, Stdio, text};
use tokio::io::AsyncRead;
use tokio_util::either::Either;

use super::args::{AgentArgs, ExecArgs, Format, RunArgs};
use super::exit::{self, Mode, Outcome};
use super::settings::{self, Settings};
use super::{output, signals, summary};

/// Far above any model's context.
const MAX_PROMPT_BYTES: u64 = 32 << 20;

pub(super) async fn run(runner: &Runner, environment: &Environment, arguments: RunArgs) -> Outcome {
    let format = arguments.common.format;
    let Settings { runner, options, agent } =
        settings::gather(runner, environment, arguments.common, arguments.agent)?;
    // Before signals are caught: until a run exists the default, to die, is right.
    let prompt = match arguments.prompt.unwrap_or_default() {
        prompt if prompt == "-" => prompt_from_stdin()?,
        prompt => prompt,
    };
    follow(
        &runner,
        signals::guard(|| runner.run(agent, prompt, options), Run::canceller)?,
        Mode::Run,
        format,
    )
    .await
}

pub(super) async fn exec(
    runner: &Runner,
    environment: &Environment,
    arguments: ExecArgs,
) -> Outcome {
    let (format, stdin, stderr) =
        (arguments.common.format, stdin_for_command(), tokio::io::stderr());
    let Settings { runner, options, .. } =
        settings::gather(runner, environment, arguments.common, AgentArgs::default())?;
    let stdio = match format {
        Format::Text => Stdio::new(stdin, tokio::io::stdout(), stderr),
        // Stdout is for the result alone.
        Format::Json | Format::Jsonl => Stdio::new(stdin, tokio::io::stderr(), stderr),
    };
    follow(
        &runner,
        signals::guard(|| runner.exec(arguments.command, stdio, options), Run::canceller)?,
        Mode::Exec,
        format,
    )
    .await
}

async fn follow(
    runner: &Runner,
    (mut run, signals): (Run, signals::Watch),
    mode: Mode,
    format: Format,
) -> Outcome {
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
    printed = printed.and_then(|()| output::json(&result, format));
    summary::lines(&result, mode).iter().for_each(output::note);
    output::undelivered(runner.shutdown().await);
    match signals.received() {
        Some(number) => Ok(exit::after_signal(number)),
        None => Ok(printed.map(|()| mode.code(&result))?),
    }
}

/// A background job that reads its terminal is stopped, and a stopped host loses its sandbox.
pub(super) fn stdin_for_command() -> impl AsyncRead + Send + Unpin + 'static {
    let in_background = nix::unistd::tcgetpgrp(io::stdin())
        .is_ok_and(|foreground| foreground != nix::unistd::getpgrp());
    if in_background { Either::Left(tokio::io::empty()) } else { Either::Right(tokio::io::stdin()) }
}

fn prompt_from_stdin() -> Result<String, ConfigError> {
    let refuse = |reason| ConfigError::Option { option: "the prompt on stdin", reason };
    let prompt =
        text::read(io::stdin(), MAX_PROMPT_BYTES).map_err(|error| refuse(error.to_string()))?;
    Ok(prompt.trim_start_matches('\u{feff}').to_owned())
}
