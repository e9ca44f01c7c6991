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
use crate::{RunOptions, RunResult, Stdio, Workspace, text};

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
    options
        .env
        .extend(workplace.env.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
    options.redactors.push(workplace.scrubber.clone().into());
    let run = execute(hearing, &judge.file_name(), script, options.clone()).await?;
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
        Some(error)
            if error.kind == ErrorKind::Setup
                && passes_without_the_agent(hearing, judge, options).await =>
        {
            Ok((false.into(), format!("after the agent's work, {error}")))
        }
        Some(error) => Err(error.to_string()),
    }
}

async fn execute(
    hearing: &Hearing<'_>,
    name: &str,
    script: &str,
    options: RunOptions,
) -> Result<RunResult, String> {
    let argv = ["sh", "-c", &format!("exec 2>&1\n{script}")].map(String::from).into();
    hearing
        .run(name, |out| {
            hearing.leg.plan.runner.exec(
                argv,
                Stdio::new(empty(), sink(), sink()),
                RunOptions { out: Some(out), ..options },
            )
        })
        .await
}

/// Whether the setup, with nothing outside to fail, passes twice on a workspace that no agent has touched.
async fn passes_without_the_agent(
    hearing: &Hearing<'_>,
    judge: &Judge,
    options: RunOptions,
) -> bool {
    let (plan, name) = (hearing.leg.plan, format!("{}.control", judge.file_name()));
    let RunOptions { gateway, sandbox, setup, .. } = options.clone().over(plan.runner.defaults());
    let is_sealed = !gateway.names_hosts()
        && sandbox.network.is_none()
        && sandbox.backend != Some(Backend::Local);
    let Some(Ok(untouched)) =
        is_sealed.then(|| stage::workspace(plan, std::slice::from_ref(hearing.case), None))
    else {
        return false;
    };
    let options = RunOptions {
        workspace: Some(Workspace::Dir(untouched.path().into())),
        setup: setup.map(|once| [once.clone(), once].concat()),
        ..options
    };
    execute(hearing, &name, "true", options).await.is_ok_and(|run| run.error.is_none())
}
