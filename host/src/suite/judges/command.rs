//! A judge that is a shell command, in a fresh sandbox on the trial's final workspace.

use std::collections::BTreeMap;
use std::{fs, io};

use sha2::{Digest, Sha256};
use tokio::io::{empty, sink};

use super::{Answer, Hearing, Judge};
use crate::result::ErrorKind;
use crate::run_folder::{self, JUDGES, STDOUT};
use crate::sandbox::Backend;
use crate::suite::score::Workplace;
use crate::suite::store::{self, COMMANDS};
use crate::suite::{fingerprint, outputs, stage};
use crate::{Redactor, RunOptions, Stdio, Workspace, text};

/// Where the command finds its case's folder, which the agent never had.
const CASE: &str = ".case";

const RATIONALE_BYTES: u64 = 2000;

/// Where the workspace is gone, its earlier word stands if neither it nor its case has changed.
pub(super) async fn score(script: &str, judge: &Judge, hearing: &Hearing<'_>) -> Answer {
    let mut basis =
        Sha256::new_with_prefix(format!("{:?}", (script, hearing.leg.plan.whole.get("sandbox"))));
    fingerprint::add(&mut basis, &hearing.case.folder, &|_| false);
    let (basis, mut said) = (
        text::hex(&basis.finalize()),
        store::read::<BTreeMap<_, _>>(&hearing.folder.join(COMMANDS)).unwrap_or_default(),
    );
    match &hearing.workspace {
        Err(reason) => said.remove(&basis).ok_or_else(|| reason.clone()),
        Ok(workplace) => {
            let answer = run(script, judge, hearing, workplace).await?;
            said.insert(basis, answer.clone());
            run_folder::save(hearing.folder, COMMANDS, &said)
                .map(|()| answer)
                .map_err(|error| format!("cannot save {COMMANDS}: {error}"))
        }
    }
}

async fn run(script: &str, judge: &Judge, hearing: &Hearing<'_>, workplace: &Workplace) -> Answer {
    let (plan, Hearing { case, folder, .. }) = (hearing.leg.plan, hearing);
    let held = workplace.folder.lock().await;
    let workspace = held.path();
    let (given, out) = (workspace.join(CASE), folder.join(JUDGES).join(judge.file_name()));
    // Whatever the agent has put there goes.
    let cleared = fs::remove_dir_all(&given)
        .or_else(|_| fs::remove_file(&given))
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) });
    cleared
        .and_then(|()| stage::copy(&case.folder, &given, &|_| false))
        .map_err(|error| format!("cannot copy the case: {error}"))?;

    let mut options = RunOptions {
        agent: Default::default(),
        workspace: Some(Workspace::Dir(workspace.into())),
        read_only: Some(true),
        ..plan.invocation.options.clone()
    };
    (options.gateway.record, options.gateway.replay, options.telemetry.telemetry) =
        (None, None, Some(false));
    let (scrubber, merged) =
        (workplace.scrubber.clone(), options.clone().over(plan.runner.defaults()));
    options.redactors.push(Redactor::new(move |text| scrubber.text(text)));
    let is_sealed = !merged.gateway.names_hosts()
        && merged.sandbox.network.is_none()
        && merged.sandbox.backend != Some(Backend::Local);
    let argv = ["sh", "-c", &format!("exec 2>&1\n{script}")].map(String::from).into();
    let run = hearing
        .run(&judge.file_name(), |out| {
            plan.runner.exec(
                argv,
                Stdio::new(empty(), sink(), sink()),
                RunOptions { out: Some(out), ..options },
            )
        })
        .await?;
    let said = String::from_utf8_lossy(
        &outputs::tail(&out.join(STDOUT), RATIONALE_BYTES).unwrap_or_default(),
    )
    .trim()
    .to_owned();
    match &run.error {
        None => Ok((true.into(), said)),
        // The agent's code can hang or use up its memory, and has then failed.
        Some(error)
            if matches!(
                error.kind,
                ErrorKind::Exit
                    | ErrorKind::Timeout
                    | ErrorKind::IdleTimeout
                    | ErrorKind::OutOfMemory
                    | ErrorKind::Limit
            ) =>
        {
            Ok((false.into(), format!("{error}: {said}")))
        }
        // It passed before the agent, and with nothing to reach only the agent's work has changed since.
        Some(error) if error.kind == ErrorKind::Setup && is_sealed => {
            Ok((false.into(), format!("after the agent's work, {error}")))
        }
        Some(error) => Err(error.to_string()),
    }
}
