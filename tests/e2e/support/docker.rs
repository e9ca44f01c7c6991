//! The engine as its own command line sees it, and the images that the tests add.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::LazyLock;

use super::{Launch, Project, stdout_of};

pub(crate) fn docker(arguments: &[&str]) -> String {
    // The classic builder needs no plug-in.
    stdout_of(Command::new("docker").env("DOCKER_BUILDKIT", "0").args(arguments))
}

pub(crate) fn containers_of(pid: u32) -> String {
    docker(&["ps", "--all", "--format={{.Names}}", &format!("--filter=label=cofferdam.pid={pid}")])
}

/// The containers, stopped ones too, and the scratch volumes that a process made.
pub(crate) fn leftovers_of(pid: u32) -> String {
    let filter = format!("--filter=label=cofferdam.pid={pid}");
    containers_of(pid)
        + &docker(&["volume", "ls", "--quiet", &filter, "--filter=label=cofferdam.role=scratch"])
}

/// Returns once the engine has removed what a dead process left. Each turn is a call to the engine.
pub(crate) fn await_no_leftovers_of(pid: u32) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(30);
    while !leftovers_of(pid).is_empty() {
        assert!(std::time::Instant::now() < deadline, "left on the engine: {}", leftovers_of(pid));
    }
}

pub(crate) fn base_image() -> &'static str {
    static IMAGE: LazyLock<String> = LazyLock::new(|| {
        let project = Project::new();
        project.cofferdam(&["exec", "--out", "../out", "true"]).finish().expect(0);
        project.result().sandbox.unwrap().image
    });
    &IMAGE
}

pub(crate) fn fake_agent_image() -> &'static str {
    static IMAGE: LazyLock<String> = LazyLock::new(|| {
        let steps = "COPY program /opt/cofferdam/agents/claude-code/claude\nLABEL cofferdam.agent.claude-code=fake";
        build(
            "fake-agent",
            &format!("FROM {}\n{steps}", base_image()),
            b"#!/bin/bash\neval \"$(cat)\"\n",
        )
    });
    &IMAGE
}

/// Builds an image from a context that holds one executable, `program`.
pub(crate) fn build(name: &str, dockerfile: &str, program: &[u8]) -> String {
    let context = tempfile::tempdir().unwrap();
    std::fs::write(context.path().join("Dockerfile"), dockerfile).unwrap();
    std::fs::write(context.path().join("program"), program).unwrap();
    std::fs::set_permissions(context.path().join("program"), PermissionsExt::from_mode(0o755))
        .unwrap();
    let tag = format!("cofferdam-test:{name}");
    docker(&["build", "--quiet", "--force-rm", "--tag", &tag, context.path().to_str().unwrap()]);
    tag
}
