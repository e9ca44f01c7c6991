//! The hardening, as a process inside meets it.

use crate::support::docker;
use crate::support::relay::{Relay, Then};
use crate::support::{Launch, Project};

/// Prints each check that does not hold. It needs only busybox.
pub(crate) const CHECKS: &str = r#"
holds() { eval "$1" >/dev/null 2>&1 || echo "expected to hold: $1"; }
fails() { eval "$1" >/dev/null 2>&1 && echo "expected to fail: $1"; }
holds '[ "$(id -u):$(id -g):$(id -un)" = 1000:1000:agent ]'
for set in Inh Prm Eff Bnd; do holds "grep -E '^Cap$set:.0{16}$' /proc/self/status"; done
holds 'grep -E "^CapAmb:.0{16}$" /proc/self/status'
holds 'grep -E "^NoNewPrivs:.1" /proc/self/status'
holds '[ "$(grep -vc ^Iface /proc/net/route)" = 0 ]'
fails 'grep -v " lo$" /proc/net/ipv6_route | grep .'
holds 'grep -E "^[^ ]+ / [^ ]+ ro[, ]" /proc/mounts'
fails 'touch /var/tmp/x'
fails 'touch /x || touch /opt/cofferdam/bridge || sh -c "echo >> /etc/hosts"'
for dir in "$HOME" /tmp /workspace; do holds "echo '#!/bin/sh' > $dir/x && chmod +x $dir/x && $dir/x && rm $dir/x"; done
holds 'grep -E "^127.0.0.1.*localhost" /etc/hosts'
holds 'cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes | grep -x 4294967296'
holds 'cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max | grep -x 1024'
holds 'grep -a /opt/cofferdam/bridge /proc/1/cmdline'
fails 'cat /proc/1/environ'
fails 'ls /proc/1/fd'
fails 'sh -c "echo forged > /proc/1/fd/1"'
fails 'sh -c ": < /proc/1/fd/0"'
fails 'sh -c ": < /proc/1/mem"'
for signal in TERM INT HUP QUIT KILL STOP SEGV ABRT PIPE USR1; do kill -$signal 1; done
echo checked
cat
"#;

#[test]
fn the_container_is_sealed_in_our_image_and_in_any_other() {
    for image in [docker::base_image(), "debian:bookworm-slim", "busybox:latest"] {
        let project = Project::new();
        let mut run = project.cofferdam(&["exec", "--image", image, "sh", "-c", CHECKS]).start();
        // The bridge still carries this, after all those signals.
        run.await_line("checked").send(b"alive\n");
        assert_eq!(run.finish().expect(0).out(), "checked\nalive", "in {image}");
    }
}

#[test]
fn localhost_resolves_and_carries_traffic() {
    let script = "python3 -c \"
import socket
server = socket.create_server(('localhost', 0))
print(socket.create_connection(('localhost', server.getsockname()[1])).getpeername()[0], socket.gethostbyname(socket.gethostname()))\"";
    assert_eq!(Project::new().exec(&[], script).finish().expect(0).out(), "127.0.0.1 127.0.0.1");
}

#[test]
fn an_images_own_entrypoint_user_and_directory_do_not_matter() {
    let steps = "RUN echo node:x:1000:1000::/:/bin/sh >> /etc/passwd\nENV FROM_IMAGE=kept\nUSER node\nWORKDIR /bin\nENTRYPOINT [\"false\"]\nCMD [\"x\"]";
    let image = docker::build("opinionated", &format!("FROM busybox:latest\n{steps}"), b"");
    let finished = Project::new()
        .cofferdam(&["exec", "--image", &image, "sh", "-c", "echo $(id -un) $PWD $FROM_IMAGE"])
        .finish();
    assert_eq!(finished.expect(0).out(), "agent /workspace kept");
}

#[test]
fn the_root_profile_is_root_and_still_has_no_route() {
    let project = Project::new();
    project.sh("git init -q");
    let script = "touch /etc/new; git status -s; id -u; grep -vc ^Iface /proc/net/route || true; cat /proc/1/environ 2>/dev/null || echo closed";
    assert_eq!(project.exec(&["--profile=root"], script).finish().expect(0).out(), "0\n0\nclosed");
}

#[test]
fn a_limit_that_the_engine_dropped_is_an_error_and_nothing_runs() {
    let project = Project::new();
    let relay = Relay::start(&project.beside("relay"), "PidsLimit");
    let run = project.exec(&[], "echo ran").env("DOCKER_HOST", &relay.address).start();
    relay.when_held(|| Then::Replace("PidsLimit", "IgnoredBy"));
    run.finish().expect(125).assert_one_line("does not enforce the process limit");
}

#[test]
fn an_images_own_files_never_mix_into_the_workspace() {
    let (project, steps) = (Project::new(), "USER root\nCOPY program /workspace/src/stale");
    project.write("src/mine", "");
    let foreign = docker::build("occupied", &format!("FROM debian:bookworm-slim\n{steps}"), b"");
    assert_eq!(
        project.cofferdam(&["exec", "--image", &foreign, "ls", "src"]).finish().expect(0).out(),
        "mine"
    );

    let ours =
        docker::build("occupied-ours", &format!("FROM {}\n{steps}", docker::base_image()), b"");
    let finished = Project::new().cofferdam(&["exec", "--image", &ours, "true"]).finish();
    finished.expect(125).assert_one_line("the image has files of its own in /workspace");
}

#[test]
fn a_process_can_limit_itself_and_its_children_but_not_the_bridge() {
    let project = Project::new();
    let script = "prlimit --pid 1 --nofile=0:0 --cpu=0:0 2>&1 || true; prlimit --pid $$ --nofile=99; ulimit -n; touch made";
    let said = project.exec(&[], script).finish().expect(0).out();
    assert!(said.ends_with("Operation not permitted\n99") && project.has("made"), "{said}");
}

#[test]
fn a_volume_that_an_image_declares_in_the_workspace_is_part_of_it() {
    let image = docker::build(
        "volume",
        "FROM busybox:latest\nCOPY program /workspace/web/modules/stale\nVOLUME /workspace/web/modules",
        b"",
    );
    let project = Project::new();
    project
        .cofferdam(&["exec", "--image", &image, "touch", "web/page", "web/modules/new"])
        .finish()
        .expect(0);
    assert_eq!(project.sh("find . -type f | sort"), "./web/modules/new\n./web/page");
}
