//! What a person is told when a run ends.

use crate::RunResult;
use crate::judge::Judgment;
use crate::result::{ErrorKind, GatewayReport, SkipReason, Skipped, WorkspaceReport};

use super::exit::Mode;

/// Of each kind. The result has them all.
const LISTED: usize = 10;

/// `exec` stays as quiet as the command that it wraps, unless something needs attention.
pub(super) fn lines(result: &RunResult, mode: Mode) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(workspace) = &result.workspace {
        if mode == Mode::Run {
            changes(workspace, &mut lines);
        }
        let left_out = workspace
            .left_out
            .iter()
            .filter(|it| !matches!(it.reason, SkipReason::OwnFolder | SkipReason::EnvFile));
        skipped("not copied in", left_out.collect(), &mut lines);
        skipped("not written back", workspace.refused.iter().collect(), &mut lines);
        if let Some((folder, patch)) = result.run_dir.as_ref().zip(workspace.patch.as_ref()) {
            lines.push(format!(
                "nothing was written back; to apply the changes: git apply {}",
                folder.join(patch).display()
            ));
        }
    }
    gateway(&result.gateway, &mut lines);
    lines.extend(warnings(result));

    // A run that never had a sandbox has one thing to say.
    if result.sandbox.is_some() || result.exit_code.is_some() {
        lines.extend(
            result
                .sandbox
                .iter()
                .flat_map(|it| &it.kept)
                .map(|name| format!("the container is kept; to open it: cofferdam shell {name}")),
        );
        let kept_files = result.workspace.as_ref().is_some_and(|it| !it.refused.is_empty());
        if let Some(folder) = result.run_dir.as_ref().filter(|_| mode == Mode::Run || kept_files) {
            lines.push(format!("run folder: {}", folder.display()));
        }
        if mode == Mode::Run {
            lines.extend(result.trace_id.iter().map(|id| format!("trace: {id}")));
            lines.push(format!("{} after {}", result.status, figures(result)));
        }
    }
    let speaks_for_itself = |kind| mode == Mode::Exec && kind == ErrorKind::Exit;
    lines.extend(
        result
            .error
            .iter()
            .filter(|error| !speaks_for_itself(error.kind))
            .map(|error| format!("error: {error}")),
    );
    lines
}

pub(super) fn of_judgment(judgment: &Judgment) -> Vec<String> {
    let (judge, mut lines) = (&judgment.judge, Vec::new());
    gateway(&judge.gateway, &mut lines);
    lines.extend(warnings(judge));
    lines.extend(judgment.shortened.map(|it| {
        let [original, kept] = [it.original_bytes, it.kept_bytes].map(|bytes| crate::text::size(bytes as u64));
        format!("the evidence was shortened from {original} to {kept}: {} entries cut, {} left out; see --max-evidence", it.cut_entries, it.dropped_entries)
    }));
    lines
        .extend(judge.run_dir.iter().map(|folder| format!("judge's folder: {}", folder.display())));
    lines.push(match judgment.verdict() {
        Ok(_) => format!("judged after {}", figures(judge)),
        Err(error) => format!("error: {error} (after {})", figures(judge)),
    });
    lines
}

fn warnings(result: &RunResult) -> impl Iterator<Item = String> {
    let unseen = result.warnings.iter().filter(|warning| !super::progress::has_warned(warning));
    unseen.map(|warning| format!("warning: {warning}"))
}

fn figures(result: &RunResult) -> String {
    let turns = result
        .spending
        .num_turns
        .map(|turns| format!("{turns} turn{}", if turns == 1 { "" } else { "s" }));
    let about = if result.spending.is_estimate { "about " } else { "" };
    let cost = result.spending.cost_usd.map(|cost| format!("{about}${cost:.4}"));
    let scripted = result
        .scripted
        .then_some("scripted model")
        .or(result.replayed.then_some("replayed"))
        .map(String::from);
    let scripted =
        scripted.or(result.spending.is_self_reported.then(|| "by its own account".into()));
    let parts = [Some(format!("{:.1}s", result.duration_s)), turns, cost, scripted];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn gateway(report: &GatewayReport, lines: &mut Vec<String>) {
    for refused in report.refused_hosts.iter().take(LISTED) {
        lines.push(format!("refused: {}; to allow it: {}", refused.host, refused.allow_with));
    }
    lines.extend(more("refused", report.refused_hosts.len()));
    let Some(replay) = &report.replay else { return };
    for drift in replay.drift.iter().take(LISTED) {
        lines.push(format!(
            "drift: a tool's result in call {} was {:?} and is now {:?}",
            drift.call, drift.recorded, drift.now
        ));
    }
    lines.extend(more("drift", replay.drift.len()));
    if replay.replayed_calls < replay.recorded_calls {
        lines.push(format!(
            "the run made {} of the {} recorded calls",
            replay.replayed_calls, replay.recorded_calls
        ));
    }
}

fn changes(workspace: &WorkspaceReport, lines: &mut Vec<String>) {
    for (verb, paths) in [
        ("added", &workspace.added),
        ("modified", &workspace.modified),
        ("deleted", &workspace.deleted),
    ] {
        lines.extend(paths.iter().take(LISTED).map(|path| format!("{verb}: {path}")));
        lines.extend(more(verb, paths.len()));
    }
    if workspace.history_updated {
        lines.push("git history was updated".into());
    }
}

fn skipped(verb: &str, paths: Vec<&Skipped>, lines: &mut Vec<String>) {
    for Skipped { path, reason, kept_as } in paths.iter().take(LISTED) {
        let kept = kept_as.as_ref().map(|name| format!(" (kept as {name})")).unwrap_or_default();
        lines.push(format!("{verb}: {path}: {reason}{kept}"));
    }
    lines.extend(more(verb, paths.len()));
}

fn more(verb: &str, count: usize) -> Option<String> {
    (count > LISTED).then(|| format!("{verb}: {} more, listed in the result", count - LISTED))
}
