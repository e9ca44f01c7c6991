//! Times whole processes beside Docker's own commands, turn by turn, so that both meet the same load.

#![allow(clippy::print_stdout, reason = "the tables are its output")]

mod copy;
mod overhead;

use std::process::ExitCode;

fn main() -> ExitCode {
    let is_light = overhead::run();
    println!();
    if copy::run() && is_light { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}
