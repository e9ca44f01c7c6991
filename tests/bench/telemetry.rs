//! Times runs of 10,000 messages with nothing to hide or send, and with secrets, a pattern and telemetry.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::median;

const ROUNDS: usize = 5;
const TARGET: f64 = 1.05;

/// With `work` it calls the model and runs a command in each turn. Without, it only prints.
const AGENT: &str = include_str!("agent.py");

const REPLY: &str = r#"{"id":"m","model":"claude-sonnet-4-6","content":[],"usage":{"input_tokens":1,"output_tokens":1}}"#;

/// Says whether the target is met.
pub(crate) fn run() -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|stream| drop(std::thread::spawn(move || serve(&stream))))
    });
    let time = |way: &str, is_on: bool| {
        let (folder, mut command) =
            (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_cofferdam")));
        command
            .args([
                "run",
                way,
                "--config=none",
                "--workspace=none",
                "--agent=cli",
                "--format=json",
                "--out",
            ])
            .arg(folder.path());
        command.args(["--command=python3 -c {program}", &format!("--field=program={AGENT}")]);
        let is_needed = |name: &str| {
            ["PATH", "HOME"].contains(&name)
                || name.starts_with("DOCKER_")
                || name.starts_with("COFFERDAM_")
        };
        command.env_clear().envs(std::env::vars().filter(|it| is_needed(&it.0)));
        // Too short to be looked for.
        command.envs([("ANTHROPIC_BASE_URL", url.as_str()), ("ANTHROPIC_API_KEY", "none")]);
        if is_on {
            command
                .args(["--telemetry", r"--redact-pattern=\b\d{3}-\d\d-\d{4}\b"])
                .env("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
            command.envs((0..10).map(|number| {
                (format!("TOKEN_{number}"), format!("{number}f3a9c1e5b2d4086{}", "k7".repeat(12)))
            }));
        }
        let (began, output) = (Instant::now(), command.stdin(Stdio::null()).output().unwrap());
        let (seconds, said) =
            (began.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
        let result: cofferdam::RunResult = serde_json::from_slice(&output.stdout).unwrap();
        assert!(
            output.status.success() && result.message_count == 10_000 && !said.contains("warning"),
            "{said}"
        );
        seconds
    };
    println!("| Agent | Without, s | With, s | Ratio |\n|---|---|---|---|");
    let [working, _] =
        [("work", "Calls a model and runs a command in each turn"), ("print", "Only prints")].map(
            |(way, title)| {
                let rounds: Vec<_> =
                    (0..ROUNDS).map(|_| [time(way, false), time(way, true)]).collect();
                let [off, on] =
                    [0, 1].map(|side| median(rounds.iter().map(|round| round[side]).collect()));
                println!("| {title} | {off:.2} | {on:.2} | {:.2} |", on / off);
                on / off
            },
        );
    println!(
        "Target (the first under {TARGET}): {}",
        if working < TARGET { "met" } else { "MISSED" }
    );
    working < TARGET
}

/// The model and the collector.
fn serve(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(256 << 10, stream);
    loop {
        crate::read_request(&mut reader)?;
        stream.write_all(
            format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{REPLY}", REPLY.len()).as_bytes(),
        )?;
    }
}
