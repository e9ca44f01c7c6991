//! Keeps what was refused in the run folder, where nothing will mistake it for the real thing.

use std::io::{self, Write};

use super::path::RelPath;
use super::spool::Content;
use crate::run_folder::RunFolder;

/// Leaves room for the number within any file system's limit on a name.
const NAME_CHARS: usize = 100;

/// Saves the contents, or a link's target, as a plain file, and returns its name.
///
/// The names are flat and numbered: kept at their own paths, these files would make up the very
/// repository or configuration that was refused.
pub(super) fn keep(
    folder: &RunFolder,
    number: usize,
    path: &RelPath,
    content: Content<'_>,
) -> io::Result<String> {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let name: String = folder
        .scrubber()
        .text(&String::from_utf8_lossy(path.name()))
        .chars()
        .take(NAME_CHARS)
        .map(plain)
        .collect();
    let name = format!("refused/{number}-{name}.kept");
    let mut file = folder.create_unredacted(&name)?;
    match content {
        Content::File(mut bytes) => drop(io::copy(&mut bytes, &mut file)?),
        Content::Link(target) => file.write_all(target)?,
    }
    file.finish()?;
    Ok(name)
}
