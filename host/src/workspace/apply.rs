//! Takes every change to the host or to a patch, and keeps the account of it.

use std::io::{BufRead, BufReader, Read};

use super::filter::Role;
use super::holds::Holds;
use super::host_dir::HostDir;
use super::keep::keep;
use super::patch::{MAX_PATCHED_BYTES, MAX_SHOWN_BYTES, Patch};
use super::path::RelPath;
use super::spool::Content;
use super::step::Step;
use super::{Fate, Fetched, Settled};
use crate::result::{SkipReason, Skipped, WorkspaceReport};
use crate::run_folder::RunFolder;
use crate::secret::Scrubber;
use crate::withheld::SEARCHED_BYTES;

/// How many refs that were not moved get a warning with their commit.
const NAMED_TIPS: usize = 10;

const MAX_LOG_BYTES: u64 = 64 << 20;

/// Goes on past any one failure, so that the report is always true of the folder.
pub(super) fn settle(
    fetched: Fetched,
    fate: Fate,
    folder: &RunFolder,
    passed: &Scrubber,
) -> Settled {
    let Fetched { host, base, changes, spool, report } = fetched;
    let steps = changes
        .iter()
        .filter_map(|change| Step::new(change, base.get(&change.path), spool.content(change)));
    let steps: Vec<_> = steps.collect();
    let mut ledger = Ledger {
        folder,
        passed: Some(passed).filter(|it| fate != Fate::Patch && !it.is_empty()),
        report,
        fault: None,
        warnings: Vec::new(),
    };
    let mut holds = Holds::from_rulings(&steps);
    if fate == Fate::Patch {
        save_patch(&steps, &holds, &host, &mut ledger);
    } else {
        if fate == Fate::Both {
            // First, while the folder still has the old side.
            let mut patch = Patch::new(folder, host.root(), MAX_SHOWN_BYTES);
            let left_out = work(&steps)
                .filter(|step| step.ruling.is_ok() && patch.add(step, &host).is_err())
                .count();
            ledger.report.patch = patch.finish().ok().flatten().filter(|_| left_out == 0);
        }
        holds.check_histories(&steps, &base, &host);
        write_back(&steps, holds, &host, &mut ledger);
    }
    let Ledger { mut report, fault, warnings, .. } = ledger;
    for paths in [&mut report.added, &mut report.modified, &mut report.deleted] {
        paths.sort_unstable();
    }
    Settled { report, fault, warnings }
}

fn write_back<'a>(
    steps: &[Step<'a>],
    mut holds: Holds<'a>,
    host: &HostDir,
    ledger: &mut Ledger<'_>,
) {
    for step in steps {
        let outcome = step.ruling.and_then(|role| match role {
            Role::Unfinished(_) => Err(SkipReason::SteersGit),
            _ if !holds.holds(step, role) => Ok(step.apply(host)?.then_some(role)),
            _ if step.is_needed(host)? => Err(SkipReason::HeldBack),
            _ => Ok(None),
        });
        match outcome {
            Ok(role) => role.into_iter().for_each(|role| ledger.changed(step, role)),
            Err(reason) => holds.after_refusal(step, reason, ledger.refused(step, reason)),
        }
    }
    ledger.report.written_back = true;
}

fn work<'s, 'a>(steps: &'s [Step<'a>]) -> impl Iterator<Item = &'s Step<'a>> {
    steps.iter().filter(|step| matches!(step.ruling, Ok(Role::Work) | Err(_)))
}

fn save_patch(steps: &[Step<'_>], holds: &Holds<'_>, host: &HostDir, ledger: &mut Ledger<'_>) {
    let mut patch = Patch::new(ledger.folder, host.root(), MAX_PATCHED_BYTES);
    for step in work(steps) {
        let outcome = step.ruling.and_then(|role| {
            if holds.holds(step, role) { Err(SkipReason::HeldBack) } else { patch.add(step, host) }
        });
        match outcome {
            Ok(()) => ledger.changed(step, &Role::Work),
            Err(reason) => drop(ledger.refused(step, reason)),
        }
    }
    match patch.finish() {
        Ok(name) => ledger.report.patch = name,
        Err(error) => ledger.fault = Some(format!("cannot save the patch: {error}")),
    }
}

/// For a ref's log, the ref and the commit that the agent left it at. The ref itself may be packed.
fn last_logged(step: &Step<'_>) -> Option<(RelPath, String)> {
    let mut inside = step.path.names().skip(step.git_dir()?.names().count());
    let Some(Content::File(log)) = step.content.filter(|_| inside.next() == Some(b"logs")) else {
        return None;
    };
    let last = BufReader::new(log.take(MAX_LOG_BYTES)).split(b'\n').last()?.ok()?;
    let commit = last
        .split(|&byte| byte == b' ')
        .nth(1)
        .filter(|id| id.len() <= 64 && id.iter().all(u8::is_ascii_hexdigit))?;
    Some((inside.collect(), String::from_utf8_lossy(commit).into_owned()))
}

struct Ledger<'a> {
    folder: &'a RunFolder,
    /// What to look for in files that are written back.
    passed: Option<&'a Scrubber>,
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
        if let Some((Content::File(file), passed)) = step.content.zip(self.passed) {
            let mut start = Vec::new();
            let _ = file.take(SEARCHED_BYTES).read_to_end(&mut start);
            self.report.with_secrets.extend(passed.is_in(&start).then(|| step.path.to_string()));
        }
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
        if self.warnings.len() < NAMED_TIPS
            && let Some((name, commit)) = last_logged(step)
        {
            self.warnings.push(format!("the agent's {name} was not applied; it is at {commit}"));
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
