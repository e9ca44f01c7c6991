//! One change, decided from three versions of its path: as it went in, as the sandbox left it, and
//! as the host has it now.

use std::io;

use super::changes::Change;
use super::filter::{Action, Role, link_stays_inside};
use super::host_dir::HostDir;
use super::path::RelPath;
use super::spool::Content;
use super::version::Version;
use crate::result::SkipReason;

pub(super) struct Step<'a> {
    pub(super) path: &'a RelPath,
    pub(super) base: Option<&'a Version>,
    pub(super) theirs: Option<Version>,
    pub(super) content: Option<Content<'a>>,
    pub(super) ruling: Result<&'a Role, SkipReason>,
}

impl<'a> Step<'a> {
    /// `None` if the path was only touched.
    pub(super) fn new(
        change: &'a Change,
        base: Option<&'a Version>,
        content: Option<Content<'a>>,
    ) -> Option<Self> {
        let path = &change.path;
        let theirs = match (change.action, content) {
            (Action::Delete, _) => None,
            (Action::MakeDirectory, _) => Some(Version::Directory),
            (_, Some(Content::File(bytes))) => {
                Some(bytes.digest.version(host_mode(bytes.mode, base)))
            }
            (_, Some(Content::Link(target))) => Some(Version::Link(target.to_vec())),
            (_, None) => Some(Version::Special),
        };
        let ruling =
            change.ruling.as_ref().map_err(|&reason| reason).and_then(|role| match &theirs {
                Some(Version::Special) => Err(SkipReason::Unreadable),
                Some(Version::Link(target)) if !link_stays_inside(path, target) => {
                    Err(SkipReason::LinkOutside)
                }
                _ => Ok(role),
            });
        (theirs.as_ref() != base).then_some(Self { path, base, theirs, content, ruling })
    }

    /// The git directory whose history it belongs to.
    pub(super) fn git_dir(&self) -> Option<&'a RelPath> {
        if let Ok(Role::History(git_dir) | Role::Unfinished(git_dir)) = self.ruling {
            Some(git_dir)
        } else {
            None
        }
    }

    pub(super) fn was_leaf(&self) -> bool {
        is_leaf(self.base)
    }

    pub(super) fn is_leaf(&self) -> bool {
        is_leaf(self.theirs.as_ref())
    }

    /// Whether the host still needs the change, or why it may not have it.
    pub(super) fn is_needed(&self, host: &HostDir) -> Result<bool, SkipReason> {
        match host.version(self.path).map_err(|_| SkipReason::Unwritable)? {
            ours if ours == self.theirs => Ok(false),
            ours if ours.as_ref() == self.base => Ok(true),
            _ => Err(SkipReason::Conflict),
        }
    }

    /// Whether it is sure to be refused, before any change has been made. What lies below a file
    /// that is to become a folder cannot be told yet.
    pub(super) fn clashes(&self, host: &HostDir) -> bool {
        self.is_needed(host).is_err()
            && !matches!(host.version(self.path), Ok(Some(Version::Special)))
    }

    /// Makes the change, and says whether there was one to make.
    pub(super) fn apply(&self, host: &HostDir) -> Result<bool, SkipReason> {
        if !self.is_needed(host)? {
            return Ok(false);
        }
        match self.write(host) {
            Ok(()) => Ok(true),
            // It holds something that the sandbox never had, or that was refused.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                self.theirs.as_ref().map_or(Ok(false), |_| Err(SkipReason::Conflict))
            }
            Err(_) => Err(SkipReason::Unwritable),
        }
    }

    fn write(&self, host: &HostDir) -> io::Result<()> {
        // A file or link is replaced in one step by another.
        if let Some(base) = self.base.filter(|_| !(self.was_leaf() && self.is_leaf())) {
            host.remove(self.path, base)?;
        }
        match (&self.theirs, self.content) {
            (Some(Version::File { mode, .. }), Some(Content::File(bytes))) => {
                host.write_file(self.path, bytes, *mode)
            }
            (Some(Version::Link(target)), _) => host.write_link(self.path, target),
            (Some(Version::Directory), _) => host.make_directory(self.path),
            _ => Ok(()),
        }
    }
}

fn is_leaf(version: Option<&Version>) -> bool {
    matches!(version, Some(Version::File { .. } | Version::Link(_)))
}

/// No setuid bit, no write access for others that the file did not have, and always readable.
fn host_mode(mode: u32, base: Option<&Version>) -> u32 {
    let had = if let Some(Version::File { mode, .. }) = base { Some(*mode) } else { None };
    // A file that a tool wrote anew has the sandbox's umask, which is no change of the agent's.
    let umasked = if mode & 0o066 == 0o044 { had.unwrap_or(0) & 0o020 } else { 0 };
    let mode = mode & (0o755 | had.unwrap_or(0)) | umasked;
    if mode & 0o400 == 0 && Some(mode) != had { mode | 0o600 } else { mode }
}
