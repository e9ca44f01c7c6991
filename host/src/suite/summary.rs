//! The files at the top of a contender's folder: our result, and those that the format's own tools read.

use std::collections::BTreeMap;
use std::{fs, io};

use serde::Serialize;
use serde_json::json;
use walkdir::WalkDir;

use super::plan::Plan;
use super::result::{JudgeSummary, Scored, SuiteResult, Trial, Wins};
use super::{collect, store};
use crate::{Status, run_folder};

pub(super) const SUMMARY: &str = "summary.yaml";

#[derive(Serialize)]
struct Summary<'a> {
    run_id: &'a str,
    judges: &'a BTreeMap<String, JudgeSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pairwise: Option<Wins>,
    per_case: BTreeMap<String, &'a BTreeMap<String, Scored>>,
}

pub(super) fn save(plan: &Plan, result: &SuiteResult) -> io::Result<()> {
    let (folder, trials) = (&result.run_dir, || result.trials.iter());
    let (run_id, per_case) = (
        &*folder.file_name().unwrap_or_default().to_string_lossy(),
        trials().map(|trial| (trial.key(), &trial.judges)).collect(),
    );
    fs::create_dir_all(folder)?;
    fs::write(
        folder.join(SUMMARY),
        serde_saphyr::to_string(&Summary {
            run_id,
            judges: &result.judges,
            pairwise: result.pairwise,
            per_case,
        })
        .map_err(io::Error::other)?,
    )?;

    let counts = |trial: &Trial| {
        let files = |output| {
            WalkDir::new(store::trial_folder(folder, &trial.key()).join(store::place_of(output)))
                .into_iter()
                .flatten()
                .filter(|it| it.file_type().is_file())
        };
        (
            trial.key(),
            plan.file
                .output_paths()
                .map(|output| (output, files(output).count()))
                .collect::<BTreeMap<_, _>>(),
        )
    };
    run_folder::save(folder, "collection.json", &trials().map(counts).collect::<BTreeMap<_, _>>())?;
    let totals = json!({
        "exit_code": u8::from(trials().any(|trial| trial.status != Status::Success)),
        "duration_s": trials().map(|trial| trial.duration_s).sum::<f64>(), "wall_clock_s": result.duration_s,
        "token_usage": result.token_usage.map(collect::tokens), "cost_usd": result.cost_usd,
        "num_cases": result.trials.chunk_by(|a, b| a.case == b.case).count(),
        "model": result.model, "agent": result.agent, "execution_mode": if plan.file.is_batch() { "batch" } else { "case" },
    });
    run_folder::save(folder, store::RUN_RESULT, &totals)
        .and_then(|()| run_folder::save(folder, run_folder::RESULT, result))
}
