//! One trial before its judges.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Answer, Judge, Kind, command};
use crate::run_folder::JUDGES;
use crate::suite::case::Case;
use crate::suite::leg::Leg;
use crate::suite::result::{Mark, Scored};
use crate::suite::score::Workplace;
use crate::{ConfigError, Run, RunResult, text};

/// Of a rationale or an error, as a result keeps it.
const REASON_BYTES: usize = 4000;

pub(in crate::suite) struct Hearing<'a> {
    pub(in crate::suite) leg: &'a Leg<'a>,
    pub(in crate::suite) case: &'a Case,
    pub(in crate::suite) key: &'a str,
    /// The final one, or why it cannot be had.
    pub(in crate::suite) workspace: Result<Workplace, String>,
    pub(in crate::suite) folder: &'a Path,
    pub(in crate::suite) outputs: &'a Value,
}

impl Hearing<'_> {
    /// What these judges say. One whose `if` is false, or that returns nothing, is absent. With
    /// those that the case itself rules out.
    pub(in crate::suite) async fn score(
        &self,
        judges: &[&Judge],
    ) -> (BTreeMap<String, Scored>, Vec<String>) {
        let by_python = match self.leg.python {
            Some(python) => python.ask(judges.iter().copied(), self.outputs).await,
            None => Ok(Value::Null),
        };
        let is_exempt = |judge: &&&Judge| {
            by_python.as_ref().is_ok_and(|all| all[&judge.name]["exempt"] == true)
        };
        let (mut scores, exempt) = (
            BTreeMap::new(),
            judges.iter().filter(is_exempt).map(|judge| judge.name.clone()).collect(),
        );
        for judge in judges {
            let said = by_python.as_ref().map_or(&Value::Null, |all| &all[&judge.name]);
            let fault = said["error"]
                .as_str()
                .or(judge.in_python().and(by_python.as_ref().err()).map(String::as_str));
            let answer: Answer = match (&judge.kind, fault, self.outputs_for(judge)) {
                // Its step was never reached, so the trial has failed.
                (.., None) => continue,
                (_, Some(fault), _) => Err(fault.into()),
                _ if said["skipped"] == true => continue,
                (Kind::Check(_) | Kind::Module { .. }, ..) => Ok((
                    said["value"].clone(),
                    said["rationale"].as_str().unwrap_or_default().into(),
                )),
                (Kind::Builtin(builtin), _, Some(outputs)) => {
                    builtin.score(&judge.arguments, &outputs)
                }
                (Kind::Model(model), _, Some(outputs)) => model.score(judge, self, &outputs).await,
                (Kind::Command(script), ..) => command::score(script, judge, self).await,
            };
            let marked = answer.and_then(|(value, rationale)| {
                Ok(judge.mark(&value)?.map(|mark| (mark, rationale)))
            });
            scores.extend(
                marked
                    .transpose()
                    .map(|said| (judge.name.clone(), self.scored(judge.kind_name(), said))),
            );
        }
        (scores, exempt)
    }

    pub(super) fn scored(&self, kind: &str, said: Result<(Mark, String), String>) -> Scored {
        let shown = |reason: &str| {
            text::abridge(&self.leg.plan.scrubber.text(reason), REASON_BYTES).into_owned()
        };
        let (value, rationale, error) = match said {
            Ok((mark, rationale)) => (Some(mark), shown(&rationale), None),
            Err(reason) => (None, String::new(), Some(shown(&reason))),
        };
        Scored { value, rationale, judge_type: kind.into(), error }
    }

    /// For the judge of one step, with that step's events and figures.
    fn outputs_for(&self, judge: &Judge) -> Option<Cow<'_, Value>> {
        let Some(id) = &judge.step else { return Some(Cow::Borrowed(self.outputs)) };
        let mut outputs = self.outputs.as_object()?.clone();
        outputs.extend(self.outputs["steps"][id].as_object()?.clone());
        Some(Cow::Owned(outputs.into()))
    }

    /// Starts a judge's own run in the folder of this name, and sees it to its end.
    pub(super) async fn run(
        &self,
        name: &str,
        start: impl FnOnce(PathBuf) -> Result<Run, ConfigError>,
    ) -> Result<RunResult, String> {
        let out = self.folder.join(JUDGES).join(name);
        self.leg.store.clear(&out).map_err(|error| error.to_string())?;
        Ok(crate::suite::finish(start(out).map_err(|error| error.to_string())?, self.leg.cancel)
            .await)
    }
}
