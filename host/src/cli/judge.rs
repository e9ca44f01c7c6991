//! `judge` and `score`: scores for a finished run, from a model or from the user.

use std::io::{self, Write};

use super::args::{Format, JudgeArgs, ScoreArgs};
use super::exit::{self, Failure, Outcome};
use super::{output, settings, signals, summary};
use crate::judge::{Judging, Judgment, Rubric, check_is_not_the_runs};
use crate::telemetry::Score;
use crate::{Environment, RunOptions, RunResult, Runner, text};

const MAX_RUBRIC_BYTES: u64 = 1 << 20;

pub(super) async fn judge(
    runner: &Runner,
    environment: &Environment,
    arguments: JudgeArgs,
) -> Outcome {
    let JudgeArgs { run_dir, rubric, scores, config, format, mut options, metadata } = arguments;
    let runner =
        runner.clone().with_defaults(settings::config(config.as_deref(), environment)?.options);
    options.telemetry.trace_metadata = settings::named("--trace-metadata", &metadata)?;
    check_is_not_the_runs(&rubric, &RunResult::load(&run_dir)?)?;
    let rubric = Rubric::new(&text::read_file(&rubric, MAX_RUBRIC_BYTES)?, scores)?;
    let (mut judging, signals) =
        signals::guard(|| runner.judge(&run_dir, &rubric, &options), Judging::canceller)?;
    let mut printed = Ok(());
    while let Some(message) = judging.next().await {
        // As text, stdout has the verdict alone.
        match format {
            Format::Text => message.line().into_iter().for_each(output::note),
            _ => printed = printed.and_then(|()| output::message(&message, format)),
        }
    }
    let judgment = judging.finish().await;
    printed = printed.and_then(|()| print(&judgment, format));
    summary::of_judgment(&judgment).iter().for_each(output::note);
    output::undelivered(runner.shutdown().await);
    match signals.received() {
        Some(number) => Ok(exit::after_signal(number)),
        None => {
            Ok(printed
                .map(|()| judgment.verdict().map_or(exit::INFRASTRUCTURE, |_| exit::SUCCESS))?)
        }
    }
}

fn print(judgment: &Judgment, format: Format) -> io::Result<()> {
    if let (Format::Text, Ok(verdict)) = (format, judgment.verdict()) {
        verdict
            .scores
            .iter()
            .try_for_each(|(name, value)| writeln!(io::stdout(), "{name}: {value}"))?;
        writeln!(io::stdout(), "reasoning: {}", text::one_line(&verdict.reasoning, usize::MAX))?;
    }
    output::json(judgment, format)
}

pub(super) async fn score(
    runner: &Runner,
    environment: &Environment,
    arguments: ScoreArgs,
) -> Outcome {
    let ScoreArgs { run_dir, scores, comment, config, env_files, telemetry_to } = arguments;
    let runner =
        runner.clone().with_defaults(settings::config(config.as_deref(), environment)?.options);
    let run = RunResult::load(&run_dir)?;
    if run.trace_id.is_none() {
        return Err(Failure::Refused("the run has no trace to score: it needs --telemetry".into()));
    }
    let score = |(name, value): (String, String)| Score {
        name,
        value: value.trim().parse().unwrap_or(f64::NAN),
        comment: comment.clone(),
    };
    let named = settings::named("a score", &scores)?;
    if named.len() < scores.len() {
        return Err(Failure::Refused("two scores have one name".into()));
    }
    let mut options = RunOptions { env_files, ..RunOptions::default() };
    options.telemetry.telemetry_to = telemetry_to;
    runner.post_scores_with(&run, named.into_iter().map(score).collect(), options)?;
    // Here that is the whole of the work.
    Ok(runner
        .shutdown()
        .await
        .map_err(output::error)
        .map_or(exit::INFRASTRUCTURE, |()| exit::SUCCESS))
}
