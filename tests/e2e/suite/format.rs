//! What the file means, and what the agent gets of it.

use cofferdam::suite::Outcome;
use serde_json::json;

use super::{GOOD, eval, only, outcomes, result, scripted};
use crate::support::{Launch, Project, repository};

#[test]
fn the_example_runs_on_the_real_claude_code_and_codex() {
    let project = Project::new();
    project.sh(&format!("cp -r {}/examples/suite/. .", repository().display()));
    for flags in [
        &["--script=claude.script.yaml"][..],
        &["--script=codex.script.yaml", "--agent=codex", "--model=gpt-5.5"],
    ] {
        eval(&project, flags).finish().expect(0);
        assert_eq!(outcomes(&project), [Outcome::Pass; 2]);
        assert_eq!(result(&project).judges["clear"].mean, Some(4.0));
    }
    let names =
        "events.json input.yaml notes/release.md run_result.json stderr.log stdout.log trial.json";
    names
        .split(' ')
        .for_each(|name| assert!(project.beside("out/cases/crash").join(name).exists(), "{name}"));
    let summary = "import yaml; s = yaml.safe_load(open('summary.yaml')); print(s['judges']['complete']['pass_rate'], s['per_case']['crash']['clear']['value'])";
    assert_eq!(
        project
            .cofferdam(&["exec", "--workspace=../out", "python3", "-c", summary])
            .finish()
            .expect(0)
            .out(),
        "1.0 4.0"
    );
}

#[test]
fn the_agent_gets_its_input_and_the_projects_skills_and_no_answer() {
    let project = Project::new();
    let suite = "skill: work\nrunner: {plugin_dirs: [.]}\ndataset: {path: cases, workspace: {files: [given.txt, annotations.yaml, {dest: shared.txt, source: docs/a.txt}]}}\n\
        judges: [{name: j, model: claude-x, prompt_file: skills/work/rubric.md, context: [skills/work/SKILL.md], if: 'False'}, {name: m, module: scripts.judge, function: judge}]";
    project
        .write("skills/work/eval.yaml", suite)
        .write("skills/work/SKILL.md", "---\nname: work\ndescription: d\n---\nWork.")
        .write("docs/a.txt", "shared");
    project
        .write("skills/work/rubric.md", "ANSWER")
        .write("scripts/judge.py", "def judge(outputs): return True # ANSWER")
        .write("scripts/tool.py", "tool");
    project
        .write("skills/work/cases/a/input.yaml", "x: 1")
        .write("skills/work/cases/a/annotations.yaml", "x: ANSWER")
        .write("skills/work/cases/a/given.txt", "given");
    project
        .write("skills/work/cases/b/input.yaml", "x: ANSWER")
        .write("skills/other/cases/c/annotations.yaml", "x: ANSWER");
    project
        .write("skills/linked/reference.md", "ANSWER")
        .sh("ln -s ../../linked skills/work/cases/c");
    let script = project.script(
        "grep -rl ANS[W]ER /workspace ~/.cofferdam; git status --short; git ls-files | xargs",
    );
    project
        .cofferdam(&["eval", "skills/work/eval.yaml", "--case=a", "--out=../out", script])
        .finish()
        .expect(0);
    let events: serde_json::Value =
        serde_json::from_slice(&project.saved("cases/a/events.json")).unwrap();
    assert_eq!(
        events[2]["content"],
        "given.txt input.yaml scripts/tool.py shared.txt skills/work/SKILL.md"
    );
}

#[test]
fn a_file_extends_another_and_gives_variables_a_sandbox_and_a_prompt() {
    let project =
        scripted(GOOD, &[("a", "echo good $(cat) $FLAG $MINE ${GONE-unset} $(cat /tmp/set)")]);
    project.sh("mkdir base; mv eval.yaml cases base");
    let layer = "\u{feff}extends: base/eval.yaml\r\nexecution:\r\n  prompt: \"{{ input.get('word', 'none').upper() }}\"\r\n  env: {FLAG: yes, MINE: $SOURCE, GONE: $UNSET}\r\n\
        sandbox: {memory: 256m, setup: [echo up > /tmp/set]}\r\ninit: 1\r\njudges: [{name: good, colour: red}]\r\n";
    project.write("eval.yaml", layer);
    eval(&project, &[])
        .env("SOURCE", "mine")
        .finish()
        .expect(0)
        .said("ignored: judges.0.colour, init");
    assert_eq!(only(&project).judges["good"].rationale, "good NONE True mine unset up\n");
}

#[test]
fn a_mistake_stops_the_suite_before_any_trial_and_a_dry_run_starts_none() {
    for (more, flags, said) in [
        ("thresholds: {godo: {min_pass_rate: 1}}", &[][..], "thresholds.godo is for no judge"),
        (
            "judges: [{name: j, check: x}]\nthresholds: {j: {min_passrate: 1}}",
            &[],
            "unknown field `min_passrate`",
        ),
        ("judges: [{name: j, check: 'return ('}]", &[], "j: SyntaxError"),
        ("judges: [{name: j, module: gone, function: f}]", &[], "no module gone"),
        ("judges: [{name: j, llm_rubric: r, model: claude-x}]", &[], "set ANTHROPIC_API_KEY"),
        ("judges: [{name: j, llm_rubric: r, model: m}]", &["--min-pass-rate=0.5"], "no pass rate"),
        ("judges: [{name: j, samples: many}]", &[], "judges[0].samples"),
        ("judges: [{name: j, model: m, prompt: '{{ inputs | nosuch }}'}]", &[], "unknown filter"),
        ("", &["--model=m"], "has no {model}"),
        ("thresholds: {godo: {}}", &[], "is for no judge"),
        ("outputs: [{path: ../x}]", &[], "without .."),
        ("sandbox: {memroy: 1g}", &[], "no key memroy"),
        ("permissions: {deny: [Bash]}", &[], "cli cannot honour it"),
        ("", &["--case=z*"], "no case matches"),
        ("", &["--shard=2/2"], "this shard has no case"),
    ] {
        let project = scripted(more, &[("a", "true")]);
        eval(&project, flags).finish().expect(2).said(said);
        assert!(!project.beside("out").exists(), "{more}");
    }
    let project = scripted(GOOD, &[("a", "true"), ("b", "true")]);
    eval(&project, &["--dry-run", "--repeat=3"]).finish().expect(0).said("with 6 trials");
    project.write("cases/b/input.yaml", json!({"other": 1}).to_string());
    eval(&project, &["--dry-run"]).finish().expect(2).said("{script} has no value");
    assert!(!project.beside("out").exists());
}

#[test]
fn every_agent_runs_a_suite_with_its_judges() {
    use crate::agents::{Agent, Subject};
    for agent in [Agent::Claude, Agent::Codex, Agent::Pi, Agent::Cli, Agent::Cursor, Agent::Hosted]
    {
        let subject = Subject::new(agent, &["mkdir -p out; cp input.yaml out/copy"]);
        let judges = "[{name: c, command: cmp out/copy .case/input.yaml}, {name: j, check: \"return outputs['out_content'] == 'x: 1' and 'Done.' in outputs['conversation']\"}]";
        subject.project.write("cases/a/input.yaml", "x: 1").write("eval.yaml", format!("execution: {{prompt: go}}\ndataset: {{path: cases}}\noutputs: [{{path: out}}]\njudges: {judges}"));
        subject.eval().finish().expect(0);
        assert_eq!(only(&subject.project).judges.len(), 2, "{agent:?}");
    }
}
