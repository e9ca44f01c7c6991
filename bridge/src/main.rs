//! The `bridge` binary.

#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is the command line")]

use std::process::ExitCode;

const USAGE: &str = "usage: bridge [--version]\nServes the Cofferdam protocol on stdin and stdout.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match arguments.as_slice() {
        [] => return serve(),
        [flag] if flag == "--version" => {
            println!(
                "bridge {} (protocol {})",
                env!("CARGO_PKG_VERSION"),
                cofferdam_protocol::VERSION
            );
        }
        [flag] if flag == "--help" => println!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

#[cfg(target_os = "linux")]
fn serve() -> ExitCode {
    match cofferdam_bridge::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bridge: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn serve() -> ExitCode {
    eprintln!("bridge: runs on Linux only");
    ExitCode::FAILURE
}
