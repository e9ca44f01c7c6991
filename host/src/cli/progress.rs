//! Shows slow steps on stderr: one line that is rewritten on a terminal, a few plain ones in a log.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::Progress;

use super::output;

const LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Shown {
    last_logged: Option<Instant>,
    detail_on_terminal: bool,
}

/// The warnings that were shown as they came, which the summary need not repeat.
static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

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
            output::status("");
        }
        match progress {
            Progress::Done => {}
            Progress::Warning(warning) => {
                // Each trial of a suite would give it again.
                if WARNED.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.clone()) {
                    output::note(progress);
                }
            }
            Progress::Detail(text) if io::stderr().is_terminal() => {
                self.detail_on_terminal = true;
                output::status(&format!("> {text}"));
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
