//! Data goes to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use cofferdam::text::one_line;
use cofferdam::{Message, RunResult};

use super::args::Format;

const NOTE_CHARS: usize = 2000;

pub(super) fn message(message: &Message, format: Format) -> io::Result<()> {
    match format {
        Format::Text => message.line().map_or(Ok(()), |line| writeln!(io::stdout(), "{line}")),
        Format::Json => Ok(()),
        Format::Jsonl => json(|out| serde_json::to_writer(out, message)),
    }
}

pub(super) fn result(result: &RunResult, format: Format) -> io::Result<()> {
    match format {
        Format::Text => Ok(()),
        Format::Json => json(|out| serde_json::to_writer_pretty(out, result)),
        Format::Jsonl => json(|out| serde_json::to_writer(out, result)),
    }
}

fn json(write: impl FnOnce(&mut dyn Write) -> serde_json::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out)?;
    out.write_all(b"\n")?;
    out.flush()
}

/// One line on stderr, whatever it quotes. With stderr gone there is nobody left to tell.
pub(super) fn note(text: impl Display) {
    let _ = io::stderr()
        .write_all(format!("cofferdam: {}\n", one_line(&text.to_string(), NOTE_CHARS)).as_bytes());
}

pub(super) fn error(text: impl Display) {
    note(format_args!("error: {text}"));
}
