//! Decides each change from three versions of its path: as it went in, as the sandbox left it, and
//! as the host has it now.

use std::io::{self, Read};

use super::Fetched;
use super::changes::Change;
use super::filter::{Action, Role, link_stays_inside};
use super::host_dir::HostDir;
use super::keep::keep;
use super::patch::{self, LINK_MODE, MAX_PATCHED_BYTES, Side};
use super::path::RelPath;
use super::spool::Content;
use super::version::Version;
use crate::result::{SkipReason, Skipped, WorkspaceReport};
use crate::run_folder::{PATCH, RunFolder, ScrubbedFile};

pub(super) fn settle(
    fetched: Fetched,
    read_only: bool,
    folder: &RunFolder,
) -> io::Result<WorkspaceReport> {
    let Fetched { root, base, changes, spool, mut report } = fetched;
    let mut settler = Settler { host: HostDir::open(&root)?, folder, read_only, patch: None };
    for change in &changes {
        let step = Step::new(change, base.get(&change.path), spool.content(change))?;
        match settler.settle(&step) {
            Ok(Some(role)) => step.record(role, &mut report),
            Ok(None) => {}
            Err(reason) => {
                let number = report.refused.len() + 1;
                let kept_as = step
                    .content
                    .map(|content| keep(folder, number, &change.path, content))
                    .transpose()?;
                report.refused.push(Skipped { path: change.path.to_string(), reason, kept_as });
            }
        }
    }
    if let Some(mut patch) = settler.patch {
        patch.finish()?;
        report.patch = Some(PATCH.into());
    }
    report.written_back = !read_only;
    for paths in [&mut report.added, &mut report.modified, &mut report.deleted] {
        paths.sort_unstable();
    }
    Ok(report)
}

struct Step<'a> {
    change: &'a Change,
    base: Option<&'a Version>,
    theirs: Option<Version>,
    content: Option<Content<'a>>,
}

impl<'a> Step<'a> {
    fn new(
        change: &'a Change,
        base: Option<&'a Version>,
        content: Option<Content<'a>>,
    ) -> io::Result<Self> {
        let theirs = match (change.action, content) {
            (Action::Delete, _) => None,
            (Action::MakeDirectory, _) => Some(Version::Directory),
            (_, Some(Content::File(bytes))) => {
                Some(Version::of_file(bytes, host_mode(bytes.mode, base))?)
            }
            (_, Some(Content::Link(target))) => Some(Version::Link(target.to_vec())),
            (_, None) => Some(Version::Special),
        };
        Ok(Self { change, base, theirs, content })
    }

    fn record(&self, role: Role, report: &mut WorkspaceReport) {
        let list = match (role, is_leaf(self.base), is_leaf(self.theirs.as_ref())) {
            (Role::Pointer, ..) => return report.history_updated = true,
            (Role::Work, false, true) => &mut report.added,
            (Role::Work, true, true) => &mut report.modified,
            (Role::Work, true, false) => &mut report.deleted,
            _ => return,
        };
        list.push(self.change.path.to_string());
    }
}

fn is_leaf(version: Option<&Version>) -> bool {
    matches!(version, Some(Version::File { .. } | Version::Link(_)))
}

/// No setuid bit, no write access for others that the file did not have, and always readable.
fn host_mode(mode: u32, base: Option<&Version>) -> u32 {
    let had = if let Some(Version::File { mode, .. }) = base { Some(*mode) } else { None };
    let mode = mode & (0o755 | had.unwrap_or(0));
    if mode & 0o400 == 0 && Some(mode) != had { mode | 0o600 } else { mode }
}

struct Settler<'a> {
    host: HostDir,
    folder: &'a RunFolder,
    read_only: bool,
    patch: Option<ScrubbedFile>,
}

