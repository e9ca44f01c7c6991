//! `doctor` says how to fix each fault.

use std::io::Write;

use crate::support::model::{Server, write_head};
use crate::support::{KEY, Launch, Project};

fn faults(said: &str) -> Vec<&str> {
    said.lines().filter_map(|line| line.strip_prefix("FAULT")).map(str::trim).collect()
}

#[test]
fn every_fault_is_listed_at_once_with_its_fix() {
    let project = Project::new();
    project.write("file", "");
    let variables = [("DOCKER_HOST", "unix:///nowhere"), ("COFFERDAM_CACHE_DIR", "file/cache")];
    let said = project.cofferdam(&["doctor"]).envs(variables).finish().expect(1).out();
    let fixes =
        ["set COFFERDAM_CACHE_DIR", "start Docker, or set DOCKER_HOST", "set ANTHROPIC_API_KEY"];
    assert!(
        faults(&said).len() == 3
            && faults(&said).iter().zip(fixes).all(|(fault, fix)| fault.contains(fix)),
        "{said}"
    );
}

#[test]
fn a_refused_key_and_an_unfit_image_are_found_with_no_model_call() {
    let provider = Server::start(|_, stream| {
        write_head(stream, "401 Unauthorized", "x: y").and(stream.write_all(KEY.as_bytes()))
    });
    let said = Project::new()
        .cofferdam(&["doctor", "--image=busybox:latest"])
        .envs(provider.variables())
        .finish()
        .expect(1)
        .out();
    let [image, key] = faults(&said)[..] else { panic!("{said}") };
    assert!(
        image.contains("needs bash") && key.contains("refuses the key") && !said.contains(KEY),
        "{said}"
    );
    assert!(provider.requests().iter().all(|request| request.head.starts_with("GET /v1/models ")));
}
