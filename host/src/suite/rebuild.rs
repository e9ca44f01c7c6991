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
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type());
        let contents = if kind.is_file() {
            crate::workspace::hash(fs::File::open(path)?)
        } else {
            crate::workspace::hash(io::empty())
        }?;
        let runs = kind.is_file() && path.metadata()?.permissions().mode() & 0o100 != 0;
        hash.write(
            format!(
                "{:?}",
                (path.strip_prefix(root), kind.is_dir(), runs, fs::read_link(path).ok(), contents)
            )
            .as_bytes(),
        );
    }
    Ok(format!("{:032x}", hash.finish_128()))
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