impl Settler<'_> {
    /// The path's role if it was changed, `None` if there was nothing to do, or why it is refused.
    fn settle(&mut self, step: &Step<'_>) -> Result<Option<Role>, SkipReason> {
        let (path, theirs) = (&step.change.path, step.theirs.as_ref());
        if theirs == step.base {
            return Ok(None);
        }
        let role = step.change.ruling?;
        match theirs {
            Some(Version::Special) => return Err(SkipReason::Unreadable),
            Some(Version::Link(target)) if !link_stays_inside(path, target) => {
                return Err(SkipReason::LinkOutside);
            }
            _ => {}
        }
        if self.read_only {
            return if role == Role::Work {
                self.add_to_patch(step).map(|()| Some(role))
            } else {
                Ok(None)
            };
        }

        let ours = self.host.version(path).map_err(|_| SkipReason::Unwritable)?;
        if ours.as_ref() == theirs {
            return Ok(None);
        }
        if ours.as_ref() != step.base {
            return Err(SkipReason::Conflict);
        }
        match self.write(step) {
            Ok(()) => Ok(Some(role)),
            // It holds something that the sandbox never had, or that was refused.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                theirs.map_or(Ok(None), |_| Err(SkipReason::Conflict))
            }
            Err(_) => Err(SkipReason::Unwritable),
        }
    }

    fn write(&self, step: &Step<'_>) -> io::Result<()> {
        let path = &step.change.path;
        // A file or link is replaced in one step by another.
        if let Some(base) =
            step.base.filter(|_| !(is_leaf(step.base) && is_leaf(step.theirs.as_ref())))
        {
            self.host.remove(path, base)?;
        }
        match (&step.theirs, step.content) {
            (Some(Version::File { mode, .. }), Some(Content::File(bytes))) => {
                self.host.write_file(path, bytes, *mode)
            }
            (Some(Version::Link(target)), _) => self.host.write_link(path, target),
            (Some(Version::Directory), _) => self.host.make_directory(path),
            _ => Ok(()),
        }
    }

    fn add_to_patch(&mut self, step: &Step<'_>) -> Result<(), SkipReason> {
        let path = &step.change.path;
        let old = match step.base {
            Some(base @ Version::File { mode, .. }) => Some(self.original(path, base, *mode)?),
            Some(Version::Link(target)) => {
                Some(Side { git_mode: LINK_MODE, bytes: target.clone() })
            }
            _ => None,
        };
        let new = match step.content {
            Some(Content::File(bytes)) => Some(side(bytes, bytes.mode)?),
            Some(Content::Link(target)) => {
                Some(Side { git_mode: LINK_MODE, bytes: target.to_vec() })
            }
            None => None,
        };
        if old.is_none() && new.is_none() {
            return Ok(());
        }
        let file = match &mut self.patch {
            Some(file) => file,
            none => none.insert(self.folder.create(PATCH).map_err(|_| SkipReason::Unwritable)?),
        };
        patch::write(
            file,
            &self.folder.scrubber().bytes(path.as_bytes()),
            old.as_ref(),
            new.as_ref(),
        )
        .map_err(|_| SkipReason::Unwritable)
    }

    /// The file as it went in, which only the host still has.
    fn original(&self, path: &RelPath, base: &Version, mode: u32) -> Result<Side, SkipReason> {
        let old = side(self.host.read(path).map_err(|_| SkipReason::Conflict)?, mode)?;
        if Version::of_file(old.bytes.as_slice(), mode).is_ok_and(|now| now == *base) {
            Ok(old)
        } else {
            Err(SkipReason::Conflict)
        }
    }
}

fn side(contents: impl Read, mode: u32) -> Result<Side, SkipReason> {
    let mut bytes = Vec::new();
    contents
        .take(MAX_PATCHED_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|_| SkipReason::Unreadable)?;
    if bytes.len() as u64 > MAX_PATCHED_BYTES {
        return Err(SkipReason::TooLarge);
    }
    Ok(Side { git_mode: patch::git_mode(mode), bytes })
}
