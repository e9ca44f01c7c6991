//! The author's own commands on the host.

use cofferdam::suite::Outcome::{Error, Pass};

use super::{eval, only, outcomes, result, scripted};
use crate::support::Launch;

#[test]
fn hooks_run_in_order_and_hand_on_variables_and_data_that_the_agent_cannot_forge() {
    let suite = r#"
hooks:
  before_all:
    - command: "echo all >> order; echo $A_TOKEN; echo '{env: {ONE: run, TWO: run}, data: {a: run, b: run}}' > $AGENT_EVAL_WORKSPACE/.hook-outputs.yaml"
    - {command: echo skipped >> order, condition: "false"}
    - {command: "false", on_failure: continue}
  before_each:
    - command: "echo before $CASE_ID $ONE >> $AGENT_EVAL_PROJECT_ROOT/order; echo seeded > seed; echo '{env: {TWO: case}, data: {b: case}}' > .hook-outputs.yaml"
  after_each:
    - command: cat made >> $AGENT_EVAL_PROJECT_ROOT/order; false
  after_all: [{command: echo after >> order}]
  before_report: [{command: echo report >> order}]
judges: [{name: j, check: "return True, str(outputs['hook_outputs'])"}]
"#;
    let project = scripted(
        suite,
        &[(
            "a",
            "echo $ONE $TWO $(cat seed) > made; echo 'data: {a: forged}' > .hook-outputs.yaml",
        )],
    );
    eval(&project, &[])
        .env("A_TOKEN", "canary-12345")
        .finish()
        .expect(0)
        .said("after_each hook failed");
    assert_eq!(project.read("order"), "all\nbefore a run\nrun case seeded\nafter\nreport\n");
    assert_eq!(only(&project).judges["j"].rationale, "{'a': 'run', 'b': 'case'}");
    assert_eq!(project.saved("hooks/before_all.1.log"), b"[REDACTED]\n");
}

#[test]
fn a_hook_that_fails_first_is_nobodys_failure_and_those_that_tidy_up_still_run() {
    let tidying = "after_each: [{command: 'echo $CASE_ID >> $AGENT_EVAL_PROJECT_ROOT/tidied'}], after_all: [{command: echo all >> tidied}]";
    let hanging = "before_each: [{command: 'tail -f /dev/null', timeout: 0.5, condition: 'test $CASE_ID = a'}]";
    let project =
        scripted(&format!("hooks: {{{hanging}, {tidying}}}"), &[("a", "true"), ("b", "true")]);
    assert!(eval(&project, &["--jobs=1"]).finish().expect(3).out().contains("took over 500ms"));
    assert_eq!(
        (outcomes(&project), project.read("tidied").as_str()),
        (vec![Error, Pass], "a\nb\nall\n")
    );

    let project = scripted(
        &format!("hooks: {{before_all: [{{command: 'false'}}], {tidying}}}"),
        &[("a", "true")],
    );
    eval(&project, &[]).finish().expect(3).said("before_all hook failed");
    assert_eq!(
        (result(&project).missing_trials, project.read("tidied").as_str()),
        (vec!["a".into()], "all\n")
    );
}

#[test]
fn a_secret_that_a_hook_hands_on_is_in_no_file_and_no_report() {
    let suite = "outputs: [{path: out}]\nhooks:\n  before_each: [{command: 'echo env: {A_TOKEN: $FIRST$SECOND} | tee .hook-outputs.yaml'}]\n  \
        before_scoring: [{command: \"echo 'data: {late: 1}' > $AGENT_EVAL_WORKSPACE/.hook-outputs.yaml\"}]\n\
        judges: [{name: j, check: \"return False, outputs['out_content'] + str(outputs['hook_outputs'])\"}, {name: c, command: cat out/o; false}]";
    let project = scripted(suite, &[("a", "echo $A_TOKEN > out/o")]);
    assert!(
        !eval(&project, &[])
            .envs([("FIRST", "canary-"), ("SECOND", "12345")])
            .finish()
            .expect(1)
            .out()
            .contains("canary")
    );
    assert_eq!(only(&project).judges["j"].rationale, "[REDACTED]\n{'late': 1}");
    project.assert_run_folder_lacks("canary");
}

#[test]
fn one_steps_secret_is_hidden_in_the_next_and_a_judges_in_its_verdict() {
    let project = scripted("", &[("a", "")]);
    let suite = r#"
execution: {steps: [{id: one, prompt: echo $A_TOKEN > /workspace/kept}, {id: two, prompt: cat kept}]}
runner: {type: cli, command: [sh]}
dataset: {path: cases}
hooks: {before_step: [{command: "echo env: {A_TOKEN: $FIRST$STEP_ID-12345} > .hook-outputs.yaml"}]}
judges:
  - {name: j, check: "return False, outputs['stdout']"}
  - name: agent
    prompt: Judge.
    agent: {inputs: [], runner: {type: cli, env: {B_TOKEN: $SECOND}, command: [sh, -c, 'printf "\173\"score\": 1, \"rationale\": \"$B_TOKEN $(ls)\"\175" > output/score.json']}}
"#;
    project.write("eval.yaml", suite);
    eval(&project, &[]).envs([("FIRST", "canary-"), ("SECOND", "canary-67890")]).finish().expect(1);
    let judges = only(&project).judges;
    assert_eq!(
        [&judges["j"].rationale, &judges["agent"].rationale],
        ["[REDACTED]\n", "[REDACTED] output"]
    );
    project.assert_run_folder_lacks("canary");
}
