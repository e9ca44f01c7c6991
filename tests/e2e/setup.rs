//! Setup commands.

use cofferdam::Status;
use cofferdam::result::ErrorKind;

use crate::support::{KEY, Launch, Project, SUCCEED};

#[test]
fn setup_has_the_workspace_and_named_variables_but_no_env_files_value_or_key() {
    let project = Project::new();
    project.write("input", "in").write("../values", "FROM_FILE=canary\n");
    let setup = "--setup=echo $(cat input) ${NAMED-} ${FROM_FILE-none} $(env | grep -c canary) > seen; echo logged $API_TOKEN";
    let flags = [
        "--env=NAMED=named",
        "--env=API_TOKEN=token-4f9a-77",
        "--env-file=../values",
        "--forward-env=ANTHROPIC_API_KEY",
        setup,
    ];
    project.fake_agent(&flags, SUCCEED).env("ANTHROPIC_API_KEY", KEY).finish().expect(0);
    assert_eq!(project.read("seen"), "in named none 0\n");
    assert!(
        String::from_utf8(project.saved("setup.log")).unwrap().ends_with("logged [REDACTED]\n")
    );
}

#[test]
fn a_failed_or_stuck_setup_is_not_the_agents_failure_and_changes_nothing() {
    let cases = [
        (
            "touch made; echo no such package >&2; exit 9",
            "exit code 9; its output ends: no such package",
        ),
        ("sleep 600", "timed out after 1s"),
    ];
    for (command, said) in cases {
        let project = Project::new();
        project
            .fake_agent(&["--timeout=1s", "--setup", command, "--setup=touch later"], "echo ran")
            .finish()
            .expect(3)
            .said(said);
        let result = project.result();
        assert_eq!(
            (result.status, result.error.unwrap().kind, result.message_count),
            (Status::Infrastructure, ErrorKind::Setup, 0)
        );
        assert_eq!(project.sh("ls"), "");
    }
}

#[test]
fn a_server_that_setup_starts_can_print_without_end() {
    let setup = "--setup=(head -c 5000000 /dev/zero; touch /tmp/printed) &";
    Project::new().exec(&[setup], "until [ -e /tmp/printed ]; do :; done").finish().expect(0);
}
