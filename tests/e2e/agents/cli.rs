//! Any command as an agent.

use cofferdam::result::ErrorKind;

use crate::support::{Finished, Launch, Project};

fn run(project: &Project, prompt: &str, command: &str, flags: &[&str]) -> Finished {
    project.sh("rm -rf ../out");
    project
        .cofferdam(
            &[
                &["run", "--out=../out", "--agent=cli", "--command", command],
                flags,
                &["--", prompt],
            ]
            .concat(),
        )
        .finish()
}

#[test]
fn each_placeholder_stays_text_in_an_argument_and_in_a_script() {
    let (project, hostile) = (Project::new(), "a  'b' \"c\" $(touch x) `touch x`; * {model} \\");
    project.write("show", "#!/bin/sh\nprintf '<%s>' \"$@\"").sh("chmod +x show");
    let command = "./show {args} -m={model} {agent} {subagent_model} {effort} {system_prompt} {timeout} {max_budget_usd} {workspace} {output_dir} {word} {{word}} ${word}";
    let flags = [
        "--model=m",
        "--skill=s",
        "--effort=any",
        "--system-prompt=Be brief.",
        "--timeout=2m",
        "--field=word=w",
    ];
    run(&project, hostile, command, &flags).expect(0);
    let expected = format!(
        "<{hostile}><-m=m><s><><any><Be brief.><120><20></workspace></workspace/output><w><{{word}}><${{word}}>"
    );
    assert_eq!(project.result().report.output, Some(expected));

    project.write(
        "cofferdam.toml",
        r#"command = ["bash", "-ec", "./show {args} \"={args}\" '={args}' \"$(cat)\""]"#,
    );
    project.sh("rm -r ../out");
    project.cofferdam(&["run", "--out=../out", "--agent=cli", hostile]).finish().expect(0);
    assert_eq!(
        project.result().report.output,
        Some(format!("<{hostile}><={hostile}><={hostile}><{hostile}>"))
    );
    assert_eq!(project.sh("ls"), "cofferdam.toml\nshow");
}

#[test]
fn a_prompt_too_long_for_an_argument_is_refused_with_the_limit() {
    let project = Project::new();
    let mut run = project.cofferdam(&["run", "-", "--agent=cli", "--command=echo {args}"]).start();
    run.send(&vec![b'a'; 1 << 20]);
    run.finish().expect(2).assert_one_line("limit of 128 KiB");
}

#[test]
fn the_exit_code_decides_and_a_missing_program_says_how_to_add_it() {
    let project = Project::new();
    let finished =
        run(&project, "go", "sh -c 'echo {{}}; echo working; echo why >&2; exit 4'", &[])
            .expect(1)
            .said("its stderr ends: why");
    assert!(
        finished.out().ends_with("[stdout] working") && project.result().exit_code == Some(4),
        "{}",
        finished.out()
    );
    run(&project, "go", "opencode run", &[])
        .expect(3)
        .said("add it with --image, --dockerfile or --setup");
    assert_eq!(project.result().error.unwrap().kind, ErrorKind::Image);
}

#[test]
fn its_own_metrics_count_only_when_they_are_new_and_the_gateway_saw_nothing() {
    let project = Project::new();
    project.write("metrics", "\u{feff}{\"cost_usd\": 0.03, \"num_turns\": 4, \"model\": \"theirs\", \"token_usage\": {\"input\": 15, \"output\": 8}}\r\n");
    run(&project, "go", "cp metrics {output_dir}/metrics.json", &[])
        .expect(0)
        .said("4 turns, $0.0300, by its own account");
    let result = project.result();
    assert_eq!(
        (result.spending.token_usage.unwrap().total(), result.report.resolved_model.as_deref()),
        (23, Some("theirs"))
    );

    run(&project, "go", "true", &[]).expect(0);
    assert_eq!(project.result().spending.cost_usd, None);
    run(&project, "go", "sh -c 'echo nonsense > output/metrics.json'", &[])
        .expect(0)
        .said("metrics.json is not used");

    project.write("agent.py", include_str!("../../../examples/cli-agent.py"));
    run(
        &project,
        "go",
        "sh -c 'cp metrics output/metrics.json; python3 agent.py real'",
        &["--script=../unused.yaml"],
    )
    .expect(0);
    let result = project.result();
    assert_eq!((result.spending.num_turns, result.spending.is_self_reported), (Some(1), false));
    assert_eq!(result.report.resolved_model.as_deref(), Some("real"));
}

#[test]
fn a_value_stays_text_however_the_script_is_written_or_the_script_is_refused() {
    let (project, hostile) = (Project::new(), "a  *; echo $HOME");
    project.write("file", "");
    for command in [
        r#"bash -eco pipefail 'printf %s {args}'"#,
        r#"bash -c -o pipefail 'printf %s "$(printf %s {args})"'"#,
        "sh -c \"# it's a comment\nprintf %s {args}\"",
        r#"sh -c 'exec "$@"' - sh -c 'cd "$(pwd)"; printf %s {args}'"#,
    ] {
        run(&project, hostile, command, &[]).expect(0);
        assert_eq!(project.result().report.output.as_deref(), Some(hostile), "{command}");
    }
    for command in [
        "sh -c 'cat <<END\n{args}\nEND'",
        "bash -c 'echo $(( {args} ))'",
        "sh -c 'echo `echo {args}`'",
    ] {
        run(&project, hostile, command, &[]).expect(2).said("cannot stay text");
    }
    for field in ["--field=model=m", "--field=unused=m"] {
        run(&project, "go", "echo {model}", &[field]).expect(2).said("that takes a field");
    }
    run(&project, "go", r#"echo '{"type": "result", "success": "false"}'"#, &[])
        .expect(1)
        .said("not valid");
}
