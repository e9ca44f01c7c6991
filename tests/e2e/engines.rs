//! Runs the contract on every target, and what else needs an engine of its own.

use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::contract::target::{DIFFERENCES, SIDECAR_IMAGE, VARIABLE};
use crate::support::docker::{base_image, docker};
use crate::support::{Launch, Project, repository};

/// The private engines have no route out, so they get the default images from the cache.
static PREPARED: LazyLock<()> =
    LazyLock::new(|| drop(Project::new().cofferdam(&["prepare"]).finish().expect(0)));

fn with_engine(kind: &str) -> Command {
    LazyLock::force(&PREPARED);
    let mut command = Command::new(repository().join("scripts/with-engine"));
    command.arg(kind);
    command
}

fn contract(target: &str) {
    // Each runs its own tests side by side.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = if matches!(target, "local" | "sidecar") {
        Command::new("env")
    } else {
        with_engine(target)
    };
    let output = command
        .arg(std::env::current_exe().unwrap())
        .arg("contract::")
        // Podman has states of its own for a container that is opened again.
        .args((target == "podman").then_some("kept::a_sweep_spares"))
        .env(VARIABLE, target)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !said.contains(" 0 passed"), "{said}");
}

#[test]
fn the_contract_holds_in_local_mode() {
    contract("local");
}

macro_rules! on_private_engines {
    ($($test:ident: $kind:literal,)+) => {$(
        #[test]
        #[ignore = "starts an engine of its own: make test-full"]
        fn $test() {
            contract($kind);
        }
    )+};
}

on_private_engines! {
    the_contract_holds_on_docker_26: "docker-26",
    the_contract_holds_on_rootless_docker: "docker-rootless",
    the_contract_holds_over_tls: "docker-tls",
    the_contract_holds_over_ssh: "docker-ssh",
    the_contract_holds_on_podman: "podman",
    the_contract_holds_on_rootless_podman: "podman-rootless",
    the_contract_holds_under_gvisor: "gvisor",
}

#[test]
#[ignore = "needs the sidecar image: make test-full"]
fn the_contract_holds_in_the_sidecar() {
    docker(&["image", "inspect", SIDECAR_IMAGE]);
    LazyLock::force(&PREPARED);
    contract("sidecar");
}

#[test]
fn the_docs_list_each_difference() {
    let docs = std::fs::read_to_string(repository().join("docs/engines.md")).unwrap();
    for (target, differences) in DIFFERENCES {
        let row =
            docs.lines().find(|line| line.starts_with(&format!("| `{target}` |"))).expect(target);
        let listed =
            row.trim_end_matches('|').rsplit('|').next().unwrap().replace(' ', "").to_lowercase();
        let expected = differences
            .iter()
            .map(|it| format!("{it:?}").to_lowercase())
            .collect::<Vec<_>>()
            .join(",");
        assert_eq!(listed, if expected.is_empty() { "none" } else { &expected }, "{target}");
    }
}

/// Runs a script beside a private engine, with `cofferdam` on its `PATH`.
fn script_on(kind: &str, project: &Project, script: &str) -> String {
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_cofferdam")).parent().unwrap();
    let mut command = with_engine(kind);
    let own = project.variables().into_iter().filter(|(name, _)| name.starts_with("COFFERDAM"));
    command.args(["bash", "-euc", &format!("PATH='{}':$PATH\n{script}", folder.display())]);
    crate::support::stdout_of(command.envs(own).current_dir(project.path("")))
}

#[test]
#[ignore = "starts an engine of its own: make test-full"]
fn gc_takes_kept_containers_and_the_cache_only_when_asked_and_a_prepared_cache_refills_the_engine()
{
    let script = format!(
        "cofferdam exec --cleanup never -- sh -c 'echo newest > /tmp/note'
        cofferdam gc; cofferdam shell -- cat /tmp/note
        cofferdam gc --kept --cache >/dev/null
        echo left: $(docker ps -aq; docker volume ls -q; docker images -q {}) $(docker images --format '{{{{.Repository}}}}' busybox)
        cofferdam exec -- true 2>&1 | cut -d ' ' -f 2",
        base_image()
    );
    assert_eq!(script_on("docker-26", &Project::new(), &script), "newest\nleft: busybox\nLoading");
}

#[test]
#[ignore = "starts an engine of its own: make test-full"]
fn an_engine_that_cannot_be_trusted_or_logged_in_to_is_named() {
    let project = Project::new();
    let script = "cp -r $DOCKER_CERT_PATH own
        docker context create tls --docker host=$DOCKER_HOST,ca=own/ca.pem,cert=own/cert.pem,key=own/key.pem >/dev/null 2>&1
        env -u DOCKER_HOST -u DOCKER_TLS_VERIFY -u DOCKER_CERT_PATH DOCKER_CONTEXT=tls cofferdam ps | cut -c 1-4
        openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=other -out own/ca.pem 2>/dev/null
        ! DOCKER_CERT_PATH=own cofferdam ps 2>&1";
    let said =
        script_on("docker-tls", &project, &format!("export DOCKER_CONFIG=$PWD/docker\n{script}"));
    assert!(said.starts_with("NAME\n") && said.contains("invalid peer certificate"), "{said}");

    let said = script_on(
        "docker-ssh",
        &project,
        "! DOCKER_HOST=ssh://stranger@${DOCKER_HOST#*@} cofferdam ps 2>&1",
    );
    assert!(
        said.contains("cannot reach a Docker engine") && said.contains("Permission denied"),
        "{said}"
    );
}
