//! Times a suite of trivial cases with a check each, beside as many bare containers.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::median;

const ROUNDS: usize = 3;
const CASES: usize = 40;

const SUITE: &str = "execution: {prompt: '{word}', parallelism: 4}\nrunner: {type: cli, command: [sh, -c, 'cat > out/word']}\n\
    dataset: {path: cases}\noutputs: [{path: out}]\njudges: [{name: right, check: \"return outputs['out_content'] == 'hi', 'x' * 1000\"}]";

/// Says whether the target is met.
pub(crate) fn run() -> bool {
    [beside_bare_containers(), at_scale()] == [true; 2]
}

fn beside_bare_containers() -> bool {
    let project = project(CASES);
    let time = |program: &str, arguments: &[&str]| {
        let began = Instant::now();
        let output = Command::new(program)
            .args(arguments)
            .current_dir(project.path())
            .stdin(Stdio::null())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        began.elapsed().as_secs_f64()
    };
    let bare = format!("seq {CASES} | xargs -P 4 -I _ docker run --rm debian:bookworm-slim true");
    let round = |_| {
        [
            time("sh", &["-c", &bare]),
            time(env!("CARGO_BIN_EXE_cofferdam"), &["eval", "--min-pass-rate=1"]),
        ]
    };
    let rounds: Vec<_> = (0..=ROUNDS).map(round).collect();
    let [bare, ours] =
        [0, 1].map(|side| median(rounds[1..].iter().map(|round| round[side]).collect()));
    println!(
        "| `docker run`, s | Cofferdam, s | Ratio |\n|---|---|---|\n| {bare:.1} | {ours:.1} | {:.2} |",
        ours / bare
    );
    println!("Target (no slower): {}", if ours <= bare { "met" } else { "MISSED" });
    ours <= bare
}

fn project(cases: usize) -> tempfile::TempDir {
    let project = tempfile::tempdir().unwrap();
    fs::write(project.path().join("eval.yaml"), SUITE).unwrap();
    for case in (0..cases).map(|number| project.path().join(format!("cases/{number}"))) {
        fs::create_dir_all(&case)
            .and_then(|()| fs::write(case.join("input.yaml"), "word: hi"))
            .unwrap();
    }
    project
}

fn at_scale() -> bool {
    println!("\n| Cases | Time, s | For each, ms | Peak memory, MB |\n|---|---|---|---|");
    let [few, many] = [1000, 10_000].map(|cases| {
        let project = project(cases);
        let mut command = Command::new(env!("CARGO_BIN_EXE_cofferdam"));
        command
            .args(["eval", "--min-pass-rate=1"])
            .current_dir(project.path())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let (seconds, megabytes) = crate::measure(&mut command);
        println!(
            "| {cases} | {seconds:.0} | {:.0} | {megabytes:.0} |",
            1000.0 * seconds / cases as f64
        );
        (seconds / cases as f64, megabytes)
    });
    let is_met = many.1 < 150.0 && many.0 < 1.2 * few.0;
    println!(
        "Target (under 150 MB, and a case at most 1.2 times as long): {}",
        if is_met { "met" } else { "MISSED" }
    );
    is_met
}
