//! The command line: arguments in, the library in the middle, text and an exit code out.

mod args;
mod audit;
mod engine;
mod exit;
mod export;
mod output;
mod progress;
mod run;
mod settings;
mod shell;
mod signals;
mod summary;

use clap::Parser;
use cofferdam::Environment;

use args::{Cli, Command, Export};
use exit::{Mode, Outcome};

pub(crate) fn main() -> u8 {
    // Known before parsing, since `exec` and `shell` have their own code for bad usage.
    let mode = if std::env::args_os().nth(1).is_some_and(|word| word == "exec" || word == "shell") {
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
    let code = runtime.block_on(execute(command)).unwrap_or_else(|failure| failure.report(mode));
    // A thread may be blocked on reading stdin, and must not be waited for.
    runtime.shutdown_background();
    code
}

async fn execute(command: Command) -> Outcome {
    let environment = &Environment::capture();
    let runner = &settings::runner(environment);
    match command {
        Command::Run(arguments) => run::run(environment, arguments).await,
        Command::Exec(arguments) => run::exec(environment, arguments).await,
        Command::Shell(arguments) => shell::shell(runner, environment, arguments).await,
        Command::Ps(listing) => engine::ps(runner, listing.format).await,
        Command::Gc(arguments) => engine::gc(runner, arguments).await,
        Command::Image(command) => signals::interruptible(audit::image(environment, command)).await,
        Command::Prepare(arguments) => {
            signals::interruptible(audit::prepare(environment, arguments)).await
        }
        Command::Doctor(arguments) => {
            signals::interruptible(audit::doctor(environment, arguments)).await
        }
        Command::Schema { format } => export::schema(format),
        Command::Export(Export::Bridge { file, arch }) => export::bridge(&file, arch),
    }
}
