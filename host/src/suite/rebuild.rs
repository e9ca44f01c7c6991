//! A trial's final workspace, made again from its case and its patches, and proved to be the same.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;
use twox_hash::XxHash3_128;
use walkdir::WalkDir;

use super::case::Case;
use super::plan::Plan;
use super::stage;
use super::store::Work;
use crate::run_folder::PATCH;

/// Of all but its history, which is the same wherever the agent has left it alone.
pub(super) fn digest(root: &Path) -> io::Result<String> {
    let mut hash = XxHash3_128::new();
    for entry in WalkDir::new(root)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|it| it.depth() > 1 || it.file_name() != ".git")
    {
        let (entry, mut contents) = (entry?, XxHash3_128::new());
        let (path, kind) = (entry.path(), entry.file_type());
        if kind.is_file() {
            io::copy(&mut fs::File::open(path)?, &mut Hashing(&mut contents))?;
        }
        let runs = kind.is_file() && path.metadata()?.permissions().mode() & 0o100 != 0;
        hash.write(
            format!(
                "{:?}",
                (
                    path.strip_prefix(root),
                    kind.is_dir(),
                    runs,
                    fs::read_link(path).ok(),
                    contents.finish_128()
                )
            )
            .as_bytes(),
        );
    }
    Ok(format!("{:032x}", hash.finish_128()))
}

struct Hashing<'a>(&'a mut XxHash3_128);

impl io::Write for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The error says why it cannot be done.
pub(super) fn workspace(
    plan: &Plan,
    case: &Case,
    folder: &Path,
    work: &Work,
) -> io::Result<TempDir> {
    let expected = work.digest.as_ref().ok_or_else(|| {
        io::Error::other("it was a batch's, or had commits, a secret or too large a change")
    })?;
    let root = stage::workspace(plan, std::slice::from_ref(case), None)?;
    for patch in
        work.runs.iter().map(|run| folder.join(run).join(PATCH)).filter(|patch| patch.exists())
    {
        stage::git(plan, root.path(), &["apply", "--whitespace=nowarn", &patch.to_string_lossy()])?;
    }
    if digest(root.path())? == *expected {
        Ok(root)
    } else {
        Err(io::Error::other(
            "the case or the project has changed, or a hook's files or an empty folder are missing",
        ))
    }
}
