//! `ps`, `gc` and the sweep: what a dead process left goes, and nothing else does.

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::docker::{self, docker};
use crate::support::relay::{Relay, Then};
use crate::support::{Launch, Project, Running, await_until};

/// A run that has created its container and not started it. It is killed once `look` has returned.
fn killed_before_start(look: impl FnOnce(&str)) -> u32 {
    let project = Project::new();
    let relay = Relay::start(&project.beside("relay"), "/attach");
    let mut run = project.exec(&[], "true").env("DOCKER_HOST", &relay.address).start();
    relay.when_held(|| {
        look(&run.container());
        run.child.kill().and_then(|()| run.child.wait()).unwrap();
        Then::Cut
    });
    run.child.id()
}

fn live_run(project: &Project) -> Running {
    let mut run = project.exec(&[], "echo up; read").start();
    run.await_line("up");
    run
}

fn gc() {
    Project::new().cofferdam(&["gc"]).finish().expect(0);
}

fn ps(name: &str) -> Option<Value> {
    let listed = Project::new().cofferdam(&["ps", "--format=json"]).finish().expect(0).stdout;
    serde_json::from_slice::<Vec<Value>>(&listed).unwrap().into_iter().find(|it| it["name"] == name)
}

#[test]
fn the_next_run_sweeps_a_container_that_never_started_and_spares_live_ones() {
    let projects = [(); 2].map(|()| Project::new());
    let first = live_run(&projects[0]);
    let dead = killed_before_start(|name| {
        gc();
        let listed = ps(name).unwrap();
        assert_eq!((&listed["state"], &listed["owner"]), (&"created".into(), &"alive".into()));
    });
    let second = live_run(&projects[1]);
    docker::await_no_leftovers_of(dead);
    for mut run in [first, second] {
        assert!(
            Project::new().cofferdam(&["ps"]).finish().expect(0).out().contains(&run.container())
        );
        run.send(b"\n");
        run.finish().expect(0);
    }
}

#[test]
fn gc_spares_another_machines_container_and_one_that_only_has_our_labels() {
    let mut labels = Value::Null;
    let dead = killed_before_start(|name| {
        labels = docker(&["inspect", "--format={{json .Config.Labels}}", name]).parse().unwrap()
    });
    let create = |kind: &[&str], name: &str, changes: &[(&str, &str)], rest: &[&str]| {
        let copied = labels
            .as_object()
            .unwrap()
            .iter()
            .map(|(label, value)| (label.as_str(), value.as_str().unwrap()));
        let flags: Vec<_> = copied
            .chain(changes.iter().copied())
            .map(|(label, value)| format!("--label={label}={value}"))
            .collect();
        docker(
            &[kind, &flags.iter().map(String::as_str).collect::<Vec<_>>(), &["--name", name], rest]
                .concat(),
        )
    };
    let [remote, copy, orphan] =
        ["remote", "copy", "orphan"].map(|name| format!("cofferdam-test-{name}-{dead}"));
    create(
        &["create"],
        &remote,
        &[("cofferdam.name", &remote), ("cofferdam.place", "elsewhere")],
        &["busybox"],
    );
    create(&["create"], &copy, &[], &["busybox"]);
    create(&["volume", "create"], &orphan, &[("cofferdam.role", "scratch")], &[]);

    gc();
    assert_eq!((ps(&remote).unwrap()["owner"].as_str(), ps(&copy)), (Some("unknown"), None));
    assert_eq!(docker(&["rm", &remote, &copy]), format!("{remote}\n{copy}"));
    docker::await_no_leftovers_of(dead);
}

#[test]
#[ignore = "kills 200 runs: make test-full"]
fn runs_killed_at_any_moment_leave_nothing_after_one_gc() {
    let project = Project::new();
    project.write("file", "");
    let began = std::time::Instant::now();
    project.exec(&[], "date > file").finish().expect(0);
    let whole_run = began.elapsed();

    let mut killed = Vec::new();
    for (turn, signal) in (0..200u32)
        .zip([Signal::SIGKILL, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().cycle())
    {
        let mut run = project.cofferdam(&["exec", "sh", "-c", "date > file"]).start();
        // Not a wait for anything: it picks the moment, scattered over the run by a fixed stride.
        std::thread::sleep(whole_run * (turn * 37 % 101) / 100);
        run.signal(signal);
        if signal == Signal::SIGKILL {
            run.child.wait().unwrap();
            let of_it = format!("--filter=label=cofferdam.pid={}", run.child.id());
            await_until("all that had started is gone, with no help", || {
                docker(&["ps", "--all", &of_it, "--format={{.State}}"])
                    .lines()
                    .all(|state| state == "created")
            });
            killed.push(run.child.id());
        } else {
            // This checks that nothing is left, with no help.
            run.finish();
        }
    }
    gc();
    killed.into_iter().for_each(docker::await_no_leftovers_of);
}
