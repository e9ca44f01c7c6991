//! A suite's judges: what each is, and how they score one trial.

mod builtin;
mod command;
mod material;
mod model;
mod python;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::case::Case;
use super::file::{self, Feedback, File};
use super::plan::Plan;
use super::result::{Mark, Scored};
use crate::{ConfigError, Environment, RunResult, text};
use builtin::Builtin;
use model::Model;
pub(super) use python::Python;

/// Of a rationale or an error, as a result keeps it.
const REASON_BYTES: usize = 4000;

pub(super) struct Judge {
    pub(super) name: String,
    /// The files that it is made from.
    pub(super) sources: Vec<PathBuf>,
    /// Those of them that are no part of what is tested.
    pub(super) secrets: Vec<PathBuf>,
    condition: Option<String>,
    arguments: Map<String, Value>,
    feedback: Option<Feedback>,
    range: Option<[f64; 2]>,
    kind: Kind,
}

enum Kind {
    Builtin(Builtin),
    Check(String),
    Module { module: String, function: String },
    Model(Model),
    Command(String),
}

/// One trial, as its judges meet it.
pub(super) struct Hearing<'a> {
    pub(super) plan: &'a Plan,
    pub(super) case: &'a Case,
    pub(super) key: &'a str,
    pub(super) workspace: &'a Path,
    pub(super) folder: &'a Path,
    pub(super) outputs: &'a Value,
    pub(super) cancel: &'a CancellationToken,
}

/// A value with its rationale, or why there is none.
type Answer = Result<(Value, String), String>;

impl Judge {
    pub(super) fn all(
        file: &File,
        root: &Path,
        environment: &Environment,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Self>, String> {
        let mut judges = Vec::<Self>::new();
        for written in &file.judges {
            if written.name.trim().is_empty() || judges.iter().any(|it| it.name == written.name) {
                return Err(format!(
                    "each judge needs a name of its own, and one has {:?}",
                    written.name
                ));
            } else if written.name == "pairwise" {
                warnings.push("the judge pairwise is left out: it compares two runs".into());
                continue;
            }
            let model = written
                .model
                .as_deref()
                .or(file.models.judge.as_deref())
                .or(environment.get("EVAL_JUDGE_MODEL"));
            judges.push(
                Self::new(written, model, root)
                    .map_err(|reason| format!("the judge {}: {reason}", written.name))?,
            );
        }
        Ok(judges)
    }

    fn new(written: &file::Judge, model: Option<&str>, root: &Path) -> Result<Self, String> {
        let file::Judge {
            builtin,
            check,
            agent,
            llm_rubric,
            prompt,
            prompt_file,
            module,
            function,
            command,
            ..
        } = written;
        if written
            .score_range
            .is_some_and(|[low, high]| low >= high || written.feedback_type == Some(Feedback::Bool))
        {
            return Err("score_range must rise, and does not go with feedback_type: bool".into());
        }
        let mut sources: Vec<_> =
            prompt_file.iter().chain(&written.context).map(|path| root.join(path)).collect();
        let is_tested = |path: &Path| {
            path.ends_with("CLAUDE.md")
                || path.starts_with(root.join(".context"))
                || path.ancestors().any(|it| it.join("SKILL.md").exists())
        };
        let context =
            written.context.iter().map(|path| root.join(path)).filter(|path| !is_tested(path));
        let mut secrets: Vec<_> =
            context.chain(prompt_file.iter().map(|path| root.join(path))).collect();
        let kind = if let Some(name) = builtin {
            match Builtin::named(name) {
                Some(builtin) => Kind::Builtin(builtin),
                None => Kind::Model(Model::built_in(name, written, model)?),
            }
        } else if let Some(body) = check {
            Kind::Check(body.clone())
        } else if !agent.is_empty() {
            return Err("Cofferdam cannot run a suite's agent judge".into());
        } else if llm_rubric.is_some() || prompt.is_some() || prompt_file.is_some() {
            Kind::Model(Model::written(written, model, root)?)
        } else if let Some((module, function)) = module.clone().zip(function.clone()) {
            sources.extend(python::files_of(&module, root)?);
            let own = root.join(module.replace('.', "/"));
            secrets.extend([own.with_extension("py"), own]);
            Kind::Module { module, function }
        } else {
            Kind::Command(command.clone().ok_or("it needs builtin, check, llm_rubric, prompt, prompt_file, command, or module and function")?)
        };
        let file::Judge { name, condition, arguments, feedback_type, score_range, .. } = written;
        Ok(Self {
            name: name.clone(),
            sources,
            secrets,
            condition: condition.clone(),
            arguments: arguments.clone(),
            feedback: *feedback_type,
            range: *score_range,
            kind,
        })
    }

    /// Code can return anything, unless the file says what.
    pub(super) fn may_be_boolean(&self) -> bool {
        match &self.kind {
            Kind::Model(model) => model.is_boolean(),
            Kind::Builtin(_) | Kind::Command(_) => true,
            Kind::Check(_) | Kind::Module { .. } => {
                self.feedback.is_none_or(|it| it == Feedback::Bool) && self.range.is_none()
            }
        }
    }

    /// What decides its word beside its files.
    pub(super) fn model(&self) -> Option<&str> {
        if let Kind::Model(model) = &self.kind { Some(&model.model) } else { None }
    }

    /// Finds a missing key before anything is spent.
    pub(super) fn rehearse(&self, plan: &Plan, key: &str) -> Result<(), ConfigError> {
        match &self.kind {
            // A replay needs no key, and has no recording where the judge was left out.
            Kind::Model(model) if plan.invocation.options.gateway.replay.is_none() => {
                model.rehearse(self, plan, key)
            }
            _ => Ok(()),
        }
    }

    /// Its part in a request to Python, if it has one.
    fn in_python(&self) -> Option<Value> {
        let (check, module) = match &self.kind {
            Kind::Check(body) => (Some(body), None),
            Kind::Module { module, function } => (None, Some([module, function])),
            _ => self.condition.as_ref().map(|_| (None, None))?,
        };
        Some(
            json!({"name": self.name, "if": self.condition, "check": check, "module": module, "arguments": self.arguments}),
        )
    }

    fn kind_name(&self) -> &'static str {
        match self.kind {
            Kind::Builtin(_) => "builtin",
            Kind::Check(_) => "check",
            Kind::Module { .. } => "code",
            Kind::Model(_) => "llm",
            Kind::Command(_) => "command",
        }
    }

