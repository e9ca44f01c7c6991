//! Data goes to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use cofferdam::Message;
use cofferdam::text::one_line;
use serde::Serialize;

use super::args::Format;
use super::exit::{self, Mode};

const NOTE_CHARS: usize = 2000;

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

/// The exit code after stdout could not be written. A closed pipe needs no words.
pub(super) fn failure(cause: &io::Error, mode: Mode) -> u8 {
    if cause.kind() == io::ErrorKind::BrokenPipe {
        return exit::after_signal(nix::libc::SIGPIPE);
    }
    error(format_args!("cannot write to stdout: {cause}"));
    mode.broken()
}

/// One line on stderr, whatever it quotes. With stderr gone there is nobody left to tell.
pub(super) fn note(text: impl Display) {
    let _ = io::stderr()
        .write_all(format!("cofferdam: {}\n", one_line(&text.to_string(), NOTE_CHARS)).as_bytes());
}

pub(super) fn error(text: impl Display) {
    note(format_args!("error: {text}"));
}
