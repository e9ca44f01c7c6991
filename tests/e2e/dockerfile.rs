//! `--dockerfile`.

use crate::support::docker::Temporary;
use crate::support::{KEY, Launch, Project};

/// The image that it ran in, and what it printed.
fn run(project: &Project, script: &str) -> (Temporary, String) {
    project.sh("rm -rf ../out");
    let flags = [
        "exec",
        "--out=../out",
        "--dockerfile=Dockerfile",
        "--env-file=values",
        "sh",
        "-c",
        script,
    ];
    let said = project.cofferdam(&flags).env("ANTHROPIC_API_KEY", KEY).finish().expect(0).out();
    (Temporary(project.result().sandbox.unwrap().image.unwrap()), said)
}

#[test]
fn only_a_change_to_what_it_copies_builds_it_again() {
    let project = Project::new();
    project
        .write("Dockerfile", "\u{feff}FROM busybox:latest\r\nCOPY lock*.txt /\r\n")
        .write("values", "");
    project.write("lock-a.txt", project.id()).write("main.py", "");
    let (first, _) = run(&project, "echo edit > main.py");
    let (second, _) = run(&project, "echo more > lock-b.txt");
    let (third, said) = run(&project, "cat /lock-b.txt");
    assert!(first.0 == second.0 && second.0 != third.0 && said == "more");
}

#[test]
fn the_context_lacks_what_is_ignored_and_every_file_with_credentials() {
    let project = Project::new();
    project
        .write("Dockerfile", "FROM busybox:latest\nCOPY . /src\n")
        .write("values", "TOKEN=x")
        .write("notes.md", KEY);
    project.write(
        ".dockerignore",
        "\u{feff}# why\r\n/build/\r\n!build/keep\r\n**/*.log\r\nDockerfile\r\n.dockerignore\r\n",
    );
    for name in ["build/junk", "build/keep", "a/b.log", "a/build"] {
        project.write(name, project.id());
    }
    assert_eq!(run(&project, "cd /src; find . -type f | sort | xargs").1, "./a/build ./build/keep");
}

#[test]
fn a_failing_step_is_quoted() {
    let project = Project::new();
    project.write("Dockerfile", "FROM busybox:latest\nRUN echo no compiler >&2; false\n");
    let finished = project
        .cofferdam(&["run", "go", "--script=../unused.yaml", "--dockerfile=Dockerfile"])
        .finish()
        .expect(3);
    assert!(
        finished.err().lines().last().unwrap().contains("project: Step 2/2"),
        "{}",
        finished.err()
    );
    finished.said("; no compiler;");
}

#[test]
fn gits_credentials_and_our_own_cache_stay_out_of_the_image() {
    let project = Project::new();
    project.write("Dockerfile", "FROM busybox:latest\nCOPY . /src\n").write("id", project.id());
    project.sh("git init -q; git config http.extraheader 'AUTHORIZATION: basic canary'");
    let flags = [
        "exec",
        "--out=../out",
        "--dockerfile=Dockerfile",
        "sh",
        "-c",
        "ls -A /src | xargs; grep -c canary /src/.git/config; true",
    ];
    let said = project
        .cofferdam(&flags)
        .env("COFFERDAM_CACHE_DIR", project.path(".cache"))
        .finish()
        .expect(0)
        .out();
    let _image = Temporary(project.result().sandbox.unwrap().image.unwrap());
    assert_eq!(said, ".git Dockerfile id\n0");
}

#[test]
fn the_context_can_be_elsewhere_and_reaches_onbuild_steps() {
    let project = Project::new();
    let steps = "FROM busybox:latest AS base\nONBUILD COPY lock /lock\nFROM base\nARG TARGETOS\nENV OS=$TARGETOS\n";
    project.write("ci/Dockerfile", steps).write("lock", project.id());
    let flags = [
        "exec",
        "--out=../out",
        "--dockerfile=ci/Dockerfile",
        "--build-context=.",
        "sh",
        "-c",
        "echo $(cat /lock) $OS",
    ];
    assert_eq!(
        project.cofferdam(&flags).finish().expect(0).out(),
        format!("{} linux", project.id())
    );
    drop(Temporary(project.result().sandbox.unwrap().image.unwrap()));
}
