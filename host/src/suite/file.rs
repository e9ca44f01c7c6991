//! `eval.yaml`, as it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::result::Threshold;
use super::yaml;
use crate::ConfigError;
use crate::agent::{CommandLine, PermissionMode};

/// Keys that are prose, or that concern no single run.
const WITHOUT_EFFECT: [&str; 5] = ["description", "schema", "types", "generation", "matrix"];

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct File {
    pub(super) name: Option<String>,
    skill: Option<String>,
    pub(super) execution: Execution,
    pub(super) runner: Runner,
    pub(super) models: Models,
    pub(super) permissions: Permissions,
    pub(super) dataset: Dataset,
    pub(super) inputs: Inputs,
    pub(super) outputs: Vec<Output>,
    pub(super) traces: BTreeMap<String, bool>,
    pub(super) hooks: Hooks,
    pub(super) judges: Vec<Judge>,
    pub(super) thresholds: BTreeMap<String, Threshold>,
    pub(super) reward: Option<Reward>,
    pub(super) mlflow: Option<Mlflow>,
    pub(super) sandbox: Map<String, Value>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Execution {
    pub(super) mode: Mode,
    pub(super) skill: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) arguments: String,
    pub(super) timeout: Option<f64>,
    pub(super) max_budget_usd: Option<f64>,
    pub(super) parallelism: Option<usize>,
    pub(super) env: Map<String, Value>,
    pub(super) project_hooks: Option<bool>,
    pub(super) steps: Vec<Step>,
}

#[derive(Deserialize, Default, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    #[default]
    Case,
    Batch,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Step {
    pub(super) id: String,
    #[serde(rename = "name")]
    pub(super) _name: Option<String>,
    pub(super) skill: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) arguments: String,
    pub(super) env: Map<String, Value>,
    pub(super) timeout: Option<f64>,
    pub(super) max_budget_usd: Option<f64>,
    pub(super) runner: Option<Runner>,
    pub(super) on_failure: Option<OnFailure>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum WorkspaceMode {
    Repo,
}

