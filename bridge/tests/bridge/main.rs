//! The bridge as a real process, driven by the protocol's client.

#![cfg(target_os = "linux")]

mod connection;
mod files;
mod processes;
mod tunnels;

use std::process::Stdio;

use cofferdam_protocol::Spawn;
use cofferdam_protocol::client::{Client, Options, Process};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

fn start() -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bridge"));
    command
        .env("INHERITED", "yes")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.spawn().unwrap()
}

async fn connect(bridge: &mut Child) -> Client {
    Client::connect(bridge.stdout.take().unwrap(), bridge.stdin.take().unwrap(), Options::default())
        .await
        .unwrap()
}

async fn bridge() -> Client {
    connect(&mut start()).await
}

async fn sh(client: &Client, script: &str) -> Process {
    client.spawn(Spawn::new(["sh", "-c", script])).await.unwrap()
}

async fn line(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut line = Vec::new();
    while line.last() != Some(&b'\n') {
        line.push(stream.read_u8().await.unwrap());
    }
    String::from_utf8(line).unwrap().trim().to_owned()
}

fn is_alive(pid: &str) -> bool {
    std::path::Path::new("/proc").join(pid).exists()
}

/// Several windows of bytes, of every value.
fn bulk() -> Vec<u8> {
    (0..5_000_000u32).map(|n| (n ^ (n >> 9)).to_le_bytes()[0]).collect()
}
