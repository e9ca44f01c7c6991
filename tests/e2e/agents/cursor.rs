//! Cursor, on a fake executable.

use super::{Agent, Subject, tool_results};
use crate::support::{KEY, Launch};

#[test]
fn its_rules_are_in_place_for_the_run_and_the_projects_own_file_stays() {
    let subject = Subject::new(
        Agent::Cursor,
        &["cat .cursor/cli.json; echo $ARGV; echo \"$PROMPT\"; echo changed > .cursor/cli.json"],
    );
    let flags = [
        "--allow-tool=Read",
        "--deny-tool=Bash(rm *)",
        "--model=m[a=b]",
        "--effort=high",
        "--append-system-prompt=Be brief.",
    ];
    subject.run(&flags).finish().expect(0);
    assert_eq!(subject.project.sh("ls -A"), "");

    let own = r#"{"permissions": {"allow": ["Shell(curl)"], "deny": ["Read(.env)"]}}"#;
    subject.project.write(".cursor/cli.json", own);
    subject.run(&flags).finish().expect(0);
    let expected = [
        r#"{"permissions":{"allow":["Read(**)"],"deny":["Shell(rm)","Read(.env)","Write(**)","Shell(**)","WebFetch(*)","Mcp(*:*)"]}}"#,
        "--print --output-format stream-json --trust --sandbox disabled --model m[a=b,effort=high] --workspace /workspace\n",
        "<instructions>\nBe brief.\n</instructions>\n\nsome arguments\n",
    ];
    assert_eq!(
        (&tool_results(&subject.project)[0].0, subject.project.read(".cursor/cli.json").as_str()),
        (&expected.concat(), own)
    );
    assert_eq!(subject.project.result().workspace.unwrap().refused, []);
}

#[test]
fn it_has_its_own_key_and_a_proxy_but_no_model_and_no_budget() {
    let subject = Subject::new(
        Agent::Cursor,
        &[
            "echo ${#CURSOR_API_KEY} $CURSOR_API_KEY ${HTTPS_PROXY%:*} ${ANTHROPIC_BASE_URL:-none} $ARGV",
        ],
    );
    subject
        .run(&[])
        .envs([("ANTHROPIC_API_KEY", KEY), ("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")])
        .finish()
        .expect(0);
    let (result, (said, _)) = (subject.project.result(), &tool_results(&subject.project)[0]);
    assert!(
        said.starts_with("24 [REDACTED] http://127.0.0.1 none") && said.contains("--force"),
        "{said}"
    );
    assert_eq!(
        (result.gateway.budget_usd, result.spending.cost_usd, result.spending.is_self_reported),
        (None, None, true)
    );
}

#[test]
fn its_rules_are_in_no_commit_and_dont_ask_only_reads() {
    let subject = Subject::new(
        Agent::Cursor,
        &["cat .cursor/cli.json; echo 1 >> notes; git add -A; git commit -qm work"],
    );
    let (project, flags) =
        (&subject.project, ["--deny-tool=Bash(rm *)", "--permission-mode=dontAsk"]);
    project.sh("git init -q");
    subject.run(&flags).finish().expect(0);
    assert!(tool_results(project)[0].0.contains(r#""allow":["Read(**)"],"#));
    assert_eq!(project.sh("git ls-tree -r --name-only HEAD"), "notes");
    project.write(".cursor/cli.json", "{}").sh("git add -A; git commit -qm own");
    subject.run(&flags).finish().expect(0);
    assert_eq!(project.sh("git show --name-only --format=%s HEAD; git diff"), "work\n\nnotes");
}
