//! The command line: arguments in, the library in the middle, text and an exit code out.

mod args;
mod engine;
mod exit;
mod export;
mod output;
mod progress;
mod run;
mod signals;
mod summary;

use clap::Parser;
use cofferdam::{Environment, Runner};

use args::{Cli, Command, Export};
use exit::Mode;

pub(crate) fn main() -> u8 {
    // Known before parsing, since `exec` has its own code for bad usage.
    let mode = if std::env::args_os().nth(1).is_some_and(|word| word == "exec") {
        Mode::Exec
    } else {
        Mode::Run
    };
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { mode.refused() } else { exit::SUCCESS };
        }
    };
    let runtime =
        match tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => {
                output::error(format_args!("cannot start: {error}"));
                return mode.broken();
            }
        };
    let code = runtime.block_on(execute(command));
    // A thread may be blocked on reading stdin, and must not be waited for.
    runtime.shutdown_background();
    code
}

async fn execute(command: Command) -> u8 {
    let runner = Runner::new(Environment::capture()).on_progress(progress::display());
    match command {
        Command::Run(arguments) => run::run(&runner, arguments).await,
        Command::Exec(arguments) => run::exec(&runner, arguments).await,
        Command::Ps(arguments) => engine::ps(&runner, arguments.format).await,
        Command::Gc(arguments) => engine::gc(&runner, arguments.format).await,
        Command::Export(Export::Bridge { file }) => export::bridge(&file),
    }
}
