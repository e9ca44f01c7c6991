//! A judge that is a shell command, in a fresh sandbox on the trial's final workspace.

use std::{fs, io};

use tokio::io::{empty, sink};

use super::{Answer, Hearing, Judge};
use crate::result::ErrorKind;
use crate::run_folder::{JUDGES, STDOUT};
use crate::suite::{outputs, stage};
use crate::{RunOptions, Stdio, Workspace};

/// Where the command finds its case's folder, which the agent never had.
const CASE: &str = ".case";

const RATIONALE_BYTES: u64 = 2000;

pub(super) async fn score(script: &str, judge: &Judge, hearing: &Hearing<'_>) -> Answer {
    let (plan, Hearing { case, folder, .. }) = (hearing.leg.plan, hearing);
    // The cases of a batch share one, and take turns.
    let held = hearing.workspace.as_ref()?.lock().await;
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
        Some(error) => Err(error.to_string()),
    }
}
