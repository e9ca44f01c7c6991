//! How an agent is to work. Each field is a flag and a key of `cofferdam.toml`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{Answer, Interception, ToolRule};
use crate::value::as_in_flags;

/// A field that is `None` leaves the choice to the agent. One that an agent cannot honour is refused.
#[derive(Debug, Clone, Default, PartialEq, Args, Deserialize, JsonSchema)]
#[command(next_help_heading = "Agent", about = None, long_about = None)]
#[serde(default)]
#[non_exhaustive]
pub struct AgentOptions {
    /// Another release of the agent (default: the one that was tested)
    #[arg(long, value_name = "VERSION")]
    pub agent_version: Option<String>,
    /// The model (default: the agent's own)
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The model of its subagents
    #[arg(long, value_name = "NAME")]
    pub subagent_model: Option<String>,
    /// The model to turn to when the first is unavailable
    #[arg(long, value_name = "NAME")]
    pub fallback_model: Option<String>,
    /// Replace the agent's system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system_prompt: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    pub system_prompt_file: Option<PathBuf>,
    /// Add to the agent's system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub append_system_prompt: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    pub append_system_prompt_file: Option<PathBuf>,
    /// How hard the model thinks, such as low or high
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<String>,
    /// The only built-in tools that exist, or "" for none
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
    /// Approve what a rule such as 'Bash(git *)' matches, and deny what else needs approval. Repeatable
    #[arg(long = "allow-tool", value_name = "RULE")]
    pub allow_tools: Option<Vec<ToolRule>>,
    /// Deny what a rule such as 'Read(secrets/**)' matches. Repeatable
    #[arg(long = "deny-tool", value_name = "RULE")]
    pub deny_tools: Option<Vec<ToolRule>>,
    /// What needs approval (default: nothing, or with --allow-tool, dontAsk)
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub permission_mode: Option<PermissionMode>,
    /// Run this skill, with the prompt as its arguments
    #[arg(long, value_name = "NAME")]
    pub skill: Option<String>,
    /// A plugin's folder. Repeatable
    #[arg(long = "plugin-dir", value_name = "DIR")]
    pub plugin_dirs: Option<Vec<PathBuf>>,
    /// A JSON file of MCP servers, which run in the sandbox
    #[arg(long, value_name = "FILE")]
    pub mcp_config: Option<PathBuf>,
    /// The workspace's own settings to load (default: none)
    #[arg(long, value_name = "SOURCE,...", value_delimiter = ',', ignore_case = true)]
    pub setting_sources: Option<Vec<SettingSource>>,
    /// Keep matching calls from running, and give the model the reply. Repeatable
    #[arg(long = "intercept", value_name = "TOOL[(REGEX)] => REPLY")]
    #[schemars(with = "Option<Vec<String>>")]
    pub intercepts: Option<Vec<Interception>>,
    /// Answer the agent's questions that hold this text. Repeatable
    #[arg(long = "answer", value_name = "TEXT => ANSWER")]
    #[schemars(with = "Option<Vec<String>>")]
    pub answers: Option<Vec<Answer>>,
    /// A prompt to send when the one before it is done. Repeatable
    #[arg(long = "follow-up", value_name = "PROMPT", allow_hyphen_values = true)]
    pub follow_ups: Option<Vec<String>>,
    /// For --agent cli: its command, with placeholders such as {args}
    #[arg(id = "template", long = "command", value_name = "TEMPLATE")]
    #[schemars(schema_with = "text_or_list")]
    pub command: Option<CommandLine>,
    /// Values for further placeholders of that command.
    #[arg(skip)]
    pub fields: BTreeMap<String, String>,
    /// Settings that only this agent has.
    #[arg(skip)]
    pub agent_settings: Map<String, Value>,
}

/// Which calls need approval. Nobody is there to give it, so those are denied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, JsonSchema)]
#[value(rename_all = "camelCase")]
#[schemars(rename_all = "camelCase")]
pub enum PermissionMode {
    /// All that changes anything
    #[value(alias = "manual")]
    Default,
    /// The same, but for edits
    AcceptEdits,
    /// The agent only plans, and nothing is written back
    Plan,
    /// A classifier decides
    Auto,
    /// All that no rule allows
    DontAsk,
    /// None
    BypassPermissions,
}

