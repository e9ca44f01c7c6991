//! The budget of a whole suite, and its pace under a rate limit.

use std::sync::{Arc, Barrier};

use cofferdam::suite::Outcome::Pass;

use super::{ASK, CALL_USD, eval, outcomes, result, resume, scripted};
use crate::support::model::{Server, write_head};
use crate::support::{Launch, greeting};

#[test]
fn the_budget_covers_every_trial_and_leg_and_fails_no_agent() {
    let (model, script) = (Server::greeting(), format!("{ASK} one && {ASK} two"));
    let project = scripted("", &["a", "b", "c", "d", "e", "f"].map(|name| (name, script.as_str())));
    let leg = |calls: f64, jobs| {
        resume(&project, &["--resume", jobs, &format!("--budget={}", calls * CALL_USD)])
            .envs(model.variables())
            .finish()
    };
    leg(2.5, "--jobs=1").expect(3).said("raise --budget, and --resume");
    assert_eq!(
        (outcomes(&project), model.requests().len(), result(&project).missing_trials.len()),
        (vec![Pass], 3, 5)
    );
    leg(2.5, "--jobs=1").expect(3);
    assert_eq!(model.requests().len(), 3);
    leg(5.5, "--jobs=4").expect(3);
    assert!(model.requests().len() == 6 && outcomes(&project).iter().all(|&it| it == Pass));
    leg(100.0, "--jobs=4").expect(0);
    let result = result(&project);
    assert!(
        (result.cost_usd.unwrap() + result.discarded_cost_usd
            - model.requests().len() as f64 * CALL_USD)
            .abs()
            < 1e-9
    );

    project.write(
        "cases/a/input.yaml",
        serde_json::json!({"script": script.replace("claude-sonnet-4-6", "unpriced")}).to_string(),
    );
    assert!(
        eval(&project, &["--budget=1", "--case=a"])
            .envs(model.variables())
            .finish()
            .expect(3)
            .out()
            .contains("no known price")
    );
}

#[test]
fn fewer_trials_run_at_once_after_a_rate_limit() {
    let (together, seen) = (Barrier::new(4), Arc::new(std::sync::atomic::AtomicUsize::new(0)));
    let model = Server::start(move |request, stream| {
        if seen.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= 4 {
            return greeting::write(request, stream);
        }
        together.wait();
        write_head(stream, "429 Too Many Requests", "x: y")
    });
    let script = format!("{ASK} hi");
    let project = scripted("", &["a", "b", "c", "d"].map(|name| (name, script.as_str())));
    let said = eval(&project, &["--jobs=4"])
        .envs(model.variables())
        .finish()
        .expect(0)
        .said("now run 2 at a time")
        .err();
    assert_eq!(said.matches("limiting the rate").count(), 1);
    let runs = ["a", "b", "c", "d"]
        .map(|name| cofferdam::RunResult::load(&project.beside("out/cases").join(name)).unwrap());
    let first_end = runs.iter().map(|run| &run.ended_at).min().unwrap();
    assert!(runs.iter().filter(|run| run.started_at < *first_end).count() <= 2);
}
