//! `--bind` and `--mount`.

use std::os::unix::fs::MetadataExt;

use crate::support::{KEY, Launch, Project};

#[test]
fn under_a_bind_every_env_file_with_a_secret_reads_as_empty_and_stays_as_it_was() {
    let project = Project::new();
    project
        .write("ci/values", "TOKEN=canary-token\n")
        .write("deep/er/.env.test", format!("ANTHROPIC_API_KEY={KEY}\n"));
    project
        .write("shared/keys", format!("export KEY={KEY}"))
        .write(".env.example", "ANTHROPIC_API_KEY=\n");
    project
        .write("../data/prod.env", format!("ANTHROPIC_API_KEY={KEY}\n"))
        .sh("ln -s shared/keys .env");
    let flags = ["--bind", "--env-file=ci/values", "--mount=../data:/data:ro"];
    let script = "grep -rc . .env.example; ! grep -Rs canary . /data; ! rm ci/values; ! echo >> .env; mv ci moved; cat moved/values; echo $TOKEN";
    let finished = project.exec(&flags, script).env("ANTHROPIC_API_KEY", KEY).finish().expect(0);
    assert_eq!(
        (finished.out().as_str(), project.read("moved/values").as_str()),
        ("1\ncanary-token", "TOKEN=canary-token\n")
    );
    let hidden = [
        "/data/prod.env",
        "/workspace/ci/values",
        "/workspace/deep/er/.env.test",
        "/workspace/shared/keys",
    ];
    assert_eq!(project.result().sandbox.unwrap().hidden, hidden);
}

#[test]
fn a_mount_is_writable_unless_it_says_otherwise() {
    let project = Project::new();
    project.write("../in/file", "in\n").write("../results/old", "").write("../one", "one\n");
    let flags = [
        "--user=current",
        "--mount=../in:/in:ro",
        "--mount=../results:/results",
        "--mount=../one:/etc/one:ro",
    ];
    project.exec(&flags, "! touch /in/x; cat /in/file /etc/one > /results/new").finish().expect(0);
    assert_eq!(project.read("../results/new"), "in\none\n");
    assert_eq!(
        project.beside("results/new").metadata().unwrap().uid(),
        nix::unistd::getuid().as_raw()
    );
}

#[test]
fn a_mount_that_its_user_cannot_write_to_is_pointed_out() {
    let project = Project::new();
    project.sh("mkdir -m 755 ../results");
    project
        .exec(&["--user=4321", "--mount=../results:/results"], "true")
        .finish()
        .expect(0)
        .said("user 4321 cannot write to /results");
}

#[test]
fn a_mount_that_cannot_work_is_refused_before_anything_starts() {
    let cases = [
        ("../missing:/data", "No such file"),
        ("../home:/workspace/cache", "would be written back"),
        ("../home:/workspace/", "taken by the workspace"),
        ("../home:/opt", "has a use for /opt"),
        ("../home:/a/../proc", "no .."),
    ];
    for (mount, said) in cases {
        Project::new().exec(&["--mount", mount], "true").finish().expect(125).assert_one_line(said);
    }
}

#[test]
fn the_agent_cannot_point_the_next_runs_mount_elsewhere() {
    let project = Project::new();
    project
        .write("sets/data/file", "kept")
        .write("cofferdam.toml", "mounts = ['sets/data:/data:ro']");
    for script in [
        "rm -r sets/data; ln -s .. sets/data",
        "rm -r sets; mkdir other; ln -s .. other/data; ln -s other sets",
    ] {
        project.cofferdam(&["exec", "sh", "-ec", script]).finish().expect(0);
        assert_eq!(
            project.sh("realpath --relative-to=. sets/data; cat sets/data/file"),
            "sets/data\nkept"
        );
    }
}

#[test]
fn replacing_a_hidden_file_during_the_run_is_reported() {
    let project = Project::new();
    project.write(".env", "TOKEN=canary\n");
    let mut run =
        project.exec(&["--bind", "--env-file=.env"], "echo up; read line || true").start();
    run.await_line("up");
    project.sh("sed -i s/canary/other/ .env");
    run.finish().expect(0).said(".env was replaced during the run");
}

#[test]
fn the_way_to_a_mount_is_the_users_in_the_sandbox_and_on_the_host() {
    let project = Project::new();
    project.sh("mkdir -m 777 ../cache");
    let flags = [
        "--bind",
        "--mount=../cache:/home/agent/.cache/pip",
        "--mount=../cache:/workspace/modules/cache",
    ];
    if nix::unistd::getuid().is_root() {
        project.sh("chown 4321 .");
    }
    project.exec(&flags, "mkdir ~/.cache/other modules/other").finish().expect(0);
    assert_eq!(
        project.path("modules/cache").metadata().unwrap().uid(),
        project.path("").metadata().unwrap().uid()
    );
}

#[test]
fn a_volume_that_the_image_declares_does_not_cover_a_bound_folder() {
    let image = crate::support::docker::build(
        "declares",
        "FROM busybox:latest\nVOLUME /workspace/data",
        b"",
    );
    let project = Project::new();
    project.write("data/old", "old");
    project
        .cofferdam(&["exec", "--bind", "--image", &image, "cp", "data/old", "data/new"])
        .finish()
        .expect(0);
    assert_eq!(project.read("data/new"), "old");
}
