//! `ps` and `gc`: what Cofferdam has on the engine.

use std::io::{self, Write};
use std::time::Duration;

use cofferdam::Runner;
use cofferdam::sandbox::SandboxError;
use cofferdam::text::one_line;

use super::args::Format;
use super::exit::{self, Mode};
use super::output;

/// Anyone who can reach the engine can set a label.
const CELL_CHARS: usize = 40;

pub(super) async fn ps(runner: &Runner, format: Format) -> u8 {
    conclude(runner.containers().await.map(|containers| match format {
        Format::Json => output::json(&containers, format),
        Format::Jsonl => {
            containers.iter().try_for_each(|container| output::json(container, format))
        }
        Format::Text => {
            let rows = containers.iter().map(|it| {
                let age = humantime::format_duration(Duration::from_secs(it.age_s)).to_string();
                let pid = it.pid.map(|pid| pid.to_string()).unwrap_or_default();
                [it.name.clone(), it.role.clone(), it.state.clone(), age, pid, it.owner.to_string()]
            });
            let heading = ["NAME", "ROLE", "STATE", "AGE", "PID", "OWNER"].map(String::from);
            [heading].into_iter().chain(rows).try_for_each(|row| {
                let [name, role, state, age, pid, owner] =
                    row.map(|cell| one_line(&cell, CELL_CHARS));
                writeln!(io::stdout(), "{name:24} {role:8} {state:10} {age:16} {pid:8} {owner}")
            })
        }
    }))
}

pub(super) async fn gc(runner: &Runner, format: Format) -> u8 {
    conclude(runner.remove_abandoned().await.map(|removed| match format {
        Format::Json | Format::Jsonl => output::json(&removed, format),
        Format::Text => {
            let kinds = [("container", &removed.containers), ("volume", &removed.volumes)];
            let mut names = kinds
                .into_iter()
                .flat_map(|(kind, names)| names.iter().map(move |name| (kind, name)))
                .peekable();
            if names.peek().is_none() {
                output::note("nothing to remove");
            }
            names.try_for_each(|(kind, name)| writeln!(io::stdout(), "removed {kind} {name}"))
        }
    }))
}

fn conclude(printed: Result<io::Result<()>, SandboxError>) -> u8 {
    match printed {
        Ok(printed) => {
            printed.map_or_else(|error| output::failure(&error, Mode::Run), |()| exit::SUCCESS)
        }
        Err(error) => {
            output::error(error);
            Mode::Run.broken()
        }
    }
}
