//! Suites in the `eval.yaml` format.

mod format;
mod hooks;
mod judges;
mod running;

use std::process::Command;

use cofferdam::suite::{Outcome, SuiteResult, Trial};

use crate::support::{Project, docker};

/// A suite whose agent runs each case's `script`, with these lines added. Each case is a name and its script.
fn scripted(more: &str, cases: &[(&str, &str)]) -> Project {
    let project = Project::new();
    project.write("eval.yaml", format!("name: Demo\nexecution: {{prompt: go}}\nrunner: {{type: cli, command: [sh, -c, 'eval \"$0\"', '{{script}}']}}\ndataset: {{path: cases}}\n{more}"));
    for (name, script) in cases {
        project.write(
            &format!("cases/{name}/input.yaml"),
            serde_json::json!({"script": script}).to_string(),
        );
    }
    project
}

/// A judge that passes a trial which printed `good`.
const GOOD: &str = "judges:\n  - name: good\n    check: return 'good' in outputs['conversation'], outputs['conversation']\n";

fn eval(project: &Project, flags: &[&str]) -> Command {
    project.sh("rm -rf ../out");
    resume(project, flags)
}

fn resume(project: &Project, flags: &[&str]) -> Command {
    docker::base_image();
    project.cofferdam(&[&["eval", "eval.yaml", "--out=../out"], flags].concat())
}

fn result(project: &Project) -> SuiteResult {
    serde_json::from_slice(&project.saved("result.json")).unwrap()
}

fn outcomes(project: &Project) -> Vec<Outcome> {
    result(project).trials.iter().map(|trial| trial.outcome).collect()
}

fn only(project: &Project) -> Trial {
    result(project).trials.remove(0)
}
