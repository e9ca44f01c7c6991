//! `eval`: run a suite, tell of each trial, write its reports, and turn its verdict into an exit code.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use super::args::{EvalArgs, Format};
use super::exit::{self, Failure};
use super::settings::{self, Settings};
use super::{output, progress, signals};
use crate::suite::{Outcome, Suite, SuiteResult, Trial};
use crate::text::{one_line, shell_word};
use crate::{Environment, Runner, report};

/// The result has them all.
const LISTED: usize = 20;

/// The flags that choose trials or name where a run goes, and how many words each takes after it.
const NOT_FOR_ONE_CASE: [(&str, usize); 8] = [
    ("--baseline", 1),
    ("--case", 1),
    ("--shard", 1),
    ("--repeat", 1),
    ("--out", 1),
    ("--junit", 1),
    ("--min-pass-rate", 1),
    ("--resume", 0),
];

pub(super) async fn eval(
    runner: &Runner,
    environment: &Environment,
    arguments: EvalArgs,
) -> exit::Outcome {
    let EvalArgs { path, mut suite, dry_run, junit, agent, common } = arguments;
    let format = common.format;
    suite.agent.clone_from(&agent.agent);
    let Settings { runner, options, .. } = settings::gather(runner, environment, common, agent)?;
    suite.run = options;
    let (suite, signals) = signals::guard(|| runner.suite(&path, suite), Suite::canceller)?;
    let (total, told) = (suite.trial_count(), suite.warnings().len());
    suite.warnings().iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    if dry_run {
        suite.check().await?;
        output::note(format_args!("the suite can run, with {total} trials"));
        return Ok(exit::SUCCESS);
    }
    let mut printed = Ok(());
    let on_trial = |trial: &Trial, done| {
        output::note(format_args!(
            "[{done}/{total}] {} {} ({:.1}s)",
            trial.outcome,
            trial.key(),
            trial.duration_s
        ));
        if format == Format::Jsonl && printed.is_ok() {
            printed = output::json(trial, format);
        }
    };
    let result = suite.run(on_trial).await?;
    let unseen = result.warnings[told..].iter().filter(|warning| !progress::has_warned(warning));
    unseen.for_each(|warning| output::note(format_args!("warning: {warning}")));
    printed = printed.and_then(|()| {
        if format == Format::Text { tell(&result, &runner) } else { output::json(&result, format) }
    });
    output::note(format_args!("run folder: {}", result.run_dir.display()));
    let written = write_reports(&result, junit.as_deref(), environment)
        .map_err(|error| output::error(format_args!("cannot write a report: {error}")));
    output::undelivered(runner.shutdown().await);
    if let Some(number) = signals.received() {
        output::note("--resume runs the rest");
        return Ok(exit::after_signal(number));
    }
    printed.map_err(Failure::Stdout)?;
    Ok(match (result.outcome, written) {
        (Outcome::Fail, _) => exit::FAILED,
        (Outcome::Pass, Ok(())) => exit::SUCCESS,
        _ => exit::INFRASTRUCTURE,
    })
}

/// Each line starts with a word of ours, so that none can be a command to a CI runner.
fn tell(result: &SuiteResult, runner: &Runner) -> io::Result<()> {
    let (mut out, command) = (io::stdout().lock(), command_line(runner));
    for trial in report::setbacks(result).take(LISTED) {
        writeln!(
            out,
            "{} {}: {}",
            trial.outcome,
            one_line(&trial.key(), 300),
            one_line(trial.reason.as_deref().unwrap_or_default(), 500)
        )?;
        writeln!(
            out,
            "  again: {}",
            one_line(&format!("{command} --case={}", shell_word(&trial.case)), 4000)
        )?;
    }
    let more = report::setbacks(result).count().saturating_sub(LISTED);
    let lines = (more > 0)
        .then(|| format!("and {more} more, listed in the result"))
        .into_iter()
        .chain(report::figures(result));
    lines
        .chain([format!("suite {}: {}", result.name, result.outcome)])
        .try_for_each(|line| writeln!(out, "{}", one_line(&line, 500)))
}

/// This process's own, for a run of one case. A variable is named without its value.
fn command_line(runner: &Runner) -> String {
    let (mut words, mut kept) = (
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()),
        vec!["cofferdam".to_owned()],
    );
    while let Some(word) = words.next() {
        let (flag, attached) = word
            .split_once('=')
            .map_or((word.as_str(), None), |(flag, value)| (flag, Some(value.to_owned())));
        match NOT_FOR_ONE_CASE.iter().find(|it| it.0 == flag) {
            Some(&(_, count)) => {
                words.by_ref().take(if attached.is_some() { 0 } else { count }).for_each(drop)
            }
            None if flag == "--env" => kept.extend(attached.or_else(|| words.next()).map(|it| {
                shell_word(&format!("--env={}", it.split('=').next().unwrap_or_default()))
            })),
            None if flag == "--redact-pattern" => drop(attached.or_else(|| words.next())),
            None => kept.push(shell_word(&word)),
        }
    }
    runner.scrubbed(&kept.join(" "))
}

fn write_reports(
    result: &SuiteResult,
    junit: Option<&Path>,
    environment: &Environment,
) -> io::Result<()> {
    let summary = report::markdown(result);
    fs::write(result.run_dir.join("summary.md"), &summary)?;
    if let Some(path) = junit {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(path, report::junit(result).map_err(io::Error::other)?)?;
    }
    let append = |path| {
        OpenOptions::new().create(true).append(true).open(path)?.write_all(summary.as_bytes())
    };
    environment.get("GITHUB_STEP_SUMMARY").map_or(Ok(()), append)
}
