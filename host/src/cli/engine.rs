//! `ps` and `gc`: what Cofferdam has on the engine.

use std::io::{self, Write};
use std::time::Duration;

use crate::Runner;
use crate::sandbox::Removal;
use crate::text::one_line;

use super::args::{Format, GcArgs};
use super::exit::{self, Outcome};
use super::output;

/// Anyone who can reach the engine can set a label.
const CELL_CHARS: usize = 40;

pub(super) async fn ps(runner: &Runner, format: Format) -> Outcome {
    let containers = runner.containers().await?;
    if format == Format::Text {
        writeln!(io::stdout(), "{}", row(["NAME", "ROLE", "STATE", "AGE", "PID", "OWNER"]))?;
    }
    output::list(&containers, format, |it| {
        let age = humantime::format_duration(Duration::from_secs(it.age_s)).to_string();
        let pid = it.pid.map(|pid| pid.to_string()).unwrap_or_default();
        let state = if it.is_kept() { "kept" } else { &it.state };
        row([&it.name, &it.role, state, &age, &pid, &it.owner.to_string()])
    })?;
    Ok(exit::SUCCESS)
}

fn row(cells: [&str; 6]) -> String {
    let [name, role, state, age, pid, owner] = cells.map(|cell| one_line(cell, CELL_CHARS));
    format!("{name:24} {role:8} {state:10} {age:16} {pid:8} {owner}")
}

pub(super) async fn gc(runner: &Runner, arguments: GcArgs) -> Outcome {
    let mut removal = Removal::default();
    (removal.named, removal.kept, removal.cache) =
        (arguments.named, arguments.kept, arguments.cache);
    let removed = runner.remove(&removal).await?;
    output::json(&removed, arguments.listing.format)?;
    if arguments.listing.format == Format::Text {
        let kinds = [
            ("container", removed.containers),
            ("volume", removed.volumes),
            ("image", removed.images),
            ("folder", removed.folders),
            ("hosted", removed.hosted),
        ];
        if kinds.iter().all(|(_, names)| names.is_empty()) {
            output::note("nothing to remove");
        }
        for (kind, names) in kinds {
            output::list(&names, Format::Text, |name| {
                format!("removed {kind} {}", one_line(name, 200))
            })?;
        }
    }
    Ok(exit::SUCCESS)
}
