//! A suite's result for people and for CI. Whatever an agent or a case wrote stays text.

use std::fmt::Write;
use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::suite::{Outcome, SuiteResult, Trial};
use crate::text::one_line;

/// GitHub takes a summary of 1 MiB.
const LISTED_TRIALS: usize = 100;

/// The trials that did not pass, with the failures first.
pub fn setbacks(result: &SuiteResult) -> impl Iterator<Item = &Trial> {
    [Outcome::Fail, Outcome::Error]
        .into_iter()
        .flat_map(|outcome| result.trials.iter().filter(move |trial| trial.outcome == outcome))
}

/// The figures, a line for each kind. A judge's name in them is not escaped.
pub fn figures(result: &SuiteResult) -> Vec<String> {
    let [passed, failed, errors] = [Outcome::Pass, Outcome::Fail, Outcome::Error]
        .map(|outcome| result.trials.iter().filter(|it| it.outcome == outcome).count());
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    let missing = match result.missing_trials.len() {
        0 => String::new(),
        count => format!(", {count} not run"),
    };
    let mut lines =
        vec![format!("trials: {passed} passed, {failed} failed, {errors} undecided{missing}")];
    if let Some(rate) = result.pass_rate {
        let by_case = rate.pass_at_k.zip(rate.pass_all_k).filter(|_| rate.k > 1);
        let by_case = by_case.map(|(any, all)| {
            format!(", pass@{0} {1}, pass^{0} {2}", rate.k, percent(any), percent(all))
        });
        lines.push(format!(
            "pass rate: {} (95% interval {} to {}){}",
            percent(rate.rate),
            percent(rate.interval[0]),
            percent(rate.interval[1]),
            by_case.unwrap_or_default()
        ));
    }
    for (name, judge) in &result.judges {
        let figure = judge
            .pass_rate
            .map(|rate| format!("passed {}", percent(rate)))
            .or(judge.mean.map(|mean| format!("mean {mean:.2}")));
        lines.push(format!(
            "judge {name}: {} of {} scored, with {} errors",
            figure.unwrap_or("no value".into()),
            judge.scored_cases,
            judge.errored_cases
        ));
    }
    let costs = [
        ("agent", result.cost_usd),
        ("judges", result.judge_cost_usd.filter(|&it| it > 0.0)),
        ("discarded attempts", Some(result.discarded_cost_usd).filter(|&it| it > 0.0)),
    ];
    let costs = costs.into_iter().filter_map(|(name, usd)| Some(format!("{name} ${:.4}", usd?)));
    let spent: Vec<_> = [format!("{:.1}s", result.duration_s)]
        .into_iter()
        .chain(result.token_usage.map(|it| format!("{} tokens", it.total())))
        .chain(costs)
        .collect();
    lines.push(format!("spent: {}", spent.join(", ")));
    lines.extend(
        result
            .gates
            .iter()
            .map(|gate| format!("gate {}: {} ({})", gate.name, gate.outcome, gate.detail)),
    );
    lines
}

/// One test case for each trial: a `failure` for a fail, and an `error` for one that is undecided.
pub fn junit(result: &SuiteResult) -> Result<String, quick_junit::SerializeError> {
    let case = |trial: &Trial| {
        let mut status = match trial.outcome {
            Outcome::Pass => TestCaseStatus::success(),
            Outcome::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Outcome::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        trial.reason.iter().for_each(|reason| _ = status.set_message(one_line(reason, 1000)));
        let mut case = TestCase::new(one_line(&trial.key(), 300), status);
        case.set_classname(result.name.as_str())
            .set_time(Duration::try_from_secs_f64(trial.duration_s).unwrap_or_default());
        case
    };
    let (mut report, mut suite) = (Report::new("cofferdam"), TestSuite::new(result.name.as_str()));
    suite.add_test_cases(result.trials.iter().map(case));
    for key in &result.missing_trials {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message("the suite was stopped before it ended");
        suite.add_test_case(TestCase::new(one_line(key, 300), status));
    }
    report.add_test_suite(suite).to_string()
}

/// For a job's summary page.
pub fn markdown(result: &SuiteResult) -> String {
    let mut page = format!("## {}: {}\n\n", escape(&result.name), result.outcome);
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
