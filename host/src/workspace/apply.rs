//! Takes every change to the host or to a patch, and holds back those that rest on one that failed.

use std::collections::HashSet;
use std::io::Read;

use super::filter::Role;
use super::host_dir::HostDir;
use super::keep::keep;
use super::patch::Patch;
use super::path::RelPath;
use super::spool::Content;
use super::step::Step;
use super::{Fetched, Settled};
use crate::result::{SkipReason, Skipped, WorkspaceReport};
use crate::run_folder::RunFolder;

/// How many branches that were not moved get a warning with their commit.
const NAMED_TIPS: usize = 10;

/// Goes on past any one failure, so that the report is always true of the folder.
pub(super) fn settle(fetched: Fetched, read_only: bool, folder: &RunFolder) -> Settled {
    let Fetched { host, base, changes, spool, report } = fetched;
    let steps = changes
        .iter()
        .filter_map(|change| Step::new(change, base.get(&change.path), spool.content(change)));
    let steps: Vec<_> = steps.collect();
    let mut ledger = Ledger { folder, report, fault: None, warnings: Vec::new() };
    if read_only {
        save_patch(&steps, &host, &mut ledger);
    } else {
        write_back(&steps, &host, &mut ledger);
    }
    let Ledger { mut report, fault, warnings, .. } = ledger;
    for paths in [&mut report.added, &mut report.modified, &mut report.deleted] {
        paths.sort_unstable();
    }
    Settled { report, fault, warnings }
}

fn write_back(steps: &[Step<'_>], host: &HostDir, ledger: &mut Ledger<'_>) {
    // Half of a repository's refs, or its refs without its index, would lose or undo commits.
    let blocks = |step: &&Step<'_>| match step.ruling {
        Ok(Role::History(_)) => step.clashes(host),
        ruling => matches!(ruling, Ok(Role::Unfinished(_))),
    };
    let mut held_histories: HashSet<_> =
        steps.iter().filter(blocks).filter_map(history_of).collect();
    // Once some contents are on the host nowhere, a deletion may be the other half of their move,
    // and a ref may name them.
    let is_lost = |reason| {
        matches!(reason, SkipReason::Unwritable | SkipReason::TooLarge | SkipReason::Unreadable)
    };
    let mut anything_lost = steps.iter().any(|step| step.ruling.is_err_and(is_lost));

    for step in steps {
        let outcome = step.ruling.and_then(|role| {
            let is_held = match role {
                Role::Unfinished(_) => return Err(SkipReason::SteersGit),
                Role::History(git_dir) => anything_lost || held_histories.contains(git_dir),
                _ => anything_lost && step.theirs.is_none(),
            };
            if is_held {
                return if step.is_needed(host)? { Err(SkipReason::HeldBack) } else { Ok(None) };
            }
            Ok(step.apply(host)?.then_some(role))
        });
        match outcome {
            Ok(role) => role.into_iter().for_each(|role| ledger.changed(step, role)),
            Err(reason) => {
                held_histories.extend(history_of(step));
                let is_kept = ledger.refused(step, reason);
                anything_lost |= is_lost(reason) || !is_kept;
            }
        }
    }
    ledger.report.written_back = true;
}

fn history_of<'a>(step: &Step<'a>) -> Option<&'a RelPath> {
    if let Ok(Role::History(git_dir) | Role::Unfinished(git_dir)) = step.ruling {
        Some(git_dir)
    } else {
        None
    }
}

/// The commit that a step would move a branch, or a detached `HEAD`, to.
fn branch_tip(step: &Step<'_>) -> Option<String> {
    let is_branch = step.path.name() == b"HEAD" || step.path.names().any(|name| name == b"heads");
    let Some(Content::File(bytes)) = history_of(step).and(step.content).filter(|_| is_branch)
    else {
        return None;
    };
    let text = std::io::read_to_string(bytes.take(100)).ok()?;
    text.trim().bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| text.trim().to_owned())
}

fn save_patch(steps: &[Step<'_>], host: &HostDir, ledger: &mut Ledger<'_>) {
    let mut patch = Patch::new(ledger.folder, host.root());
    for step in steps.iter().filter(|step| matches!(step.ruling, Ok(Role::Work) | Err(_))) {
        match step.ruling.and_then(|_| patch.add(step, host)) {
            Ok(()) => ledger.changed(step, &Role::Work),
            Err(reason) => drop(ledger.refused(step, reason)),
        }
    }
    match patch.finish() {
        Ok(name) => ledger.report.patch = name,
        Err(error) => ledger.fault = Some(format!("cannot save the patch: {error}")),
    }
}

struct Ledger<'a> {
    folder: &'a RunFolder,
    report: WorkspaceReport,
    fault: Option<String>,
    warnings: Vec<String>,
}

impl Ledger<'_> {
    fn changed(&mut self, step: &Step<'_>, role: &Role) {
        let list = match (role, step.was_leaf(), step.is_leaf()) {
            (Role::History(_), ..) => {
                return self.report.history_updated |= step.path.name() != b"index";
            }
            (Role::Work, false, true) => &mut self.report.added,
            (Role::Work, true, true) => &mut self.report.modified,
            (Role::Work, true, false) => &mut self.report.deleted,
            _ => return,
        };
        list.push(step.path.to_string());
    }

    /// Says whether its contents, if it has any, are safe in the run folder.
    fn refused(&mut self, step: &Step<'_>, reason: SkipReason) -> bool {
        let (path, number) = (step.path, self.report.refused.len() + 1);
        let kept = step.content.map(|content| keep(self.folder, number, path, content)).transpose();
        let fault = match &kept {
            Err(error) => Some(format!(
                "cannot keep the agent's version of {path} in the run folder: {error}"
            )),
            Ok(_) => (reason == SkipReason::Unwritable).then(|| {
                format!("cannot write {path} back: check the folder's permissions and free space")
            }),
        };
        self.fault = self.fault.take().or(fault);
        if let Some(commit) = branch_tip(step).filter(|_| self.warnings.len() < NAMED_TIPS) {
            self.warnings.push(format!(
                "the agent's commits were not applied to {path}; they end at {commit}"
            ));
        }
        let is_kept = kept.is_ok();
        self.report.refused.push(Skipped {
            path: path.to_string(),
            reason,
            kept_as: kept.ok().flatten(),
        });
        is_kept
    }
}
