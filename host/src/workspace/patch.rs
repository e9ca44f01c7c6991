//! One file's change in the form that `git apply` reads. Every file is diffed as lines of bytes,
//! which git applies to binary files too.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag, udiff::UnifiedHunkHeader};

/// Both sides of a file are held in memory.
pub(super) const MAX_PATCHED_BYTES: u64 = 64 << 20;

/// After this the diff is still right, only longer than it need be.
const DIFF_EFFORT: Duration = Duration::from_secs(1);

pub(super) const LINK_MODE: u32 = 0o120_000;

/// One side of a change.
pub(super) struct Side {
    pub(super) git_mode: u32,
    pub(super) bytes: Vec<u8>,
}

pub(super) fn git_mode(mode: u32) -> u32 {
    if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 }
}

/// `path` is scrubbed already: once it is quoted, a secret in it could not be found.
pub(super) fn write(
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