/// A place that an agent loads its own settings from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, JsonSchema)]
#[schemars(rename_all = "snake_case")]
pub enum SettingSource {
    /// The home directory in the sandbox, never yours
    User,
    /// The workspace's shared settings and instructions
    Project,
    /// The workspace's personal ones
    Local,
}

as_in_flags!(choice: PermissionMode, SettingSource);

impl fmt::Display for PermissionMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |it| f.write_str(it.get_name()))
    }
}

/// A program and its arguments. As text it is split as a shell would, and no shell runs it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommandLine(pub Vec<String>);

impl FromStr for CommandLine {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        shlex::split(text).map(Self).ok_or("a quote is not closed")
    }
}

impl<'de> Deserialize<'de> for CommandLine {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(text) => text.parse().map_err(D::Error::custom),
            words => Vec::deserialize(words).map(Self).map_err(D::Error::custom),
        }
    }
}

fn text_or_list(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({ "type": ["string", "array"], "items": { "type": "string" } })
}

impl AgentOptions {
    /// These options, with `defaults` for what they leave open. A list replaces a list, and tables
    /// merge by name.
    #[must_use]
    pub fn over(self, defaults: &Self) -> Self {
        let mut defaults = defaults.clone();
        if self.system_prompt.is_some() || self.system_prompt_file.is_some() {
            (defaults.system_prompt, defaults.system_prompt_file) = (None, None);
        }
        if self.append_system_prompt.is_some() || self.append_system_prompt_file.is_some() {
            (defaults.append_system_prompt, defaults.append_system_prompt_file) = (None, None);
        }
        merge(&mut defaults.agent_settings, self.agent_settings);
        Self {
            agent_version: self.agent_version.or(defaults.agent_version),
            model: self.model.or(defaults.model),
            subagent_model: self.subagent_model.or(defaults.subagent_model),
            fallback_model: self.fallback_model.or(defaults.fallback_model),
            system_prompt: self.system_prompt.or(defaults.system_prompt),
            system_prompt_file: self.system_prompt_file.or(defaults.system_prompt_file),
            append_system_prompt: self.append_system_prompt.or(defaults.append_system_prompt),
            append_system_prompt_file: self
                .append_system_prompt_file
                .or(defaults.append_system_prompt_file),
            effort: self.effort.or(defaults.effort),
            tools: self.tools.or(defaults.tools),
            allow_tools: self.allow_tools.or(defaults.allow_tools),
            // A flag that denies one thing must not quietly allow what the file denies.
            deny_tools: [defaults.deny_tools, self.deny_tools]
                .into_iter()
                .flatten()
                .reduce(|all, more| [all, more].concat()),
            permission_mode: self.permission_mode.or(defaults.permission_mode),
            skill: self.skill.or(defaults.skill),
            plugin_dirs: self.plugin_dirs.or(defaults.plugin_dirs),
            mcp_config: self.mcp_config.or(defaults.mcp_config),
            setting_sources: self.setting_sources.or(defaults.setting_sources),
            intercepts: self.intercepts.or(defaults.intercepts),
            answers: self.answers.or(defaults.answers),
            follow_ups: self.follow_ups.or(defaults.follow_ups),
            command: self.command.or(defaults.command),
            fields: defaults.fields.into_iter().chain(self.fields).collect(),
            agent_settings: defaults.agent_settings,
        }
    }

    /// The agent's own settings, as a type of its own. Make that deny unknown fields.
    pub fn settings<T: serde::de::DeserializeOwned>(&self) -> Result<T, crate::ConfigError> {
        T::deserialize(&self.agent_settings)
            .map_err(|error| super::refuse("--agent-setting", error.to_string()))
    }

    /// The files and folders that it names.
    pub(crate) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let files = [
            &mut self.system_prompt_file,
            &mut self.append_system_prompt_file,
            &mut self.mcp_config,
        ];
        files.into_iter().flatten().chain(self.plugin_dirs.iter_mut().flatten())
    }
}

/// Tables merge at every depth, and any other value replaces.
pub(crate) fn merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (name, value) in over {
        match (base.get_mut(&name), value) {
            (Some(Value::Object(base)), Value::Object(over)) => merge(base, over),
            (_, value) => drop(base.insert(name, value)),
        }
    }
}
