//! Containers that a cleanup policy keeps, and `shell`.

use std::path::Path;

use crate::support::docker::{self, docker};
use crate::support::relay::{Relay, Then};
use crate::support::{KEY, Launch, Project, await_until};

struct Kept(String);

impl Drop for Kept {
    fn drop(&mut self) {
        Project::new().cofferdam(&["gc", &self.0]).finish().expect(0);
    }
}

#[test]
fn a_kept_container_has_the_agents_files_and_no_secret() {
    let project = Project::new();
    project.write(".env", format!("ANTHROPIC_API_KEY={KEY}\nDEPLOY_TOKEN=canary-deploy\n"));
    let flags = [
        "run",
        "go",
        "--cleanup=never",
        "--env-file=.env",
        "--out=../out",
        project.script("echo ${#DEPLOY_TOKEN} > ~/note"),
    ];
    let finished = project.cofferdam(&flags).start().finish_keeping().expect(0);
    let kept = Kept(project.result().sandbox.unwrap().kept.unwrap());
    finished.said(&format!("cofferdam shell {}", kept.0));
    assert!(!docker(&["inspect", &kept.0]).contains("canary"));

    let search = "cat ~/note; env | grep canary; grep -rls 'canary-' /workspace /home /tmp /etc /dev/shm; exit 5";
    assert_eq!(
        project.cofferdam(&["shell", &kept.0, "--", "sh", "-c", search]).finish().expect(5).out(),
        "13"
    );
    let listed = project.cofferdam(&["ps"]).finish().expect(0).out();
    assert!(
        listed.lines().any(|line| line.starts_with(&kept.0) && line.contains(" kept ")),
        "{listed}"
    );
}

#[test]
fn after_sigkill_of_the_host_a_container_that_is_to_be_kept_stops_and_stays() {
    let project = Project::new();
    let mut run = project
        .exec(&["--cleanup=on-success", "--workdir=/tmp"], "touch made; echo up; sleep 600")
        .start();
    let name = run.await_line("up").container();
    project.cofferdam(&["shell", &name]).finish().expect(125).assert_one_line("is in use");
    project.cofferdam(&["gc", &name]).finish().expect(2).assert_one_line("is in use");
    run.child.kill().and_then(|()| run.child.wait()).unwrap();
    await_until("it has stopped", || {
        docker(&["inspect", "--format={{.State.Status}}", &name]) == "exited"
    });

    let kept = Kept(name);
    project.cofferdam(&["gc"]).finish().expect(0);
    let mut shell = project.cofferdam(&["shell", &kept.0]).start();
    shell.send(b"ls\n");
    assert_eq!(shell.finish().expect(0).out(), "made");
    drop(kept);
    assert_eq!(docker::leftovers_of(run.child.id()), "");
}

#[test]
fn on_a_terminal_the_shell_has_one_too_and_ctrl_c_goes_to_it() {
    const TYPIST: &str = r#"
import fcntl, os, pty, struct, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    os.execv(sys.argv[1], sys.argv[1:])
def await_text(text):
    seen = b""
    while text not in seen:
        seen += os.read(terminal, 999)
await_text(b"$ ")
os.write(terminal, b"sh -c 'stty size; exec sleep 600'\n")
await_text(b"31 97")
os.write(terminal, b"\x03")
await_text(b"$ ")
os.write(terminal, b"exit 9\n")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;
    let project = Project::new();
    project.exec(&["--cleanup=never"], "true").start().finish_keeping().expect(0);
    let kept = Kept(project.result().sandbox.unwrap().kept.unwrap());
    project
        .command(
            Path::new("python3"),
            &["-c", TYPIST, env!("CARGO_BIN_EXE_cofferdam"), "shell", &kept.0],
        )
        .finish()
        .expect(9);
}

#[test]
fn a_sweep_spares_a_kept_container_that_is_being_opened() {
    let project = Project::new();
    project.exec(&["--cleanup=never"], "echo left > /tmp/note").start().finish_keeping().expect(0);
    let kept = Kept(project.result().sandbox.unwrap().kept.unwrap());
    let relay = Relay::start(&project.beside("relay"), "/start");
    let shell = project
        .cofferdam(&["shell", &kept.0, "--", "cat", "/tmp/note"])
        .env("DOCKER_HOST", &relay.address)
        .start();
    relay.when_held(|| {
        project.cofferdam(&["gc"]).finish().expect(0);
        Then::Pass
    });
    assert_eq!(shell.finish().expect(0).out(), "left");
}
