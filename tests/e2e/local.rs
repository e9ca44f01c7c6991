//! What is particular to `--backend local`. The contract covers the rest.

use crate::support::{KEY, Launch, Project};

#[test]
fn a_process_gets_only_the_listed_variables_and_a_placeholder_for_the_key() {
    let project = Project::new();
    let variables = [
        ("LANG", "C"),
        ("LANGUAGE", "x"),
        ("AWS_SECRET_ACCESS_KEY", "x"),
        ("ANTHROPIC_API_KEY", KEY),
        ("CLAUDE_CODE_MAX_RETRIES", "1"),
    ];
    let finished = project
        .cofferdam(&["exec", "--backend=local", "--env=NAMED=1", "env"])
        .envs(variables)
        .finish()
        .expect(0);
    let said = finished.said("warning: --backend local has no container").out();
    let mut names: Vec<_> = said.lines().filter_map(|line| line.split('=').next()).collect();
    names.sort_unstable();
    let expected = "ANTHROPIC_API_KEY ANTHROPIC_BASE_URL CLAUDE_CODE_MAX_RETRIES EMAIL HOME LANG NAMED PATH TMPDIR";
    assert!(names.join(" ") == expected && !said.contains(KEY), "{said}");
}

#[test]
fn the_agent_leaves_the_users_home_alone_and_needs_no_engine() {
    let project = Project::new();
    let flags = ["run", "go", "--backend=local", "--out=../out", project.script("touch made")];
    project.cofferdam(&flags).env("DOCKER_HOST", "unix:///nowhere").finish().expect(0);
    assert_eq!((project.sh("ls -A ../home").as_str(), project.has("made")), ("", true));
    let sandbox = project.result().sandbox.unwrap();
    assert_eq!(
        (sandbox.image, sandbox.limits.memory_bytes, sandbox.usage.oom_kills),
        (None, None, None)
    );
}

#[test]
fn defaults_for_a_container_are_set_aside_aloud_when_a_flag_asks_for_local() {
    let project = Project::new();
    project.write("cofferdam.toml", "image = 'busybox'\nmemory = '1g'\n");
    project
        .exec(&["--backend=local"], "true")
        .finish()
        .expect(0)
        .said("do not apply: --image, --memory");
    project.write("cofferdam.toml", "backend = 'local'\nmemory = '1g'\n");
    project
        .cofferdam(&["exec", "true"])
        .finish()
        .expect(125)
        .assert_one_line("--memory needs a container");
}

#[test]
fn its_own_folder_is_no_part_of_the_workspace() {
    let project = Project::new();
    project.write("tmp/file", "");
    let finished =
        project.exec(&["--backend=local"], "ls tmp").env("TMPDIR", project.path("tmp")).finish();
    assert_eq!(finished.expect(0).out(), "file");
}
