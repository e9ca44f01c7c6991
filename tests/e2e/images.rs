//! `image build`, `image check`, pulls, and images that users write themselves.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::docker::{self, Temporary, docker};
use crate::support::model::Server;
use crate::support::{Launch, Project, repository, stdout_of};

/// The faults that `image check` finds, by name.
fn faults(image: &str, flags: &[&str]) -> BTreeMap<String, String> {
    let finished = Project::new()
        .cofferdam(&[&["image", "check", image, "--format=json"], flags].concat())
        .finish();
    let checks: Vec<Value> =
        serde_json::from_slice(&finished.stdout).unwrap_or_else(|_| panic!("{}", finished.err()));
    let text = |check: &Value, field: &str| check[field].as_str().unwrap().to_owned();
    let faults = checks
        .iter()
        .filter(|it| it["verdict"] == "fault")
        .map(|it| (text(it, "name"), text(it, "detail")));
    let faults: BTreeMap<_, _> = faults.collect();
    finished.expect((!faults.is_empty()).into());
    faults
}

fn build(project: &Project, flags: &[&str]) -> Temporary {
    let image = Temporary(format!("cofferdam-test:built-{}", project.id()));
    assert_eq!(
        project
            .cofferdam(&[&["image", "build", "-t", &image.0], flags].concat())
            .finish()
            .expect(0)
            .out(),
        image.0
    );
    image
}

#[test]
fn a_built_image_has_the_agent_and_no_setuid_file_and_shows_tampering() {
    let steps = "RUN cp /bin/id /tool && chown 7:8 /tool && chmod 6750 /tool && ln /tool /same\nENTRYPOINT [\"false\"]";
    let (project, base) = (
        Project::new(),
        docker::build("setuid", &format!("FROM debian:bookworm-slim\n{steps}"), b""),
    );
    let image = build(&project, &["--from", &base, "--agent=claude-code"]);
    assert_eq!(faults(&image.0, &[]), BTreeMap::new());

    let script = project.script("(find / -xdev -type f -perm /6000 2>/dev/null; stat -c '%a %u:%g' /tool /same; grep -c /opt/cofferdam /proc/mounts) > seen");
    project.cofferdam(&["run", "go", script, "--image", &image.0]).finish().expect(0);
    assert_eq!(project.read("seen"), "750 7:8\n750 7:8\n0\n");
    let format =
        "--format={{.Config.User}} {{index .Config.Labels \"cofferdam.agent.claude-code\"}}";
    assert!(docker(&["inspect", format, &image.0]).starts_with("1000:1000 2."));

    let steps = "COPY program /opt/cofferdam/agents/claude-code/claude";
    let changed = Temporary(docker::build(
        "tampered",
        &format!("FROM {}\n{steps}", image.0),
        b"#!/bin/sh\nexit 3\n",
    ));
    let found = faults(&changed.0, &[]);
    assert!(
        found["hashes"].contains("agents/claude-code/claude")
            && found["claude-code"].contains("exit code 3"),
        "{found:?}"
    );
}

#[test]
fn an_audit_names_each_finding_and_never_a_secret() {
    let steps = "ENV DEPLOY_TOKEN=canary-in-env\nRUN true https://me:canary-in-url@example.test && chmod u+s /bin/busybox";
    let found = faults(
        &docker::build("careless", &format!("FROM busybox:latest\n{steps}"), b""),
        &["--agent=claude-code"],
    );
    let expected = [
        ("bridge", "it has none"),
        ("claude-code", "lacks bash"),
        ("environment", "DEPLOY_TOKEN"),
        ("history", "a URL's password"),
        ("setuid", "/bin/"),
        ("user", "root"),
    ];
    assert!(
        found.len() == expected.len()
            && expected.iter().all(|(name, said)| found[*name].contains(said)),
        "{found:?}"
    );
    assert!(!format!("{found:?}").contains("canary"));
}

#[test]
fn an_agent_that_could_not_run_in_it_stops_the_build() {
    let flags = [
        "image",
        "build",
        "--from=busybox:latest",
        "--agent=claude-code",
        "-t",
        "cofferdam-test:never",
    ];
    Project::new().cofferdam(&flags).finish().expect(3).said("lacks bash");
    assert_eq!(docker(&["images", "--quiet", "cofferdam-test:never"]), "");
}

