//! Shows slow steps on stderr: one line that is rewritten on a terminal, a few plain ones in a log.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::Progress;
use crate::text::one_line;

use super::output;

const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Short enough not to wrap, which would leave lines behind.
const DETAIL_CHARS: usize = 70;

const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Default)]
struct Shown {
    last_logged: Option<Instant>,
    detail_on_terminal: bool,
}

/// The warnings that were shown as they came, which the summary need not repeat.
static WARNED: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(super) fn has_warned(warning: &String) -> bool {
    WARNED.lock().unwrap_or_else(PoisonError::into_inner).contains(warning)
}

pub(super) fn display() -> impl Fn(Progress) + Send + Sync {
    let shown = Mutex::new(Shown::default());
    move |progress| shown.lock().unwrap_or_else(PoisonError::into_inner).show(&progress)
}

impl Shown {
    fn show(&mut self, progress: &Progress) {
        if std::mem::take(&mut self.detail_on_terminal) {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
        match progress {
            Progress::Done => {}
            Progress::Warning(warning) => {
                WARNED.lock().unwrap_or_else(PoisonError::into_inner).push(warning.clone());
                output::note(progress);
            }
            Progress::Detail(text) if io::stderr().is_terminal() => {
                self.detail_on_terminal = true;
                let _ = write!(io::stderr(), "  > {}", one_line(text, DETAIL_CHARS));
            }
            Progress::Detail(_)
                if self.last_logged.is_some_and(|last| last.elapsed() < LOG_INTERVAL) => {}
            _ => {
                self.last_logged = Some(Instant::now());
                output::note(progress);
            }
        }
    }
}
