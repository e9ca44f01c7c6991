//! The suite's runner, models, permissions and sandbox, as the options of a run.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::case::Case;
use super::file::File;
use super::template::{python_text, render};
use super::{SuiteOptions, refuse};
use crate::agent::{Agent, Feature, PermissionMode, SettingSource, ToolRule};
use crate::sandbox::SandboxOptions;
use crate::{Config, ConfigError, Environment, Limit, RunOptions, Runner, Usd};

const REPORT_BLOCKS: &str =
    "If a tool call is denied or blocked, say so in your reply. Do not look for a way around it.";

/// The keys of `sandbox:` beside those of the sandbox itself.
const SANDBOX_KEYS: [&str; 4] = ["setup", "allow_hosts", "setup_allow_hosts", "idle_timeout"];

/// The placeholders of a command that no case's input fills.
const OWN_PLACEHOLDERS: [&str; 10] = [
    "args",
    "agent",
    "model",
    "subagent_model",
    "effort",
    "system_prompt",
    "workspace",
    "output_dir",
    "timeout",
    "max_budget_usd",
];

pub(super) struct Invocation {
    pub(super) agent: &'static dyn Agent,
    /// For every case.
    pub(super) options: RunOptions,
}

impl Invocation {
    pub(super) fn new(
        runner: &Runner,
        file: &File,
        suite: &SuiteOptions,
        root: &Path,
        answers: &[PathBuf],
    ) -> Result<Self, ConfigError> {
        let asked = &suite.run;
        if asked.workspace.is_some() || asked.bind.is_some() || asked.read_only.is_some() {
            return Err(refuse(
                "--workspace, --bind or --read-only",
                "each trial has a workspace of its own",
            ));
        } else if asked.gateway.budget.is_some() {
            return Err(refuse(
                "--budget",
                "a suite has no budget as a whole; execution.max_budget_usd sets each trial's",
            ));
        }
        let agent = runner.agent(
            suite.agent.as_deref().or(file.runner.agent.as_deref()).unwrap_or("claude-code"),
        )?;
        let (abilities, mut options) =
            (agent.abilities(), sandbox(&file.sandbox, root, runner.environment())?);
        let (own, settings) = (&file.runner, &mut options.agent);
        settings.skill.clone_from(&file.execution.skill);
        settings.model.clone_from(&file.models.skill);
        settings.subagent_model.clone_from(&file.models.subagent);
        settings.effort.clone_from(&own.effort);
        settings.permission_mode = own.permission_mode;
        settings.command = own.command.clone().filter(|_| abilities.has(Feature::Command));
        settings.plugin_dirs =
            Some(own.plugin_dirs.iter().map(|folder| root.join(folder)).collect())
                .filter(|_| !own.plugin_dirs.is_empty());
        settings.agent_settings.clone_from(&own.settings);
        (settings.allow_tools, settings.deny_tools) =
            (rules(&file.permissions.allow, false)?, rules(&file.permissions.deny, true)?);
        if !abilities.has(Feature::ToolRules) {
            // It would approve in advance, and this agent asks for no approval.
            settings.allow_tools = None;
        }
        let orders = own
            .system_prompt
            .as_deref()
            .into_iter()
            .chain((!abilities.has(Feature::Command)).then_some(REPORT_BLOCKS));
        settings.append_system_prompt =
            Some(orders.collect::<Vec<_>>().join("\n\n")).filter(|it| !it.is_empty());
        settings.setting_sources =
            abilities.has(Feature::SettingSources).then(|| vec![SettingSource::Project]);

        if let Some(command) = asked.agent.command.clone().or(settings.command.clone()) {
            // The format gives these to every runner, and a command takes those that it names.
            let named = [
                (&mut settings.skill, "agent"),
                (&mut settings.model, "model"),
                (&mut settings.subagent_model, "subagent_model"),
                (&mut settings.effort, "effort"),
            ];
            named.into_iter().filter(|it| !command.uses(it.1)).for_each(|it| *it.0 = None);
        }

        let seconds = |seconds| {
            Duration::try_from_secs_f64(seconds)
                .map_err(|_| refuse("execution.timeout", "it is a number of seconds"))
        };
        options.timeout = file.execution.timeout.map(seconds).transpose()?;
        options.gateway.budget = file.execution.max_budget_usd.map(|usd| Limit::At(Usd(usd)));
        for (name, value) in own.env.iter().chain(&file.execution.env) {
            match value.as_str().and_then(|text| text.strip_prefix('$')) {
                Some(source) => options.env_from_host.extend(
                    runner.environment().get(source).map(|_| (name.clone(), source.into())),
                ),
                None => options
                    .env
                    .extend((!value.is_null()).then(|| (name.clone(), python_text(value).into()))),
            }
        }

        let mut options = asked.clone().over(&options);
        // Here they name folders, also where they are the runner's defaults.
        let gateway = options.gateway.clone().over(&runner.defaults().gateway);
        (options.gateway.record, options.gateway.replay) = (gateway.record, gateway.replay);
        (options.bind, options.read_only, options.concealed) = (
            Some(false),
            (options.agent.permission_mode != Some(PermissionMode::Plan)).then_some(false),
            answers.into(),
        );
        let settings = &mut options.agent;
        if settings.command.is_none() && abilities.has(Feature::SubagentModel) {
            settings.subagent_model = settings.subagent_model.take().or(settings.model.clone());
        }
        Ok(Self { agent, options })
    }