    /// A name for its files, since its own can be any text.
    fn file_name(&self) -> String {
        percent_encoding::utf8_percent_encode(&self.name, percent_encoding::NON_ALPHANUMERIC)
            .to_string()
            .replace("%5F", "_")
            .replace("%2D", "-")
    }

    /// Nothing is clamped.
    fn mark(&self, value: &Value) -> Result<Option<Mark>, String> {
        match (value, value.as_f64(), self.range) {
            (Value::Null, ..) => Ok(None),
            (&Value::Bool(passed), ..) => Ok(Some(Mark::Passed(passed))),
            (_, Some(_), _) if self.feedback == Some(Feedback::Bool) => {
                Err(format!("it gave {value}, and its feedback_type is bool"))
            }
            (_, Some(score), Some([low, high])) if !(low..=high).contains(&score) => {
                Err(format!("it gave {value}, which is not from {low} to {high}"))
            }
            (_, Some(score), _) => Ok(Some(Mark::Score(score))),
            _ => Err(format!(
                "it gave {}, which is neither a boolean nor a number",
                text::one_line(&value.to_string(), 100)
            )),
        }
    }
}

impl Hearing<'_> {
    /// A judge whose `if` is false, or that returns nothing, is absent. With the judges' own runs.
    pub(super) async fn score(
        &self,
        python: Option<&Python>,
    ) -> (BTreeMap<String, Scored>, Vec<RunResult>) {
        let by_python = match python {
            Some(python) => python.ask(&self.plan.judges, self.outputs).await,
            None => Ok(Value::Null),
        };
        let (mut scores, mut runs) = (BTreeMap::new(), Vec::new());
        for judge in &self.plan.judges {
            let said = by_python.as_ref().map_or(&Value::Null, |all| &all[&judge.name]);
            let fault = said["error"]
                .as_str()
                .or(judge.in_python().and(by_python.as_ref().err()).map(String::as_str));
            let answer = match (&judge.kind, fault) {
                (_, Some(fault)) => Err(fault.into()),
                _ if said["skipped"] == true => continue,
                (Kind::Check(_) | Kind::Module { .. }, _) => Ok((
                    said["value"].clone(),
                    said["rationale"].as_str().unwrap_or_default().into(),
                )),
                (Kind::Builtin(builtin), _) => builtin.score(&judge.arguments, self.outputs),
                (Kind::Model(model), _) => model.score(judge, self, &mut runs).await,
                (Kind::Command(script), _) => command::score(script, judge, self, &mut runs).await,
            };
            let shown = |reason: &str| {
                text::abridge(&self.plan.scrubber.text(reason), REASON_BYTES).into_owned()
            };
            let (value, rationale, error) =
                match answer.and_then(|(value, rationale)| Ok((judge.mark(&value)?, rationale))) {
                    Ok((None, _)) => continue,
                    Ok((mark, rationale)) => (mark, shown(&rationale), None),
                    Err(reason) => (None, String::new(), Some(shown(&reason))),
                };
            scores.insert(
                judge.name.clone(),
                Scored { value, rationale, judge_type: judge.kind_name().into(), error },
            );
        }
        (scores, runs)
    }

    async fn finish(&self, run: crate::Run) -> RunResult {
        super::trial::finish(run, self.cancel).await
    }
}
