//! Times one client against one server, straight and through the gateway.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::median;

const ROUNDS: usize = 5;
const DOWNLOAD_MB: usize = 1000;
const TARGET_ADDED_MS: f64 = 2.0;
const TARGET_MB_PER_S: f64 = 100.0;

const REPLY: &str = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":1}}}\n\n\
    event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n";

/// Prints the median time to the first byte of a reply, and the rate of a download.
const CLIENT: &str = include_str!("client.py");

/// Says whether the targets are met.
pub(crate) fn run() -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || serve(&stream));
        }
    });
    let measure = |flags: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_cofferdam"))
            .args(["exec", "--config=none", "--workspace=none"])
            .args(flags)
            .args(["python3", "-c", CLIENT, &address])
            .envs([
                ("ANTHROPIC_BASE_URL", &*format!("http://{address}")),
                ("ANTHROPIC_API_KEY", "sk-ant-bench-0123456789"),
            ])
            .env_remove("ANTHROPIC_AUTH_TOKEN")
            .env_remove("CLAUDE_CODE_USE_VERTEX")
            .stdin(Stdio::null())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice::<[f64; 2]>(&output.stdout).unwrap()
    };
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| [measure(&["--network=host"]), measure(&["--allow-host", &address])])
        .collect();
    let [straight, through] = [0, 1].map(|way| {
        [0, 1].map(|figure| median(rounds.iter().map(|round| round[way][figure]).collect()))
    });

    println!("| Way | First byte after a 100 KB request, ms | Download, MB/s |\n|---|---|---|");
    for (way, [ms, rate]) in [("Straight", straight), ("Through the gateway", through)] {
        println!("| {way} | {ms:.2} | {rate:.0} |");
    }
    let met = through[0] - straight[0] <= TARGET_ADDED_MS && through[1] >= TARGET_MB_PER_S;
    println!(
        "Targets ({TARGET_ADDED_MS} ms added, {TARGET_MB_PER_S} MB/s): {}",
        if met { "met" } else { "MISSED" }
    );
    met
}

fn serve(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(256 << 10, stream);
    loop {
        if crate::read_request(&mut reader)? {
            let head = format!(
                "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {}",
                REPLY.len()
            );
            stream.write_all(format!("{head}\r\n\r\n{REPLY}").as_bytes())?;
        } else {
            // Random, as what TLS carries is: text would travel more cheaply.
            let mut megabyte = vec![0; 1_000_000];
            getrandom::fill(&mut megabyte).unwrap();
            write!(
                stream,
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n",
                DOWNLOAD_MB * megabyte.len()
            )?;
            (0..DOWNLOAD_MB).try_for_each(|_| stream.write_all(&megabyte))?;
        }
    }
}
