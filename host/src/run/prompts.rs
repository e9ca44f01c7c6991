//! What an agent was asked, for the run folder. Its own output does not repeat that.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::run_folder::{PROMPT, RunFolder};

#[derive(Clone)]
pub(super) struct Prompts(Arc<Mutex<String>>);

impl Prompts {
    pub(super) fn new(prompt: &str, skill: Option<&str>) -> Self {
        let first = skill.map_or_else(|| prompt.into(), |skill| format!("/{skill} {prompt}"));
        Self(Arc::new(Mutex::new(first)))
    }

    /// For each follow-up as it is sent.
    pub(super) fn add(&self, prompt: &str) {
        self.text().extend(["\n\n", prompt]);
    }

    pub(super) fn text(&self) -> MutexGuard<'_, String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn save(&self, folder: &RunFolder) -> io::Result<()> {
        let mut file = folder.create_for_scrubbed(PROMPT)?;
        file.write_all(folder.scrubber().text(&self.text()).as_bytes()).and_then(|()| file.flush())
    }
}
