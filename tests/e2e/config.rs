//! `cofferdam.toml`, how flags go over it, and the schemas.

use cofferdam::result::SkipReason;
use cofferdam::{Config, RunOptions, Runner, Stdio, Workspace};
use serde_json::Value;

use crate::support::{Launch, Project, SUCCEED, reasons};

const DEFAULTS: &str = r#"
memory = "256m"
pids = 64
read_only = true
setup = ["echo first > /tmp/setup", "echo second >> /tmp/setup"]
forward_env = ["FROM_HOST"]
unset_env = ["REVIVED"]

[env]
KEPT = "file"
REPLACED = "file"
DROPPED = "file"
"#;

const SHOW: &str = "echo $(cat /tmp/setup) ${KEPT-} ${REPLACED-} ${DROPPED-none} ${FROM_HOST-none} ${REVIVED-none}; touch made";

#[test]
fn the_file_gives_the_defaults_however_it_was_saved() {
    let project = Project::new();
    project.write("cofferdam.toml", format!("\u{feff}{}", DEFAULTS.replace('\n', "\r\n")));
    let finished = project.exec(&[], SHOW).env("FROM_HOST", "host").finish().expect(0);
    assert_eq!(
        (finished.out().as_str(), project.has("made")),
        ("first second file file file host none", false)
    );
    let limits = project.result().sandbox.unwrap().limits;
    assert_eq!((limits.memory_bytes, limits.pids), (Some(256 << 20), Some(64)));
}

#[test]
fn a_flag_replaces_a_value_or_a_list_and_variables_merge_by_name() {
    let project = Project::new();
    project.write("cofferdam.toml", DEFAULTS);
    let flags = [
        "--pids=none",
        "--read-only=false",
        "--setup=echo only > /tmp/setup",
        "--env=REPLACED",
        "--env=REVIVED=flag",
        "--unset-env=DROPPED",
    ];
    let finished = project
        .exec(&flags, SHOW)
        .envs([("FROM_HOST", "host"), ("REPLACED", "flag")])
        .finish()
        .expect(0);
    assert_eq!(
        (finished.out().as_str(), project.has("made")),
        ("only file flag none host flag", true)
    );
    let limits = project.result().sandbox.unwrap().limits;
    assert_eq!((limits.memory_bytes, limits.pids), (Some(256 << 20), None));
}

#[tokio::test]
async fn the_library_merges_a_runs_options_over_the_runners_in_the_same_way() {
    let project = Project::new();
    project.write("cofferdam.toml", DEFAULTS);
    let environment = project.environment().with("FROM_HOST", "host");
    let config = Config::load(&project.path("cofferdam.toml"), &environment).unwrap();
    let mut options = RunOptions::default();
    options.workspace = Some(Workspace::Dir(project.path("")));
    (options.read_only, options.forward_env) = (Some(false), Some(Vec::new()));
    options.env.insert("REPLACED".into(), "run".into());

    let argv = ["sh", "-c", &format!("({SHOW}) > said")].map(String::from).into();
    let stdio = Stdio::new(tokio::io::empty(), tokio::io::empty(), tokio::io::empty());
    Runner::new(environment)
        .with_defaults(config.options)
        .exec(argv, stdio, options)
        .unwrap()
        .finish()
        .await;
    assert_eq!(project.read("said"), "first second file run file none none\n");
}

#[test]
fn a_misspelt_key_is_refused_with_its_line_and_the_nearest_one() {
    let project = Project::new();
    project.write("cofferdam.toml", "# limits\n\nmemroy = \"1g\"\n");
    project
        .exec(&[], "true")
        .finish()
        .expect(125)
        .assert_one_line("line 3: unknown key \"memroy\": the nearest is \"memory\"");
    project.exec(&["--config=none"], "true").finish().expect(0);
}

#[test]
fn paths_are_the_files_own_and_nothing_that_it_names_can_be_changed_or_read() {
    let project = Project::new();
    project.write("ci/run.toml", "dockerfile = 'Sandboxfile'\nenv_files = ['secrets']\n");
    project
        .write("ci/Sandboxfile", "FROM busybox:latest\n")
        .write("ci/secrets", "TOKEN=canary\n")
        .write("other", "");
    let flags = ["--config=ci/run.toml", "--image=debian:bookworm-slim", "--env-file=other"];
    let script = "ls ci; for name in run.toml Sandboxfile .dockerignore; do echo >> ci/$name; done";
    assert_eq!(project.exec(&flags, script).finish().expect(0).out(), "Sandboxfile\nrun.toml");
    let refused = project.result().workspace.unwrap().refused;
    assert_eq!(reasons(&refused).into_values().collect::<Vec<_>>(), [SkipReason::SteersRun; 3]);
}

#[test]
fn the_schemas_accept_what_a_run_reads_and_writes_and_not_a_misspelt_key() {
    let project = Project::new();
    let schemas: Value =
        serde_json::from_slice(&project.cofferdam(&["schema"]).finish().expect(0).stdout).unwrap();
    let is_valid = |name: &str, value: &Value| jsonschema::is_valid(&schemas[name], value);
    let config = serde_json::json!({"memory": "1g", "pids": 64, "cleanup": "on-success", "mounts": ["a:/a"], "env": {"A": "b"}});
    assert!(
        is_valid("config", &config) && !is_valid("config", &serde_json::json!({"memroy": "1g"}))
    );

    let finished = project
        .fake_agent(&["--format=jsonl"], &format!("echo text; touch made; {SUCCEED}"))
        .finish()
        .expect(0);
    let mut lines: Vec<Value> = finished.out().lines().map(|line| line.parse().unwrap()).collect();
    let result = lines.pop().unwrap();
    assert!(
        is_valid("result", &result)
            && !is_valid("message", &result)
            && !is_valid("result", &lines[0])
    );
    assert!(lines.len() == 2 && lines.iter().all(|line| is_valid("message", line)));
}

#[test]
fn a_flag_also_goes_over_the_files_docker_arguments() {
    let project = Project::new();
    project.write(
        "cofferdam.toml",
        "pids = 64\nunsafe_docker_args = ['--network', 'bridge', '--pids-limit', '99']",
    );
    project.exec(&["--network=none"], "true").finish().expect(0);
    let sandbox = project.result().sandbox.unwrap();
    assert_eq!((sandbox.has_network, sandbox.limits.pids), (false, Some(99)));
}
