//! Times a command in a fresh sandbox beside a bare `docker run`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::median;

const ROUNDS: usize = 21;
const KILLS: usize = 5;
const IMAGE: &str = "debian:bookworm-slim";
const TARGET_RATIO: f64 = 0.75;
const TARGET_GONE_S: f64 = 2.0;

/// Says whether the targets are met.
pub(crate) fn run() -> bool {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("README.md"), "A small workspace.\n").unwrap();
    let command = |line: &str| {
        let mut words = line
            .split(' ')
            .map(|word| if word == "cofferdam" { env!("CARGO_BIN_EXE_cofferdam") } else { word });
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(folder.path()).stdin(Stdio::null());
        command
    };
    let lines = [
        format!("docker run --rm {IMAGE} true"),
        format!("docker run --rm --network none {IMAGE} true"),
        "cofferdam exec -- true".to_owned(),
        format!("cofferdam exec --image {IMAGE} -- true"),
    ];

    // The first round builds and pulls, and is not counted.
    let rounds: Vec<_> =
        (0..=ROUNDS).map(|_| lines.each_ref().map(|line| time(command(line)))).collect();
    let medians =
        [0, 1, 2, 3].map(|index| median(rounds[1..].iter().map(|round| round[index]).collect()));
    println!("| Command | Median of {ROUNDS}, s | Ratio |\n|---|---|---|");
    for (line, seconds) in lines.iter().zip(medians) {
        println!("| `{line}` | {seconds:.3} | {:.2} |", seconds / medians[0]);
    }
    let gone =
        (0..KILLS).map(|_| time_to_vanish(command("cofferdam exec -- sh"))).fold(0.0, f64::max);
    println!(
        "\nAfter SIGKILL of the host the container is gone in {gone:.2} s (the slowest of {KILLS})."
    );

    let met = medians[2].max(medians[3]) / medians[0] <= TARGET_RATIO && gone <= TARGET_GONE_S;
    println!(
        "Targets (a ratio of {TARGET_RATIO}, gone in {TARGET_GONE_S} s): {}",
        if met { "met" } else { "MISSED" }
    );
    met
}

/// Fails unless the command succeeded and had cleaned up by the time it exited.
fn time(mut command: Command) -> f64 {
    let began = Instant::now();
    let mut child = command.spawn().unwrap();
    assert!(child.wait().unwrap().success(), "{command:?}");
    let seconds = began.elapsed().as_secs_f64();
    assert!(!has_container(child.id()), "{command:?} left a container");
    seconds
}

fn time_to_vanish(mut command: Command) -> f64 {
    let mut child =
        command.args(["-c", "echo up; sleep 600"]).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(has_container(child.id()));
    let began = Instant::now();
    child.kill().and_then(|()| child.wait()).unwrap();
    while has_container(child.id()) && began.elapsed().as_secs() < 30 {}
    began.elapsed().as_secs_f64()
}

fn has_container(pid: u32) -> bool {
    let listed = Command::new("docker")
        .args(["ps", "--all", "--quiet", &format!("--filter=label=cofferdam.pid={pid}")])
        .output()
        .unwrap();
    assert!(listed.status.success());
    !listed.stdout.is_empty()
}
