//! A finished run as text for a judge: redacted, escaped, delimited, and shortened if it must be.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::run_folder::MESSAGES;
use crate::secret::Scrubber;
use crate::{ConfigError, RunResult, text};

/// No entry is cut shorter than this. Whole ones are left out instead.
const MIN_ENTRY_BYTES: usize = 1000;

/// Room for the lines that begin the evidence, or for those that tell of a gap and end it.
const FRAME_BYTES: usize = 60;

/// How the evidence was made to fit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shortening {
    /// The size of all the evidence.
    pub original_bytes: usize,
    /// The size of what the judge got.
    pub kept_bytes: usize,
    /// The entries that lost their middle.
    pub cut_entries: usize,
    /// The entries that were left out, from the middle of the transcript.
    pub dropped_entries: usize,
}

/// What a judge needs of a message. Nothing in it is nested, so no depth of an agent's can make it unreadable.
#[derive(Deserialize)]
struct Told {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    thinking: Option<String>,
    #[serde(default)]
    tool_calls: Vec<Call>,
    tool_use_id: Option<String>,
    content: Option<String>,
    is_error: Option<bool>,
    subtype: Option<String>,
    parent_tool_use_id: Option<String>,
}

#[derive(Deserialize)]
struct Call {
    id: String,
    name: String,
    input: Box<RawValue>,
}

struct Entry {
    tag: &'static str,
    attributes: String,
    /// Escaped.
    text: String,
}

impl Entry {
    fn new(tag: &'static str, attributes: String, mut text: String, scrubber: &Scrubber) -> Self {
        scrubber.in_place(&mut text);
        Self { tag, attributes, text: escape(&text) }
    }

    /// Of its tags, and of its text.
    fn size(&self) -> (usize, usize) {
        (2 * self.tag.len() + self.attributes.len() + "<></>\n".len(), self.text.len())
    }