    /// The prompt or the skill's arguments, and the options but for the workspace and the folder.
    pub(super) fn for_case(
        &self,
        file: &File,
        case: &Case,
    ) -> Result<(String, RunOptions), ConfigError> {
        let (input, mut options) = (case.input()?, self.options.clone());
        let template = file.execution.prompt.as_ref().unwrap_or(&file.execution.arguments);
        let prompt = render(template, &input)
            .map_err(|reason| ConfigError::File { path: case.folder.clone(), reason })?;
        let is_wanted = |name: &str| {
            !OWN_PLACEHOLDERS.contains(&name)
                && self.options.agent.command.as_ref().is_some_and(|it| it.uses(name))
        };
        let fields = input.as_object().into_iter().flatten().filter(|(name, _)| is_wanted(name));
        options.agent.fields.extend(fields.map(|(name, value)| (name.clone(), python_text(value))));
        Ok((prompt, options))
    }
}

fn sandbox(
    block: &Map<String, Value>,
    root: &Path,
    environment: &Environment,
) -> Result<RunOptions, ConfigError> {
    let schema = schemars::schema_for!(SandboxOptions);
    let is_known = |key: &str| {
        SANDBOX_KEYS.contains(&key)
            || schema.get("properties").is_some_and(|keys| keys.get(key).is_some())
    };
    if let Some(key) = block.keys().find(|key| !is_known(key)) {
        return Err(refuse("the suite's sandbox", format!("it has no key {key}")));
    }
    let mut config = Config::deserialize(block)
        .map_err(|error| refuse("the suite's sandbox", error.to_string()))?;
    config.resolve_paths(root, environment);
    Ok(config.options)
}

/// A shell cannot be kept from a path, so to deny it one denies reading and editing there.
fn rules(entries: &[Value], denies: bool) -> Result<Option<Vec<ToolRule>>, ConfigError> {
    let mut rules = Vec::new();
    for mut entry in entries.iter().cloned() {
        if let Some(tools) = entry.get_mut("tools").and_then(Value::as_array_mut) {
            let has_shell = tools.iter().any(|tool| tool == "Bash");
            tools.retain(|tool| tool != "Bash");
            tools.extend(
                ["Read", "Edit"].map(Value::from).into_iter().filter(|_| has_shell && denies),
            );
            if tools.is_empty() && has_shell {
                continue;
            }
        }
        rules.push(
            ToolRule::deserialize(&entry)
                .map_err(|error| refuse("the suite's permissions", format!("{entry}: {error}")))?,
        );
    }
    Ok(Some(rules).filter(|rules| !rules.is_empty()))
}