#[test]
fn prepare_needs_no_secret_and_refuses_an_image_that_the_agent_cannot_run_in() {
    let flags = ["prepare", "--image=busybox:latest", "--env-file=missing", "--forward-env=UNSET"];
    Project::new().cofferdam(&flags).finish().expect(3).said("needs bash");
}

#[test]
fn a_missing_library_is_named_before_any_model_call() {
    let image = docker::build(
        "no-libm",
        "FROM debian:bookworm-slim\nRUN rm /lib/*-linux-gnu/libm.so.6",
        b"",
    );
    let model = Server::running(&[]);
    Project::new()
        .cofferdam(&["run", "go", "--image", &image])
        .envs(model.variables())
        .finish()
        .expect(3)
        .said("libm.so.6");
    assert!(model.requests().is_empty());
}

#[test]
fn the_recipe_in_the_docs_gives_an_image_that_is_used_as_it_is() {
    let docs = std::fs::read_to_string(repository().join("docs/images.md")).unwrap();
    let recipe = docs.split("```dockerfile\n").nth(1).unwrap().split("```").next().unwrap();
    let project = Project::new();
    let parts = build(&project, &["--from=debian:bookworm-slim", "--agent=claude-code"]);
    let recipe = recipe
        .replace("cofferdam-parts", &parts.0)
        .replace("python:3.13-slim", "debian:bookworm-slim");
    let image = Temporary(docker::build("recipe", &recipe, b""));
    assert_eq!(faults(&image.0, &["--agent=claude-code"]), BTreeMap::new());

    let mut run = project
        .cofferdam(&[
            "run",
            "go",
            project.script("until [ -e /tmp/seen ]; do sleep 0.05; done"),
            "--image",
            &image.0,
        ])
        .start();
    let container = run.await_line("[tool_use]").container();
    assert_eq!(
        docker(&["inspect", "--format={{.Image}}", &container]),
        docker(&["inspect", "--format={{.Id}}", &image.0])
    );
    docker(&["exec", &container, "touch", "/tmp/seen"]);
    run.finish().expect(0);
}

#[test]
#[ignore = "starts a registry: make test-full"]
fn a_private_image_is_pulled_with_the_users_login_and_shows_progress() {
    const SCRIPT: &str = r#"
        export DOCKER_CONFIG=$PWD/docker; image=$REGISTRY/private/tool:1
        trap 'docker rmi $image >/dev/null 2>&1' EXIT
        push() { echo canary-password | docker login -u tester --password-stdin $REGISTRY; docker push $image; docker rmi $image; }
        head -c 3000000 /dev/urandom > layer; printf 'FROM busybox:latest\nCOPY layer /\n' > Dockerfile
        DOCKER_BUILDKIT=0 docker build -q -t $image . >/dev/null 2>&1; push >/dev/null 2>&1
        ! DOCKER_CONFIG=/nowhere $COFFERDAM exec --image $image true 2>&1
        script -qec "$COFFERDAM exec --image $image echo pulled" /dev/null
        docker rmi $image >/dev/null

        printf '#!/bin/sh\ncat >/dev/null\necho {\\"Username\\":\\"tester\\",\\"Secret\\":\\"canary-password\\"}\n' > docker-credential-vault
        chmod +x docker-credential-vault; echo '{"credsStore": "vault"}' > docker/config.json; echo "FROM $image" > Dockerfile
        PATH=$PWD:$PATH $COFFERDAM exec --dockerfile Dockerfile echo built"#;
    let project = Project::new();
    let mut command =
        project.command(&repository().join("scripts/with-registry"), &["bash", "-euc", SCRIPT]);
    let said = stdout_of(command.env("COFFERDAM", env!("CARGO_BIN_EXE_cofferdam")));
    for text in
        ["check its name and `docker login`", "Pulling 127.0.0.1", " of 2.9 MiB", "pulled", "built"]
    {
        assert!(said.contains(text) && !said.contains("canary"), "{text}: {said}");
    }
}
