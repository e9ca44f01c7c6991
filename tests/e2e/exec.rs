//! `cofferdam exec`: a command's streams and exit code pass through.

use cofferdam::{RunResult, Status};

use crate::support::{Launch, Project, docker};

#[test]
fn the_streams_pass_byte_for_byte_and_nothing_else_is_printed_or_saved() {
    docker::base_image();
    let (project, bytes) = (Project::new(), (0..=255).collect::<Vec<u8>>());
    let mut run = project.cofferdam(&["exec", "--", "tee", "/dev/stderr"]).start();
    run.send(&bytes);
    let finished = run.finish().expect(0);
    assert_eq!((finished.stdout, finished.stderr), (bytes.clone(), bytes));
    assert_eq!(project.sh("ls -A ../home"), "");
}

#[test]
fn the_exit_code_is_the_commands_or_says_why_there_is_none() {
    docker::base_image();
    let cases: [(&[&str], _, _); 6] = [
        (&["sh", "-c", "exit 42"], 42, None),
        (&["sh", "-c", "exit 124"], 124, None),
        (&["sh", "-c", "kill -TERM $$"], 143, None),
        (&["--timeout=1s", "sleep", "600"], 124, Some("timed out after 1s")),
        (&["/etc/passwd"], 126, Some("cannot start /etc/passwd")),
        (&["no-such-program"], 127, Some("cannot start no-such-program")),
    ];
    for (arguments, code, said) in cases {
        let finished =
            Project::new().cofferdam(&[&["exec"], arguments].concat()).finish().expect(code);
        match said {
            Some(text) => finished.assert_one_line(text),
            None => assert_eq!(finished.err(), ""),
        }
    }
}

#[test]
fn with_json_stdout_holds_the_result_alone() {
    let project = Project::new();
    let finished = project
        .exec(&["--format=json", "--workspace=none"], "echo hello; touch lost; exit 124")
        .finish()
        .expect(124);
    let result: RunResult = serde_json::from_slice(&finished.stdout).unwrap();
    assert_eq!((result.status, result.agent, result.workspace), (Status::Failed, None, None));
    assert_eq!(
        (finished.err(), project.saved("stdout.log"), project.has("lost")),
        ("hello".into(), b"hello\n".into(), false)
    );
}

#[test]
fn an_open_stdin_does_not_hold_the_exit_and_a_closed_stdout_ends_the_command() {
    let project = Project::new();
    let mut run = project.cofferdam(&["exec", "true"]).start();
    let _stdin = run.child.stdin.take();
    run.finish().expect(0);
    let pipeline = format!(
        "'{}' exec yes </dev/null | head -n 1; echo ${{PIPESTATUS[0]}}",
        env!("CARGO_BIN_EXE_cofferdam")
    );
    assert_eq!(project.sh(&pipeline), "y\n141");
}

#[test]
fn a_timeout_holds_while_nobody_reads_the_output() {
    let project = Project::new();
    let mut run = project.exec(&["--timeout=1s"], "touch made; yes").start();
    assert_eq!((run.child.wait().unwrap().code(), project.has("made")), (Some(124), true));
}
