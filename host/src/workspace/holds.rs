//! Which changes must wait because another, that they rest on, is not coming back.

use std::collections::{HashMap, HashSet};

use super::filter::Role;
use super::host_dir::HostDir;
use super::path::RelPath;
use super::step::Step;
use super::version::Version;
use crate::result::SkipReason;

#[derive(Default)]
pub(super) struct Holds<'a> {
    /// Git directories whose refs and index stay as they are. Half of them would lose or undo commits.
    histories: HashSet<&'a RelPath>,
    /// Those in which the agent has stashed. The user's own edits may be in that stash alone.
    stashes: HashSet<&'a RelPath>,
    /// Folders whose replacement was refused, and which may have been moved to where it points.
    folders: HashSet<&'a [u8]>,
    /// Some contents are on the host nowhere. A deletion may be the other half of their move, and
    /// a ref may name them.
    anything_lost: bool,
}

impl<'a> Holds<'a> {
    /// What follows from the filter's rulings alone.
    pub(super) fn from_rulings(steps: &[Step<'a>]) -> Self {
        let mut holds = Self::default();
        for step in steps {
            step.ruling
                .err()
                .into_iter()
                .for_each(|reason| holds.after_refusal(step, reason, true));
        }
        holds
    }

    /// Adds each repository whose history cannot come back whole.
    pub(super) fn check_histories(
        &mut self,
        steps: &[Step<'a>],
        base: &HashMap<RelPath, Version>,
        host: &HostDir,
    ) {
        let mut changed = HashSet::new();
        for (step, git_dir) in steps.iter().filter_map(|step| Some((step, step.git_dir()?))) {
            // In a new repository there is nothing to keep, and it needs its HEAD.
            let is_unfinished =
                matches!(step.ruling, Ok(Role::Unfinished(_))) && base.contains_key(git_dir);
            if is_unfinished || step.clashes(host) {
                self.histories.insert(git_dir);
            }
            if step.is_leaf() && step.path.name().to_ascii_lowercase().ends_with(b"stash") {
                self.stashes.insert(git_dir);
            }
            changed.insert(git_dir);
        }
        self.histories.extend(changed.into_iter().filter(|git_dir| has_moved(git_dir, base, host)));
    }

    pub(super) fn after_refusal(&mut self, step: &Step<'a>, reason: SkipReason, is_kept: bool) {
        self.anything_lost |= !is_kept
            || matches!(
                reason,
                SkipReason::Unwritable | SkipReason::TooLarge | SkipReason::Unreadable
            );
        if let Ok(Role::History(git_dir)) = step.ruling {
            self.histories.insert(git_dir);
        }
        if step.base == Some(&Version::Directory) && step.theirs.is_some() {
            self.folders.insert(step.path.as_bytes());
        }
    }

    pub(super) fn holds(&self, step: &Step<'_>, role: &Role) -> bool {
        let is_held = |git_dir: &RelPath| self.anything_lost || self.histories.contains(git_dir);
        match role {
            Role::History(git_dir) | Role::Unfinished(git_dir) => is_held(git_dir),
            Role::Object => false,
            Role::Work => {
                let below = |folder: &RelPath| step.path.below(folder).is_some();
                let may_be_moved =
                    self.anything_lost || step.path.ancestors().any(|at| self.folders.contains(at));
                let may_be_stashed = self
                    .stashes
                    .iter()
                    .any(|git_dir| is_held(git_dir) && below(&work_tree(git_dir)));
                (step.theirs.is_none() && may_be_moved) || (step.base.is_some() && may_be_stashed)
            }
        }
    }
}

/// The folder above the outermost `.git`, which for a submodule is wider than its own.
fn work_tree(git_dir: &RelPath) -> RelPath {
    git_dir.names().take_while(|&name| name != b".git").collect()
}

/// Whether the host has switched, moved or packed a branch or tag, or pruned an object. The agent's
/// history was built on the old ones, even where it touches other files. A fetch does not count.
fn has_moved(git_dir: &RelPath, base: &HashMap<RelPath, Version>, host: &HostDir) -> bool {
    let differs =
        |path: &RelPath| !host.version(path).is_ok_and(|now| now.as_ref() == base.get(path));
    let has_changed = |(path, version): (&RelPath, &Version)| {
        let inside =
            path.below(git_dir).filter(|_| *version != Version::Directory).unwrap_or_default();
        let inside = inside.as_bytes();
        let is_under =
            |folders: &[&str]| folders.iter().any(|folder| inside.starts_with(folder.as_bytes()));
        (is_under(&["refs/heads/", "refs/tags/"]) && differs(path))
            || (is_under(&["objects/"]) && !is_under(&["objects/info/"]) && !host.exists(path))
    };
    [b"HEAD".as_slice(), b"packed-refs"].iter().any(|name| differs(&git_dir.join(name)))
        || base.iter().any(has_changed)
}
