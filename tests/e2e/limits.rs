//! Time, memory and processes: each limit holds, and has a status of its own.

use cofferdam::Status;
use cofferdam::result::ErrorKind;

use crate::support::{Launch, Project, SUCCEED};

const HOG: &str = "python3 -c 'bytes(range(256)) * 2_000_000'";

#[test]
fn out_of_memory_is_told_from_a_killed_child_and_from_exit_137() {
    let run = |script: &str, code| {
        let project = Project::new();
        project.fake_agent(&["--memory=64m"], script).finish().expect(code);
        let result = project.result();
        let sandbox = result.sandbox.clone().unwrap();
        assert_eq!(sandbox.limits.memory_bytes, Some(64 << 20));
        (result, sandbox.usage)
    };
    let killed = "the kernel killed 1 process at the memory limit of 64 MiB";

    let (agent, usage) = run(&format!("exec {HOG}"), 1);
    assert_eq!((agent.status, usage.oom_kills), (Status::OutOfMemory, Some(1)));
    assert!(agent.error.unwrap().message.contains(killed) && usage.cpu_micros.unwrap() > 0);
    assert!((32 << 20..=65 << 20).contains(&usage.peak_memory_bytes.unwrap()), "{usage:?}");

    let (child, usage) = run(&format!("{HOG}; {SUCCEED}"), 0);
    assert_eq!((child.status, usage.oom_kills), (Status::Success, Some(1)));
    assert!(child.warnings[0].contains(killed));

    let (itself, usage) = run("exit 137", 1);
    assert_eq!(
        (itself.status, itself.exit_code, usage.oom_kills),
        (Status::Failed, Some(137), Some(0))
    );
    assert!(itself.warnings.is_empty());
}

#[test]
fn a_timeout_stops_a_grandchild_that_ignores_sigterm_and_keeps_its_file() {
    let project = Project::new();
    let script = "(setsid bash -c 'trap \"\" TERM; while :; do echo tick >> log; echo tick >&2; sleep 0.01; done' &); sleep 600";
    project.fake_agent(&["--timeout=2s"], script).finish().expect(1);
    let result = project.result();
    assert_eq!((result.status, result.is_partial), (Status::Timeout, true));
    // The file was collected after the last tick that was printed, and has at most one more.
    let (in_file, printed) = (project.read("log").len(), project.saved("stderr.log").len());
    assert!(printed > 0 && (printed..=printed + 5).contains(&in_file), "{in_file} {printed}");
}

#[test]
fn an_idle_timeout_names_the_last_event() {
    let project = Project::new();
    let event =
        r#"{"type":"user","message":{"content":[{"type":"tool_result","content":"42 files"}]}}"#;
    project
        .fake_agent(&["--idle-timeout=2s"], &format!("echo '{event}'; sleep 600"))
        .finish()
        .expect(1);
    let error = project.result().error.unwrap();
    assert_eq!(
        (error.kind, error.message.as_str()),
        (ErrorKind::IdleTimeout, "timed out: silent for 2s after [tool_output] 42 files")
    );
}

#[test]
fn using_up_every_process_is_the_agents_failure_and_loses_no_file() {
    let project = Project::new();
    let script = "touch made; exec python3 -c '
import os, signal
try:
    for count in range(1, 1000):
        os.fork() or signal.pause()
finally:
    print(count, flush=True)
    os._exit(7)'";
    let finished = project.exec(&["--pids=32"], script).finish().expect(7);
    assert!(
        (20..32).contains(&finished.out().parse().unwrap()) && project.has("made"),
        "{}",
        finished.out()
    );
    assert!(finished.err().contains("could not start at the limit of 32"), "{}", finished.err());
}

#[test]
fn a_cpu_limit_is_read_back_from_inside() {
    let project = Project::new();
    project.exec(&["--cpus=0.5"], "true").finish().expect(0);
    assert_eq!(project.result().sandbox.unwrap().limits.cpus, Some(0.5));
}

#[test]
#[ignore = "writes 2 GiB: make test-full"]
fn an_agent_that_never_stops_printing_is_stopped() {
    let project = Project::new();
    project.fake_agent(&[], "yes >&2").finish().expect(1);
    assert_eq!(project.result().error.unwrap().kind, ErrorKind::Limit);
}

#[test]
#[ignore = "makes 200,000 files: make test-full"]
fn a_folder_too_large_for_the_memory_limit_still_comes_back() {
    let project = Project::new();
    project.exec(&["--memory=32m"], "seq -f %060g 200000 | xargs touch").finish().expect(0);
    assert_eq!(project.result().workspace.unwrap().added.len(), 200_000);
}
