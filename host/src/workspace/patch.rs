//! A run's changes, in the form that `git apply` reads. Every file is diffed as lines of
//! bytes, which git applies to binary files too.

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, udiff::UnifiedHunkHeader};

use super::host_dir::HostDir;
use super::spool::Content;
use super::step::Step;
use super::version::Version;
use crate::result::SkipReason;
use crate::run_folder::{PATCH, RunFolder, ScrubbedFile};

/// Both sides of a file are held in memory.
pub(super) const MAX_PATCHED_BYTES: u64 = 64 << 20;

/// For a patch beside a write-back, which loses no work by leaving a file out.
pub(super) const MAX_SHOWN_BYTES: u64 = 4 << 20;

/// After this the diff is still right, only longer than it need be.
const DIFF_EFFORT: Duration = Duration::from_secs(1);

const LINK_MODE: u32 = 0o120_000;

/// The patch file, which is made for the first change.
pub(super) struct Patch<'a> {
    folder: &'a RunFolder,
    /// The workspace's place in its repository. Git reads a patch's paths from the top, and passes
    /// over those outside the current folder without a word.
    prefix: &'a Path,
    /// Of one file.
    limit: u64,
    file: Option<io::Result<ScrubbedFile>>,
}

impl<'a> Patch<'a> {
    pub(super) fn new(folder: &'a RunFolder, workspace: &'a Path, limit: u64) -> Self {
        Self { folder, prefix: prefix(workspace), limit, file: None }
    }

    /// A failure to write shows in [`finish`](Self::finish).
    pub(super) fn add(&mut self, step: &Step<'_>, host: &HostDir) -> Result<(), SkipReason> {
        let old = match step.base {
            Some(base @ &Version::File { mode, .. }) => {
                // Only the host still has the file as it went in.
                let old = Side::file(
                    host.read(step.path).map_err(|_| SkipReason::Conflict)?,
                    mode,
                    self.limit,
                )?;
                let is_original = Version::of_file(step.path, old.bytes.as_slice(), mode)
                    .is_ok_and(|now| now == *base);
                Some(is_original.then_some(old).ok_or(SkipReason::Conflict)?)
            }
            Some(Version::Link(target)) => Some(Side::link(target)),
            _ => None,
        };
        let new = match step.content {
            Some(Content::File(bytes)) => Some(Side::file(bytes, bytes.mode, self.limit)?),
            Some(Content::Link(target)) => Some(Side::link(target)),
            None => None,
        };
        let (path, mut diff) = (self.prefix.join(step.path.as_path()), Vec::new());
        write(&mut diff, path.as_os_str().as_bytes(), old.as_ref(), new.as_ref())
            .map_err(|_| SkipReason::Unwritable)?;
        // Scrubbed, it would still apply, and put the mark into the user's code.
        if [&diff, step.path.as_bytes()].iter().any(|bytes| self.folder.scrubber().is_in(bytes)) {
            return Err(SkipReason::Secret);
        }
        if !diff.is_empty() {
            let file = self.file.take().unwrap_or_else(|| self.folder.create_unredacted(PATCH));
            self.file = Some(file.and_then(|mut file| file.write_all(&diff).map(|()| file)));
        }
        Ok(())
    }

    /// Its name in the run folder, if there was any change.
    pub(super) fn finish(self) -> io::Result<Option<String>> {
        self.file.map(|file| file?.finish().map(|()| PATCH.to_owned())).transpose()
    }
}

/// What stands before each path of this workspace's patch.
pub(crate) fn prefix(workspace: &Path) -> &Path {
    let top =
        workspace.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(workspace);
    workspace.strip_prefix(top).unwrap_or(Path::new(""))
}

/// One side of a change.
struct Side {
    git_mode: u32,
    bytes: Vec<u8>,
}

impl Side {
    fn file(contents: impl Read, mode: u32, limit: u64) -> Result<Self, SkipReason> {
        let mut bytes = Vec::new();
        contents.take(limit + 1).read_to_end(&mut bytes).map_err(|_| SkipReason::Unreadable)?;
        if bytes.len() as u64 > limit {
            return Err(SkipReason::TooLarge);
        }
        Ok(Self { git_mode: if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 }, bytes })
    }

    fn link(target: &[u8]) -> Self {
        Self { git_mode: LINK_MODE, bytes: target.to_vec() }
    }
}

fn write(
    out: &mut impl Write,
    path: &[u8],
    old: Option<&Side>,
    new: Option<&Side>,
) -> io::Result<()> {
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    let header = format!("diff --git {a} {b}");
    match (old, new) {
        // Git has no change of type, only a removal and an addition.
        (Some(old), Some(new)) if (old.git_mode == LINK_MODE) != (new.git_mode == LINK_MODE) => {
            write(out, path, Some(old), None)?;
            return write(out, path, None, Some(new));
        }
        (Some(old), Some(new)) if old.git_mode != new.git_mode => {
            writeln!(out, "{header}\nold mode {:o}\nnew mode {:o}", old.git_mode, new.git_mode)?;
        }
        (Some(old), Some(new)) if old.bytes != new.bytes => writeln!(out, "{header}")?,
        (Some(old), None) => writeln!(out, "{header}\ndeleted file mode {:o}", old.git_mode)?,
        (None, Some(new)) => writeln!(out, "{header}\nnew file mode {:o}", new.git_mode)?,
        _ => return Ok(()),
    }

    let (old_lines, new_lines) = (lines(old), lines(new));
    if old_lines == new_lines {
        return Ok(());
    }
    writeln!(
        out,
        "--- {}\n+++ {}",
        old.map_or("/dev/null", |_| &a),
        new.map_or("/dev/null", |_| &b)
    )?;
    let operations = similar::capture_diff_slices_deadline(
        Algorithm::Myers,
        &old_lines,
        &new_lines,
        Some(Instant::now() + DIFF_EFFORT),
    );
    for hunk in similar::group_diff_ops(operations, 3) {
        writeln!(out, "{}", UnifiedHunkHeader::new(&hunk))?;
        for change in
            hunk.iter().flat_map(|operation| operation.iter_changes(&old_lines, &new_lines))
        {
            let sign = match change.tag() {
                ChangeTag::Equal => b" ",
                ChangeTag::Delete => b"-",
                ChangeTag::Insert => b"+",
            };
            out.write_all(sign)?;
            out.write_all(change.value())?;
            if !change.value().ends_with(b"\n") {
                out.write_all(b"\n\\ No newline at end of file\n")?;
            }
        }
    }
    Ok(())
}

fn lines(side: Option<&Side>) -> Vec<&[u8]> {
    side.iter().flat_map(|side| side.bytes.split_inclusive(|&byte| byte == b'\n')).collect()
}

/// A path as git writes it: in quotes, with octal escapes, unless it is plain.
fn quoted(prefix: &str, path: &[u8]) -> String {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
    let escape = |&byte: &u8| {
        if is_plain(byte) || byte == b' ' {
            char::from(byte).into()
        } else {
            format!("\\{byte:03o}")
        }
    };
    let text: String = path.iter().map(escape).collect();
    if path.iter().copied().all(is_plain) {
        format!("{prefix}{text}")
    } else {
        format!("\"{prefix}{text}\"")
    }
}