    fn write(&self, limit: usize, out: &mut String, shortening: &mut Shortening) {
        shortening.cut_entries += usize::from(self.text.len() > limit);
        out.extend([
            "<",
            self.tag,
            &self.attributes,
            ">",
            &text::abridge(&self.text, limit),
            "</",
            self.tag,
            ">\n",
        ]);
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The transcript is read twice, so that only what is kept is ever in memory.
pub(super) fn gather(
    folder: &Path,
    run: &RunResult,
    task: String,
    limit: usize,
    scrubber: &Scrubber,
) -> Result<(String, Option<Shortening>), ConfigError> {
    let (path, mut sizes) = (folder.join(MESSAGES), Vec::new());
    let unreadable =
        |error: io::Error| ConfigError::File { path: path.clone(), reason: error.to_string() };
    each_entry(&path, scrubber, |entry| sizes.push(entry.size())).map_err(unreadable)?;
    let opening = [("task", task), ("outcome", outcome(run))]
        .map(|(tag, text)| Entry::new(tag, String::new(), text, scrubber));
    let original_bytes =
        total(&opening.each_ref().map(Entry::size), usize::MAX) + total(&sizes, usize::MAX);

    let (mut out, mut shortening) =
        ("Judge this run.\n\n".to_owned(), Shortening { original_bytes, ..Shortening::default() });
    let share = if original_bytes + 2 * FRAME_BYTES <= limit { limit } else { limit / 4 };
    opening.iter().for_each(|entry| entry.write(share, &mut out, &mut shortening));
    out += "<transcript>\n";
    let (longest, gap) = fit(&sizes, limit.saturating_sub(out.len() + FRAME_BYTES));
    let mut index = 0;
    let write = |entry: Entry| {
        if !gap.contains(&index) {
            entry.write(longest, &mut out, &mut shortening);
        } else if index == gap.start {
            out += &format!("<left_out entries=\"{}\"/>\n", gap.len());
        }
        index += 1;
    };
    each_entry(&path, scrubber, write).map_err(unreadable)?;
    (shortening.dropped_entries, shortening.kept_bytes) = (gap.len(), out.len());
    out += "</transcript>";
    Ok((out, (shortening.cut_entries + shortening.dropped_entries > 0).then_some(shortening)))
}

fn total(sizes: &[(usize, usize)], longest: usize) -> usize {
    sizes.iter().map(|&(tags, text)| tags + text.min(longest)).sum()
}

/// The longest that an entry's text may be, and the entries to leave out.
fn fit(sizes: &[(usize, usize)], room: usize) -> (usize, std::ops::Range<usize>) {
    if total(sizes, MIN_ENTRY_BYTES) > room {
        let within_half = |used: &mut usize, size: &(usize, usize)| {
            *used += total(&[*size], MIN_ENTRY_BYTES);
            (*used <= room / 2).then_some(())
        };
        let (first, last) = (
            sizes.iter().scan(0, within_half).count(),
            sizes.iter().rev().scan(0, within_half).count(),
        );
        return (MIN_ENTRY_BYTES, first..sizes.len() - last);
    }
    let (mut fits, mut too_long) = (MIN_ENTRY_BYTES, room.max(MIN_ENTRY_BYTES) + 1);
    while too_long - fits > 1 {
        let middle = fits.midpoint(too_long);
        *(if total(sizes, middle) <= room { &mut fits } else { &mut too_long }) = middle;
    }
    (fits, 0..0)
}

/// With no time and no cost, so that a recording of its judge replays.
fn outcome(run: &RunResult) -> String {
    let changes = run.workspace.iter().flat_map(|it| {
        [("added", &it.added), ("modified", &it.modified), ("deleted", &it.deleted)]
    });
    let changes = changes
        .filter(|it| !it.1.is_empty())
        .map(|(verb, paths)| format!("files {verb}: {}", Value::from(paths.clone())));
    let refused = run.workspace.iter().flat_map(|it| &it.refused);
    let refused = refused.map(|it| {
        format!(
            "its change to {:?} was not kept, and is not among the files: {}",
            it.path, it.reason
        )
    });
    let secret = run
        .workspace
        .iter()
        .flat_map(|it| &it.with_secrets)
        .map(|path| format!("{path:?} holds a secret, and is withheld from you"));
    let changes = changes.chain(refused).chain(secret);
    let lines = [format!("status: {}", run.status)]
        .into_iter()
        .chain(run.error.iter().map(|error| format!("error: {error}")));
    lines
        .chain(changes)
        .chain(run.report.output.iter().map(|it| format!("last words: {it}")))
        .collect::<Vec<_>>()
        .join("\n")
}

fn each_entry(path: &Path, scrubber: &Scrubber, mut take: impl FnMut(Entry)) -> io::Result<()> {
    let mut calls = HashMap::new();
    for (index, line) in BufReader::new(File::open(path)?).lines().enumerate() {
        let at_line = |error: &dyn std::fmt::Display| {
            io::Error::other(format!("line {} is not a message: {error}", index + 1))
        };
        let line = line.map_err(|error| at_line(&error))?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let Told {
            kind,
            text,
            thinking,
            tool_calls,
            tool_use_id,
            content,
            is_error,
            subtype,
            parent_tool_use_id,
        } = serde_json::from_str(line).map_err(|error| at_line(&error))?;
        // Numbers in place of ids, which differ from run to run.
        let mut number = |id: String| {
            let next = calls.len() + 1;
            *calls.entry(id).or_insert(next)
        };
        let by = parent_tool_use_id
            .map(|id| format!(" subagent_of_call=\"{}\"", number(id)))
            .unwrap_or_default();
        let mut add = |tag, attributes: String, text: String| {
            take(Entry::new(tag, attributes + &by, text, scrubber))
        };
        match (kind.as_str(), subtype) {
            ("generation", _) => {
                for (tag, text) in [("thinking", thinking), ("reply", text)] {
                    text.into_iter()
                        .filter(|it| !it.is_empty())
                        .for_each(|text| add(tag, String::new(), text));
                }
                for Call { id, name, input } in tool_calls {
                    add(
                        "tool_call",
                        format!(" call=\"{}\"", number(id)),
                        format!("{name} {input}"),
                    );
                }
            }
            ("tool_result", _) => {
                let tag = if is_error == Some(true) { "tool_error" } else { "tool_result" };
                add(
                    tag,
                    format!(" call=\"{}\"", number(tool_use_id.unwrap_or_default())),
                    content.unwrap_or_default(),
                );
            }
            ("system", Some(subtype)) if subtype != "api_retry" => text
                .into_iter()
                .for_each(|text| add("event", String::new(), format!("{subtype}: {text}"))),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_entries_are_cut_before_any_is_left_out() {
        let sizes = [(10, 100), (10, 9000), (10, 5000), (10, 100)];
        assert_eq!(fit(&sizes, 14_240).1, 0..0);
        assert!(fit(&sizes, 14_240).0 >= 9000);
        assert_eq!(fit(&sizes, 14_239), (8999, 0..0));
        assert_eq!(fit(&sizes, 4240), (2000, 0..0));
        assert_eq!(fit(&sizes, 2239), (1000, 1..3));
    }
}
