//! The judge that compares a trial with the baseline's. It is asked in both orders, and a win needs both.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::model::{Asked, MAX_PROMPT_FILE_BYTES};
use super::{Hearing, PAIRWISE, material, scale};
use crate::suite::plan::Plan;
use crate::suite::result::{Mark, Scored, SuiteResult};
use crate::suite::store::{self, Work};
use crate::suite::{file, outputs};
use crate::{ConfigError, Status, text};

const DEFAULT_PROMPT: &str = "Two agents were given the same task. Say whose work does it better: more of it, more correctly and more clearly. \
    Their order means nothing. Call it a tie only if you have no reason to prefer either.";

pub(in crate::suite) struct Pairwise {
    prompt: String,
    asked: Asked,
    pub(in crate::suite) source: Option<PathBuf>,
}

impl Pairwise {
    pub(super) fn new(
        written: &file::Judge,
        model: Option<&str>,
        root: &Path,
    ) -> Result<Self, String> {
        let source = written.prompt_file.as_ref().map(|path| root.join(path));
        let filed = source
            .as_ref()
            .map(|path| text::read_file(path, MAX_PROMPT_FILE_BYTES))
            .transpose()
            .map_err(|error| error.to_string())?;
        let prompt = written
            .prompt
            .clone()
            .or(written.llm_rubric.clone())
            .or(filed)
            .unwrap_or(DEFAULT_PROMPT.into());
        Ok(Self { prompt, asked: Asked::of(model)?, source })
    }

    pub(in crate::suite) fn rehearse(&self, plan: &Plan, key: &str) -> Result<(), ConfigError> {
        self.asked.rehearse(plan, &format!("{key}.{PAIRWISE}.1"))
    }

    /// `None` where the baseline was not to have the case. An agent that failed loses to one that did not.
    pub(in crate::suite) async fn score(
        &self,
        hearing: &Hearing<'_>,
        attempt: u32,
        status: Status,
    ) -> Option<Scored> {
        let (plan, SuiteResult { trials: all, missing_trials, .. }) =
            (hearing.leg.plan, hearing.leg.plan.baseline.as_ref()?);
        let of_case = all[all.partition_point(|trial| trial.case < hearing.case.id)..]
            .iter()
            .take_while(|trial| trial.case == hearing.case.id);
        if of_case.clone().next().is_none()
            && !missing_trials.contains(&store::key(&hearing.case.id, 1))
        {
            return None;
        }
        let rival = of_case
            .filter(|trial| trial.status != Status::Infrastructure)
            .min_by_key(|trial| trial.attempt != attempt);
        let said = async {
            let rival = rival.ok_or("the baseline left this case undecided")?;
            if let successes @ ([false, _] | [_, false]) =
                [status, rival.status].map(|it| it == Status::Success)
            {
                let score = (1.0 + f64::from(successes[0]) - f64::from(successes[1])) / 2.0;
                return Ok((
                    score,
                    format!("this run's status is {status}, and the baseline's {}", rival.status),
                ));
            }
            let theirs = Work::load(&rival.folder)
                .and_then(|work| outputs::load(plan, hearing.case, &rival.folder, &work));
            let theirs =
                theirs.map_err(|error| format!("cannot read the baseline's trial: {error}"))?;
            let (first, rationale) = self.ask(hearing, 1, [hearing.outputs, &theirs]).await?;
            let (second, _) = self.ask(hearing, 2, [&theirs, hearing.outputs]).await?;
            Ok(if first == 1.0 - second {
                (first, rationale)
            } else {
                (0.5, format!("The order decided. With this run as A: {rationale}"))
            })
        };
        Some(
            hearing.scored(
                "llm",
                said.await.map(|(score, rationale)| (Mark::Score(score), rationale)),
            ),
        )
    }

    /// The first one's score.
    async fn ask(
        &self,
        hearing: &Hearing<'_>,
        round: u8,
        sides: [&Value; 2],
    ) -> Result<(f64, String), String> {
        let [a, b] = sides.map(|outputs| {
            Some(material::files(outputs))
                .filter(|files| !files.is_empty())
                .unwrap_or_else(|| outputs["conversation"].as_str().unwrap_or_default().into())
        });
        let prompt = format!(
            "{}\n\n## The task's input\n\n{}\n\n## Output A\n\n{}\n\n## Output B\n\n{}",
            self.prompt,
            hearing.outputs["inputs"].as_str().unwrap_or_default(),
            material::marked("A", &a),
            material::marked("B", &b)
        );
        let schema = json!({"type": "object", "properties": {"reasoning": {"type": "string"}, "preferred": {"type": "string", "enum": ["A", "B", "tie"]}}, "required": ["reasoning", "preferred"]});
        let question = self.asked.question(
            ("submit_comparison", schema),
            hearing.leg.plan.scrubber.text(&prompt),
            Vec::new(),
        );
        let answer = hearing.ask(&format!("{PAIRWISE}.{round}"), question).await?;
        let score = [("A", 1.0), ("tie", 0.5), ("B", 0.0)]
            .into_iter()
            .find(|it| answer["preferred"] == it.0);
        score
            .map(|it| it.1)
            .zip(answer["reasoning"].as_str().map(String::from))
            .ok_or_else(|| scale::unfit(&answer))
    }
}
