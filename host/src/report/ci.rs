//! JUnit, and the Markdown of a job's summary.

use std::fmt::Write;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::figures::{comparisons, figures, labels, setbacks};
use crate::suite::{Outcome, SuiteResult, Trial};
use crate::text::one_line;

/// GitHub takes a summary of 1 MiB.
const LISTED_TRIALS: usize = 100;

/// One test case for each trial: a `failure` for a fail, and an `error` for one that is undecided.
pub fn junit(results: &[SuiteResult]) -> Result<String, quick_junit::SerializeError> {
    Report::new("cofferdam")
        .add_test_suites(
            results.iter().zip(titles(results)).map(|(result, title)| test_suite(result, &title)),
        )
        .to_string()
}

fn titles(results: &[SuiteResult]) -> impl Iterator<Item = String> {
    let title = |(result, label): (&SuiteResult, _)| {
        if results.len() > 1 {
            format!("{} with {label}", result.name)
        } else {
            result.name.clone()
        }
    };
    results.iter().zip(labels(results)).map(title)
}

fn test_suite(result: &SuiteResult, title: &str) -> TestSuite {
    let case = |trial: &Trial| {
        let mut status = match trial.outcome {
            Outcome::Pass => TestCaseStatus::success(),
            Outcome::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Outcome::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        trial.reason.iter().for_each(|reason| _ = status.set_message(one_line(reason, 1000)));
        let mut case = TestCase::new(one_line(&trial.key(), 300), status);
        case.set_classname(title)
            .set_time(Duration::try_from_secs_f64(trial.duration_s).unwrap_or_default());
        case
    };
    let mut suite = TestSuite::new(title);
    suite.add_test_cases(result.trials.iter().map(case));
    for key in &result.missing_trials {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message("it was not run");
        suite.add_test_case(TestCase::new(one_line(key, 300), status));
    }
    suite
}

/// For a job's summary page.
pub fn markdown(results: &[SuiteResult]) -> String {
    let compared: String =
        comparisons(results).iter().map(|line| format!("- {}\n", escape(line))).collect();
    let sections =
        results.iter().zip(titles(results)).map(|(result, title)| section(result, &title));
    ["<!-- cofferdam -->".to_owned()]
        .into_iter()
        .chain(sections)
        .chain((!compared.is_empty()).then(|| format!("## Compared\n\n{compared}")))
        .collect::<Vec<_>>()
        .join("\n")
}

fn section(result: &SuiteResult, title: &str) -> String {
    let mut page = format!("## {}: {}\n\n", escape(title), result.outcome);
    figures(result).iter().for_each(|line| _ = writeln!(page, "- {}", escape(line)));
    if setbacks(result).next().is_some() {
        page += "\n| Trial | Outcome | Reason |\n|---|---|---|\n";
    }
    for trial in setbacks(result).take(LISTED_TRIALS) {
        // As code, where not even an address or a mention becomes a link.
        let code = |text: &str| format!("<code>{}</code>", escape(text));
        let _ = writeln!(
            page,
            "| {} | {} | {} |",
            code(&trial.key()),
            trial.outcome,
            code(trial.reason.as_deref().unwrap_or_default())
        );
    }
    let more = setbacks(result).count().saturating_sub(LISTED_TRIALS);
    page + &if more > 0 { format!("\nAnd {more} more.\n") } else { String::new() }
}

fn escape(text: &str) -> String {
    let plain = |c: char| {
        if "&<>|`*_[]\\~$!#@".contains(c) { format!("&#{};", u32::from(c)) } else { c.into() }
    };
    one_line(text, 500).chars().map(plain).collect()
}
