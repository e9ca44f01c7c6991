//! Each subagent's messages in a file of their own, numbered in the order in which they began.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::{self, Write};

use crate::run_folder::{RunFolder, SUBAGENTS};

/// The messages of further ones are only in the file of all messages.
const MAX_SUBAGENTS: usize = 1000;

#[derive(Default)]
pub(super) struct Transcripts(HashMap<u128, String>);

impl Transcripts {
    /// No file is held open, since there can be many.
    pub(super) fn add(&mut self, folder: &RunFolder, parent: &str, line: &[u8]) -> io::Result<()> {
        let (key, count) = (twox_hash::XxHash3_128::oneshot(parent.as_bytes()), self.0.len());
        match self.0.get(&key).zip(folder.path()) {
            Some((name, folder)) => {
                OpenOptions::new().append(true).open(folder.join(name))?.write_all(line)
            }
            None if count == MAX_SUBAGENTS => Ok(()),
            None => {
                let mut file = folder.create_for_scrubbed(
                    self.0.entry(key).or_insert(format!("{SUBAGENTS}/{}.jsonl", count + 1)),
                )?;
                file.write_all(line).and_then(|()| file.flush())
            }
        }
    }
}
