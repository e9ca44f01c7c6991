//! What goes wrong before a run starts gets one clear line and the right exit code.

use std::io::Write;

use cofferdam::Status;

use crate::support::model::{Server, write_head};
use crate::support::{Launch, Project, docker};

/// `run` must exit with `code`, and `exec` with 125.
fn both_say(flags: &[&str], variables: &[(&str, &str)], code: i32, text: &str) {
    for (words, code) in
        [(["run", "--script=../unused.yaml", "go"], code), (["exec", "--", "true"], 125)]
    {
        let project = Project::new();
        let mut command = project.cofferdam(&[&words[..1], flags, &words[1..]].concat());
        command.envs(variables.iter().copied()).finish().expect(code).assert_one_line(text);
    }
}

#[test]
fn no_engine() {
    let folder = tempfile::tempdir().unwrap();
    drop(std::os::unix::net::UnixListener::bind(folder.path().join("dead")).unwrap());
    for name in ["missing", "dead"] {
        let address = format!("unix://{}", folder.path().join(name).display());
        both_say(
            &[],
            &[("DOCKER_HOST", &address)],
            3,
            &format!("cannot reach a Docker engine at {address}"),
        );
    }
}

#[test]
fn a_missing_image() {
    let registry = Server::start(|request, stream| {
        write_head(
            stream,
            if request.head.starts_with("GET /v2/ ") { "200 OK" } else { "404 Not Found" },
            "content-type: application/json",
        )?;
        stream.write_all(br#"{"errors":[{"code":"MANIFEST_UNKNOWN"}]}"#)
    });
    let image = format!("{}/missing", registry.url.trim_start_matches("http://"));
    both_say(
        &["--image", &image],
        &[],
        3,
        &format!("the image {image} is not on the engine and cannot be pulled"),
    );

    let project = Project::new();
    project
        .cofferdam(&["run", "go", "--script=../unused.yaml", "--out=../out", "--image", &image])
        .finish()
        .expect(3);
    assert_eq!(project.result().status, Status::Infrastructure);
}

#[test]
fn a_missing_key() {
    let project = Project::new();
    project
        .cofferdam(&["run", "go"])
        .env("ANTHROPIC_API_KEY", "")
        .finish()
        .expect(2)
        .assert_one_line("set ANTHROPIC_API_KEY");
    assert_eq!(project.sh("ls -A ../home"), "");
}

#[test]
fn a_bridge_that_cannot_be_used() {
    let cases = [
        (
            "newer",
            r#"echo '{"type":"hello","version":2}'; cat >/dev/null"#,
            "does not speak protocol version 1 (it speaks version 2)",
        ),
        (
            "older",
            r#"echo '{"type":"hello","version":1,"capabilities":["process"]}'; cat >/dev/null"#,
            "lacks the capability \"tree\"",
        ),
        (
            "broken",
            "echo it broke >&2; exit 9",
            "the container ended with code 9; it said: it broke",
        ),
    ];
    for (name, script, text) in cases {
        let dockerfile =
            format!("FROM {}\nCOPY program /opt/cofferdam/bridge", docker::fake_agent_image());
        let image = docker::build(
            name,
            &dockerfile,
            format!("#!/bin/sh\nread hello\n{script}\n").as_bytes(),
        );
        both_say(&["--image", &image], &[], 3, text);
    }
}

#[test]
fn an_option_that_cannot_be_honoured() {
    both_say(&["--memory=512"], &[], 2, "it must be at least 16m");
    both_say(&["--pids=0"], &[], 2, "the process limit");
    both_say(&["--timeout=0s"], &[], 2, "longer than zero");
    both_say(&["--image=../x"], &[], 2, "cannot use the image");
    both_say(&["--workspace=nowhere"], &[], 2, "cannot use nowhere as the workspace");
    both_say(&["--out=.."], &[], 2, "it is not empty");
    both_say(&["--env=UNSET_HERE"], &[], 2, "\"UNSET_HERE\": it is not set");
    let project = Project::new();
    project
        .cofferdam(&["run", " ", "--script=../unused.yaml"])
        .finish()
        .expect(2)
        .assert_one_line("the prompt: it is empty");
    project
        .cofferdam(&["run", "go", "--agent=nobody"])
        .finish()
        .expect(2)
        .assert_one_line("choose from claude-code");
    project
        .cofferdam(&["run", "go", "--script=missing.yaml"])
        .finish()
        .expect(2)
        .assert_one_line("missing.yaml");
    project.cofferdam(&["run", "--no-such-flag"]).finish().expect(2);
    project.cofferdam(&["exec", "--no-such-flag", "true"]).finish().expect(125);
}

#[test]
fn the_home_directory_and_those_above_it_are_no_default_workspace() {
    let project = Project::new();
    for directory in [project.beside("home"), project.beside(""), "/".into()] {
        project
            .cofferdam(&["exec", "true"])
            .current_dir(directory)
            .finish()
            .expect(125)
            .assert_one_line("run from a project folder");
    }
    project
        .cofferdam(&["exec", "--workspace=.", "true"])
        .current_dir(project.beside("home"))
        .finish()
        .expect(0);
}

#[test]
fn the_current_docker_context_names_the_engine() {
    let project = Project::new();
    project.sh("unset DOCKER_HOST; docker context create mine --docker host=unix://$HOME/mine.sock; docker context use mine");
    project
        .cofferdam(&["exec", "true"])
        .env_remove("DOCKER_HOST")
        .finish()
        .expect(125)
        .assert_one_line("home/mine.sock");
}

#[test]
fn a_cache_that_cannot_be_used_is_found_before_there_is_work_to_lose() {
    let project = Project::new();
    let mut command = project.exec(&[], "echo ran");
    command.env("COFFERDAM_CACHE_DIR", project.beside("unused.yaml"));
    command.finish().expect(125).assert_one_line("set COFFERDAM_CACHE_DIR");
}
