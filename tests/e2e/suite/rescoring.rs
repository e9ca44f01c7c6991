//! Scoring a run whose agent does not run again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cofferdam::suite::Outcome::{Error, Fail, Pass};
use serde_json::json;

use super::{ASK, GOOD, eval, judging, outcomes, result, resume, scripted};
use crate::support::Launch;
use crate::support::model::Server;

#[test]
fn a_run_is_scored_again_by_new_judges_with_its_workspace_rebuilt() {
    let model = Server::greeting();
    let scripts = [
        r"printf 'x\0\377' > made; chmod +x made; rm input.yaml",
        "echo good",
        "echo x > made; git add .; git commit -qm m",
    ]
    .map(|rest| format!("{ASK} hi; {rest}"));
    let project = scripted(
        GOOD,
        &[("a", &scripts[0]), ("b", &scripts[1]), ("c", &scripts[2]), ("left-out", "")],
    );
    let (suite, flags) = (project.read("eval.yaml"), ["--case=?", "--repeat=2"]);
    eval(&project, &flags).envs(model.variables()).finish().expect(1);
    let before = result(&project);
    project.write("eval.yaml", suite.replace(GOOD, "judges: [{name: new, command: 'test -x made -a ! -e input.yaml -a $(wc -c < made) = 3'}]"));
    let leg = || resume(&project, &flags).arg("--resume").envs(model.variables()).finish();
    leg().expect(2).said("--rescore it first");

    assert!(
        resume(&project, &["--rescore"]).finish().expect(1).out().contains("cannot be rebuilt")
    );
    assert_eq!(
        (outcomes(&project), result(&project).cost_usd, model.requests().len()),
        (vec![Pass, Pass, Fail, Fail, Error, Error], before.cost_usd, 6)
    );
    assert_eq!(project.sh("ls ../out/discarded/*/trial.json | wc -l"), "6");
    leg().expect(1);
    assert_eq!(
        (outcomes(&project), model.requests().len()),
        (vec![Pass, Pass, Fail, Fail, Fail, Fail], 8)
    );
}

#[test]
fn a_resumed_run_asks_only_the_judges_that_failed() {
    let is_down = Arc::new(AtomicBool::new(true));
    let down = is_down.clone();
    let model = judging(move |request| {
        (!request.text.contains("SECOND") || !down.load(Ordering::Relaxed))
            .then(|| json!({"score": 2, "rationale": "r"}))
    });
    let project = scripted(
        &format!(
            "models: {{judge: claude-haiku-4-5}}\n{GOOD}  - {{name: one, prompt: FIRST}}\n  - {{name: two, prompt: SECOND}}"
        ),
        &[("a", "echo good"), ("b", "echo bad")],
    );
    let leg = || resume(&project, &["--resume"]).envs(model.variables()).finish().expect(1);
    leg();
    let agents = project.sh("cat ../out/cases/*/result.json");
    assert_eq!((outcomes(&project), model.requests().len()), (vec![Error, Fail], 4));
    is_down.store(false, Ordering::Relaxed);
    leg();
    let result = result(&project);
    assert_eq!(
        (outcomes(&project), model.requests().len(), result.judges["two"].scored_cases),
        (vec![Pass, Fail], 6, 2)
    );
    assert!(
        (result.judge_cost_usd.unwrap() - 4.0 * 0.00006).abs() < 1e-12
            && agents == project.sh("cat ../out/cases/*/result.json")
    );
}

#[test]
fn a_recorded_suite_replays_with_no_key() {
    let model = judging(|request| {
        Some(json!({"score": if request.text.contains("high") { 5 } else { 1 }, "rationale": "r"}))
    });
    let project = scripted(
        "judges: [{name: j, model: claude-x, prompt: '{{ conversation }}'}]",
        &[("a", &format!("{ASK} one; echo high")), ("b", &format!("{ASK} two; echo low"))],
    );
    eval(&project, &["--record=../tapes"]).envs(model.variables()).finish().expect(0);
    eval(&project, &["--replay=../tapes"]).finish().expect(0);
    assert_eq!(
        (
            project.sh("ls ../tapes | xargs").as_str(),
            result(&project).judges["j"].mean,
            model.requests().len()
        ),
        ("a.j.1.json a.json b.j.1.json b.json", Some(3.0), 4)
    );
}

#[test]
fn a_workspace_that_cannot_be_proved_the_same_is_not_judged_and_an_unchanged_judge_keeps_its_word()
{
    let more = "judges: [{name: c, command: cmp CLAUDE.md copy}]";
    let project = scripted(more, &[("a", "cp CLAUDE.md copy")]);
    project.write("CLAUDE.md", "one");
    eval(&project, &[]).finish().expect(0);
    let seconds = result(&project).duration_s;
    project.write("CLAUDE.md", "two");
    resume(&project, &["--rescore"]).finish().expect(0);
    assert!(result(&project).duration_s > seconds);
    project.write("eval.yaml", project.read("eval.yaml").replace("cmp ", "cmp -s "));
    assert!(
        resume(&project, &["--rescore"])
            .finish()
            .expect(3)
            .out()
            .contains("the case or the project has changed")
    );
    resume(&project, &["--rescore", "--repeat=2"]).finish().expect(2).said("leave them out");

    project.write(
        "eval.yaml",
        project.read("eval.yaml") + "\nhooks: {before_scoring: [{command: 'kill -9 $PPID'}]}",
    );
    resume(&project, &["--rescore"]).finish();
    project.cofferdam(&["report", "../out", "--gate"]).finish().expect(2).said("needs --resume");
}

#[test]
fn a_bare_resume_passes_over_a_later_look_at_one_case() {
    let project = scripted(GOOD, &[("a", "echo good"), ("b", "echo bad")]);
    crate::support::docker::base_image();
    for (flags, code) in [(&[][..], 1), (&["--case=a"], 0)] {
        project.cofferdam(&["eval"]).args(flags).finish().expect(code);
    }
    project.cofferdam(&["eval", "--resume"]).finish().expect(1).said("with 2 trials from before");
}

#[test]
fn an_agent_that_failed_gets_no_second_try_for_a_judges_sake() {
    let project = scripted(
        "judges: [{name: c, command: 'true'}]",
        &[("a", "git commit -qm m --allow-empty; exit 1")],
    );
    eval(&project, &[]).finish().expect(1);
    let run = project.saved("cases/a/result.json");
    project.write("eval.yaml", project.read("eval.yaml").replace("'true'", "ls"));
    ["--rescore", "--resume"]
        .into_iter()
        .for_each(|flag| drop(resume(&project, &[flag]).finish().expect(1)));
    assert!(project.saved("cases/a/result.json") == run);
}
