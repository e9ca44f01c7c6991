//! What a run produced, for an agent judge to read: its workspace, with its patch if it has one.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use super::options::refuse;
use crate::result::{SkipReason, WorkspaceReport};
use crate::run::Exhibit;
use crate::{ConfigError, RunResult, Workspace, workspace};

/// A folder that the user names is taken as it is.
pub(super) fn find(
    folder: &Path,
    run: &RunResult,
    named: Option<Workspace>,
) -> Result<(Workspace, Exhibit), ConfigError> {
    let Some(report) = &run.workspace else {
        let unknown = || {
            refuse(
                "an agent as the judge",
                "the run copied no workspace: name its files with --workspace DIR, or pass --workspace none",
            )
        };
        return Ok((named.ok_or_else(unknown)?, Exhibit::default()));
    };
    let root = if let Some(Workspace::Dir(root)) = &named { root } else { Path::new(&report.path) };
    let env_files = report
        .left_out
        .iter()
        .filter(|it| matches!(it.reason, SkipReason::EnvFile | SkipReason::ModelKey));
    let hidden = env_files.filter_map(|it| root.join(&it.path).canonicalize().ok()).collect();
    if let Some(workspace) = named {
        return Ok((workspace, Exhibit { patch: None, hidden }));
    }
    if let Some(path) = changed_since(report, &run.ended_at) {
        let reason = format!(
            "{path} has changed since the run; to judge the files as they are now, pass --workspace {}",
            crate::text::shell_word(&report.path)
        );
        return Err(refuse("the run's workspace", reason));
    }
    let read = |name: &String| {
        let path = folder.join(Path::new(name).file_name().unwrap_or_default());
        std::fs::read(&path).map_err(|error| ConfigError::File { path, reason: error.to_string() })
    };
    let patch = report
        .patch
        .as_ref()
        .map(read)
        .transpose()?
        .map(|patch| (patch, workspace::patch_prefix(root).iter().count()));
    Ok((Workspace::Dir(root.into()), Exhibit { patch, hidden }))
}

/// The first of the files that the run touched which is no longer as it left them.
fn changed_since<'a>(report: &'a WorkspaceReport, ended_at: &str) -> Option<&'a String> {
    let ended =
        humantime::parse_rfc3339(ended_at).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    let ended_ms = i64::try_from(ended.as_millis()).ok()?;
    let lists = [
        (&report.added, report.written_back),
        (&report.modified, true),
        (&report.deleted, !report.written_back),
    ];
    lists.into_iter().find_map(|(paths, must_exist)| {
        // The time of its last change, which unlike that of its contents nobody can set.
        paths.iter().find(|path| match Path::new(&report.path).join(path).symlink_metadata() {
            Ok(file) => {
                !file.is_dir() && file.ctime() * 1000 + file.ctime_nsec() / 1_000_000 > ended_ms
            }
            // A name that the report cannot spell, such as one with a secret, cannot be checked.
            Err(_) => {
                must_exist
                    && !path.contains(crate::secret::MARK)
                    && !path.contains(['\u{fffd}', '\\'])
            }
        })
    })
}