#[derive(Deserialize, Default, Clone)]
#[serde(default)]
pub(super) struct Runner {
    pub(super) workspace_mode: Option<WorkspaceMode>,
    #[serde(rename = "type")]
    pub(super) agent: Option<String>,
    pub(super) command: Option<CommandLine>,
    pub(super) plugin_dirs: Vec<PathBuf>,
    pub(super) env: Map<String, Value>,
    pub(super) system_prompt: Option<String>,
    pub(super) effort: Option<String>,
    pub(super) permission_mode: Option<PermissionMode>,
    pub(super) settings: Map<String, Value>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Models {
    pub(super) skill: Option<String>,
    pub(super) subagent: Option<String>,
    pub(super) judge: Option<String>,
    pub(super) hook: Option<String>,
    pub(super) providers: Providers,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Providers {
    pub(super) openrouter: super::openrouter::Settings,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Inputs {
    pub(super) tools: Vec<super::tools::Handler>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Permissions {
    pub(super) allow: Vec<Value>,
    pub(super) deny: Vec<Value>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Dataset {
    pub(super) path: Option<PathBuf>,
    pub(super) workspace: Given,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Given {
    pub(super) files: Vec<GivenFile>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a path in the case's folder, or {dest, source}")]
pub(super) enum GivenFile {
    OfCase(PathBuf),
    OfProject { dest: PathBuf, source: PathBuf },
}

#[derive(Deserialize)]
pub(super) struct Output {
    pub(super) path: Option<PathBuf>,
    pub(super) tool: Option<String>,
    pub(super) batch_pattern: Option<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Judge {
    pub(super) name: String,
    #[serde(rename = "if")]
    pub(super) condition: Option<String>,
    pub(super) arguments: Map<String, Value>,
    pub(super) feedback_type: Option<Feedback>,
    pub(super) score_range: Option<[f64; 2]>,
    pub(super) samples: Option<usize>,
    pub(super) model: Option<String>,
    pub(super) context: Vec<PathBuf>,
    pub(super) builtin: Option<String>,
    pub(super) check: Option<String>,
    pub(super) step: Option<String>,
    pub(super) agent: Option<AgentJudge>,
    pub(super) llm_rubric: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) prompt_file: Option<PathBuf>,
    pub(super) module: Option<String>,
    pub(super) function: Option<String>,
    pub(super) command: Option<String>,
}

#[derive(Deserialize, Default, Clone)]
#[serde(default)]
pub(super) struct AgentJudge {
    pub(super) runner: Runner,
    pub(super) allowed_tools: Option<Vec<Value>>,
    pub(super) inputs: Option<Vec<PathBuf>>,
    pub(super) context: Vec<PathBuf>,
    pub(super) timeout: Option<f64>,
    pub(super) max_budget_usd: Option<f64>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Reward {
    pub(super) judge: Option<String>,
    pub(super) normalize: bool,
    pub(super) formula: Option<String>,
    pub(super) weights: BTreeMap<String, f64>,
    pub(super) raw: Vec<String>,
    pub(super) score_range: Option<[f64; 2]>,
    pub(super) gate: Option<bool>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Mlflow {
    pub(super) experiment: Option<String>,
    pub(super) tracking_uri: Option<String>,
    pub(super) tags: Map<String, Value>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Feedback {
    Bool,
    Int,
    Float,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Hooks {
    pub(super) before_all: Vec<Hook>,
    pub(super) before_each: Vec<Hook>,
    pub(super) before_step: Vec<Hook>,
    pub(super) after_step: Vec<Hook>,
    pub(super) before_scoring: Vec<Hook>,
    pub(super) after_each: Vec<Hook>,
    pub(super) after_all: Vec<Hook>,
    pub(super) before_report: Vec<Hook>,
}

#[derive(Deserialize)]
pub(super) struct Hook {
    pub(super) command: String,
    pub(super) timeout: Option<f64>,
    pub(super) on_failure: Option<OnFailure>,
    pub(super) condition: Option<String>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(super) enum OnFailure {
    Fail,
    Continue,
}

impl File {
    pub(super) fn is_batch(&self) -> bool {
        self.execution.mode == Mode::Batch
    }

    /// As the format has it, the key takes effect only with a prompt for each case.
    pub(super) fn is_in_repo(&self) -> bool {
        self.runner.workspace_mode.is_some() && self.execution.prompt.is_some() && !self.is_batch()
    }

    pub(super) fn output_paths(&self) -> impl Iterator<Item = &Path> {
        self.outputs.iter().filter_map(|output| output.path.as_deref())
    }
}

pub(super) struct Loaded {
    pub(super) file: File,
    /// With the base last.
    pub(super) paths: Vec<PathBuf>,
    pub(super) ignored_keys: Vec<String>,
    /// With its layers merged.
    pub(super) whole: Value,
}

pub(super) fn load(path: &Path) -> Result<Loaded, ConfigError> {
    let refuse = |reason: String| ConfigError::File { path: path.into(), reason };
    let (mut value, paths) = yaml::read_layers(path)?;
    drop_empty(&mut value);
    let mut ignored_keys = Vec::new();
    let mut note =
        |key: serde_ignored::Path<'_>| ignored_keys.push(key.to_string().replace(".?", ""));
    let mut file: File =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&value, &mut note))
            .map_err(|error| refuse(error.to_string()))?;
    ignored_keys
        .retain(|key| !WITHOUT_EFFECT.contains(&key.rsplit('.').next().unwrap_or_default()));
    file.execution.skill = file.execution.skill.take().or(file
        .skill
        .take()
        .filter(|_| file.execution.prompt.is_none() && file.execution.steps.is_empty()));
    Ok(Loaded { file, paths, ignored_keys, whole: value })
}

/// A key with nothing under it is as good as absent, apart from in what is handed on.
pub(super) fn drop_empty(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, item| {
            match (key.as_str(), &mut *item) {
                ("arguments" | "settings" | "env" | "sandbox", _) => {}
                // Here an empty one says something: an empty threshold still names a judge.
                ("thresholds", Value::Object(all)) => all
                    .values_mut()
                    .filter(|it| it.is_null())
                    .for_each(|it| *it = Map::new().into()),
                ("inputs", Value::Array(_)) => return true,
                ("mlflow", Value::Object(_)) => {
                    drop_empty(item);
                    return true;
                }
                _ => drop_empty(item),
            }
            !(item.is_null()
                || item.as_array().is_some_and(Vec::is_empty)
                || item.as_object().is_some_and(Map::is_empty))
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        _ => {}
    }
}
