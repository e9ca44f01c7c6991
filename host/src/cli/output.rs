//! Data goes to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};

use crate::Message;
use crate::text::one_line;
use serde::Serialize;

use super::args::Format;

const NOTE_CHARS: usize = 2000;
const CLEAR_LINE: &str = "\r\x1b[K";

static STATUS: Mutex<String> = Mutex::new(String::new());

pub(super) fn message(message: &Message, format: Format) -> io::Result<()> {
    match format {
        Format::Text => message.line().map_or(Ok(()), |line| writeln!(io::stdout(), "{line}")),
        Format::Json => Ok(()),
        Format::Jsonl => json(message, format),
    }
}

/// Indented for `json`, on one line for `jsonl`, and not at all for `text`.
pub(super) fn json(value: &impl Serialize, format: Format) -> io::Result<()> {
    let write = match format {
        // Without taking the lock, which a command's unread output may hold for ever.
        Format::Text => return Ok(()),
        Format::Json => serde_json::to_writer_pretty,
        Format::Jsonl => serde_json::to_writer,
    };
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out, value)?;
    out.write_all(b"\n")?;
    out.flush()
}

/// A line for each item, an array, or a line of JSON for each.
pub(super) fn list<T: Serialize>(
    items: &[T],
    format: Format,
    line: impl Fn(&T) -> String,
) -> io::Result<()> {
    match format {
        Format::Text => items.iter().try_for_each(|item| writeln!(io::stdout(), "{}", line(item))),
        Format::Json => json(&items, format),
        Format::Jsonl => items.iter().try_for_each(|item| json(item, format)),
    }
}

/// One line on stderr, whatever it quotes. With stderr gone there is nobody left to tell.
pub(super) fn note(text: impl Display) {
    let status = STATUS.lock().unwrap_or_else(PoisonError::into_inner);
    let clear = if status.is_empty() { "" } else { CLEAR_LINE };
    let _ = io::stderr().write_all(
        format!("{clear}cofferdam: {}\n{status}", one_line(&text.to_string(), NOTE_CHARS))
            .as_bytes(),
    );
}

/// On a terminal, replaces the line that stays below the notes. An empty text removes it.
pub(super) fn status(text: &str) {
    if !io::stderr().is_terminal() {
        return;
    }
    let mut status = STATUS.lock().unwrap_or_else(PoisonError::into_inner);
    if !(status.is_empty() && text.is_empty()) {
        // With wrapping off, since a second line would be left behind.
        *status = if text.is_empty() {
            String::new()
        } else {
            format!("\x1b[?7l{}\x1b[?7h", one_line(text, 300))
        };
        let _ = io::stderr().write_all(format!("{CLEAR_LINE}{status}").as_bytes());
    }
}

pub(super) fn error(text: impl Display) {
    note(format_args!("error: {text}"));
}

pub(super) fn undelivered(flushed: Result<(), crate::telemetry::Undelivered>) {
    flushed.unwrap_or_else(|loss| note(format_args!("warning: {loss}")));
}
