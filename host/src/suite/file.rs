//! `eval.yaml`, as it is written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::yaml;
use crate::ConfigError;
use crate::agent::{CommandLine, PermissionMode};

/// Keys that are prose, or that concern no single run.
const WITHOUT_EFFECT: [&str; 9] = [
    "description",
    "schema",
    "types",
    "generation",
    "matrix",
    "batch_pattern",
    "hook",
    "mode",
    "inputs",
];

/// What changes a run's meaning and is not supported: a pointer to it, and what it is called.
const UNSUPPORTED: [(&str, &str); 5] = [
    ("/execution/steps", "execution.steps"),
    ("/runner/workspace_mode", "runner.workspace_mode"),
    ("/inputs/tools", "inputs.tools"),
    ("/hooks/before_scoring", "hooks.before_scoring"),
    ("/models/providers", "models.providers"),
];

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
    pub(super) outputs: Vec<Output>,
    pub(super) traces: BTreeMap<String, bool>,
    pub(super) hooks: Hooks,
    pub(super) judges: Vec<Judge>,
    pub(super) thresholds: BTreeMap<String, Threshold>,
    pub(super) sandbox: Map<String, Value>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Execution {
    pub(super) skill: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) arguments: String,
    pub(super) timeout: Option<f64>,
    pub(super) max_budget_usd: Option<f64>,
    pub(super) parallelism: Option<usize>,
    pub(super) env: Map<String, Value>,
    pub(super) project_hooks: Option<bool>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Runner {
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
    pub(super) agent: Map<String, Value>,
    pub(super) llm_rubric: Option<String>,
    pub(super) prompt: Option<String>,
    pub(super) prompt_file: Option<PathBuf>,
    pub(super) module: Option<String>,
    pub(super) function: Option<String>,
    pub(super) command: Option<String>,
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

/// A misspelt key here would open the gate.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Threshold {
    pub(super) min_pass_rate: Option<f64>,
    pub(super) min_mean: Option<f64>,
    pub(super) min_win_rate: Option<f64>,
    pub(super) max_error_rate: Option<f64>,
}

pub(super) struct Loaded {
    pub(super) file: File,
    /// With the base last.
    pub(super) paths: Vec<PathBuf>,
    pub(super) ignored_keys: Vec<String>,
}

pub(super) fn load(path: &Path) -> Result<Loaded, ConfigError> {
    let refuse = |reason: String| ConfigError::File { path: path.into(), reason };
    let (mut value, paths) = yaml::read_layers(path)?;
    drop_empty(&mut value);
    let in_batches = value["execution"]
        .get("mode")
        .filter(|&mode| mode != "case")
        .map(|mode| format!("execution.mode {mode}"));
    let used =
        UNSUPPORTED.iter().filter(|it| value.pointer(it.0).is_some()).map(|it| it.1.to_owned());
    if let Some(unsupported) =
        in_batches.into_iter().chain(used).reduce(|all, more| format!("{all}, {more}"))
    {
        return Err(refuse(format!("Cofferdam cannot run a suite with {unsupported}")));
    }
    let mut ignored_keys = Vec::new();
    let mut note =
        |key: serde_ignored::Path<'_>| ignored_keys.push(key.to_string().replace(".?", ""));
    let mut file: File =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&value, &mut note))
            .map_err(|error| refuse(error.to_string()))?;
    ignored_keys
        .retain(|key| !WITHOUT_EFFECT.contains(&key.rsplit('.').next().unwrap_or_default()));
    file.execution.skill = file
        .execution
        .skill
        .take()
        .or(file.skill.take().filter(|_| file.execution.prompt.is_none()));
    Ok(Loaded { file, paths, ignored_keys })
}

/// A key with nothing under it is as good as absent, apart from in what is handed on.
fn drop_empty(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|key, item| {
            if !matches!(key.as_str(), "arguments" | "settings" | "env" | "sandbox") {
                drop_empty(item);
            }
            !(item.is_null()
                || item.as_array().is_some_and(Vec::is_empty)
                || item.as_object().is_some_and(Map::is_empty))
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_empty),
        _ => {}
    }
}
