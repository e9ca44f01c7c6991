//! The one place where a request is checked against what its agent can do. Nothing is dropped.

use super::RunOptions;
use crate::agent::{Abilities, Agent, AgentOptions, Feature, ModelAccess, PermissionMode, Task};
use crate::gateway::is_for_the_gateway_alone;
use crate::sandbox::SandboxOptions;
use crate::secret::MODEL_KEY_VARIABLES;
use crate::{ConfigError, Limit};

/// `options` have been merged with their defaults.
pub(super) fn check(
    agent: &dyn Agent,
    options: &RunOptions,
    task: Option<&Task>,
) -> Result<(), ConfigError> {
    let (abilities, name) = (agent.abilities(), agent.name());
    let refuse = |option, reason| Err(ConfigError::Option { option, reason });
    if let Some((_, option)) =
        asked(options, task).into_iter().find(|(feature, _)| !abilities.has(*feature))
    {
        return refuse(
            option,
            format!("{name} cannot honour it; `cofferdam agents` shows which can"),
        );
    }
    let AgentOptions { model, effort, permission_mode, .. } = &options.agent;
    let chosen = [
        (Feature::Effort, "--effort", effort.clone()),
        (Feature::PermissionMode, "--permission-mode", permission_mode.map(|it| it.to_string())),
    ];
    for (feature, option, value) in chosen {
        let choices = abilities.choices(feature);
        if value.is_some_and(|value| !choices.is_empty() && !choices.contains(&value)) {
            return refuse(option, format!("{name} takes {}", choices.join(", ")));
        }
    }
    if abilities.needs_model && model.is_none() {
        return refuse("this agent", format!("{name} needs --model"));
    }
    if *permission_mode == Some(PermissionMode::Plan) && options.read_only == Some(false) {
        return refuse(
            "--permission-mode plan",
            "it writes nothing back, and --read-only is off".into(),
        );
    }
    names(&options.agent)?;
    own_key(name, &abilities, options)
}

/// Each feature that is asked for, with the option that asks.
fn asked(options: &RunOptions, task: Option<&Task>) -> Vec<(Feature, &'static str)> {
    fn any<T>(list: &Option<Vec<T>>) -> bool {
        list.as_ref().is_some_and(|list| !list.is_empty())
    }
    fn set<T>(limit: &Option<Limit<T>>) -> bool {
        matches!(limit, Some(Limit::At(_)))
    }
    // With no `..`, so that a new option cannot be forgotten here.
    let AgentOptions {
        agent_version,
        model: _,
        subagent_model,
        fallback_model,
        system_prompt,
        system_prompt_file,
        append_system_prompt,
        append_system_prompt_file,
        effort,
        tools,
        allow_tools,
        deny_tools,
        permission_mode,
        skill,
        plugin_dirs,
        mcp_config,
        setting_sources,
        intercepts,
        answers,
        follow_ups,
        command,
        fields,
        agent_settings,
    } = &options.agent;
    let gateway = &options.gateway;
    let is_for_a_process = |name: &String| {
        !MODEL_KEY_VARIABLES.contains(&name.as_str()) && !is_for_the_gateway_alone(name)
    };
    let all = [
        (agent_version.is_some(), Feature::Version, "--agent-version"),
        (subagent_model.is_some(), Feature::SubagentModel, "--subagent-model"),
        (fallback_model.is_some(), Feature::FallbackModel, "--fallback-model"),
        (
            system_prompt.is_some() || system_prompt_file.is_some(),
            Feature::SystemPrompt,
            "--system-prompt",
        ),
        (
            append_system_prompt.is_some() || append_system_prompt_file.is_some(),
            Feature::AppendSystemPrompt,
            "--append-system-prompt",
        ),
        (effort.is_some(), Feature::Effort, "--effort"),
        (tools.is_some(), Feature::Tools, "--tools"),
        (any(allow_tools), Feature::ToolRules, "--allow-tool"),
        (any(deny_tools), Feature::ToolRules, "--deny-tool"),
        (permission_mode.is_some(), Feature::PermissionMode, "--permission-mode"),
        (skill.is_some(), Feature::Skill, "--skill"),
        (any(plugin_dirs), Feature::PluginSkills, "--plugin-dir"),
        (mcp_config.is_some(), Feature::McpServers, "--mcp-config"),
        (any(setting_sources), Feature::SettingSources, "--setting-sources"),
        (!agent_settings.is_empty(), Feature::Settings, "--agent-setting"),
        (any(intercepts), Feature::Interception, "--intercept"),
        (any(answers), Feature::Interception, "--answer"),
        (
            task.is_some_and(|it| it.on_tool_call.is_some()),
            Feature::Interception,
            if gateway.pool.is_some() {
                "the suite's inputs.tools"
            } else {
                "a callback on tool calls"
            },
        ),
        (
            any(follow_ups) || task.is_some_and(|it| it.follow_ups.is_some()),
            Feature::FollowUps,
            "--follow-up",
        ),
        (task.is_some_and(|it| it.verdict_schema.is_some()), Feature::Judge, "a judge's verdict"),
        (command.is_some(), Feature::Command, "--command"),
        (!fields.is_empty(), Feature::Command, "--field"),
        (gateway.asks_for_budget(), Feature::Limits, "--budget"),
        (set(&gateway.max_tokens), Feature::Limits, "--max-tokens"),
        (set(&gateway.max_turns), Feature::Limits, "--max-turns"),
        (gateway.script.is_some(), Feature::Replay, "--script"),
        (gateway.record.is_some(), Feature::Replay, "--record"),
        (gateway.replay.is_some(), Feature::Replay, "--replay"),
        (gateway.names_hosts(), Feature::Sandbox, "--allow-host"),
        (options.has_setup(), Feature::Sandbox, "--setup"),
        (options.bind == Some(true), Feature::Sandbox, "--bind"),
        (options.named_variables().any(is_for_a_process), Feature::Sandbox, "--env"),
        (
            options.sandbox != SandboxOptions::default(),
            Feature::Sandbox,
            "an option of the sandbox",
        ),
    ];
    all.into_iter().filter(|it| it.0).map(|(_, feature, option)| (feature, option)).collect()
}

/// These go into command lines, paths and addresses.
fn names(options: &AgentOptions) -> Result<(), ConfigError> {
    let is_model: fn(&str) -> bool =
        |name| !name.starts_with('-') && !name.contains(char::is_control);
    let is_skill: fn(&str) -> bool = |name| {
        !name.starts_with('.')
            && !name.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control())
    };
    let is_version: fn(&str) -> bool = |name| {
        name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    let named = [
        ("the model", &options.model, is_model, "a model's name"),
        ("--subagent-model", &options.subagent_model, is_model, "a model's name"),
        ("--fallback-model", &options.fallback_model, is_model, "a model's name"),
        ("--skill", &options.skill, is_skill, "NAME or PLUGIN:NAME"),
        ("--agent-version", &options.agent_version, is_version, "an exact version, such as 1.2.3"),
    ];
    match named.into_iter().find(|(_, value, is_valid, _)| {
        value.as_deref().is_some_and(|it| it.is_empty() || !is_valid(it))
    }) {
        Some((option, _, _, expected)) => {
            Err(ConfigError::Option { option, reason: format!("it must be {expected}") })
        }
        None => Ok(()),
    }
}

/// A key that the gateway cannot stand in for enters a sandbox only at the user's own word.
fn own_key(name: &str, abilities: &Abilities, options: &RunOptions) -> Result<(), ConfigError> {
    match abilities.access {
        ModelAccess::Own { key, .. } if !options.named_variables().any(|it| it == key) => {
            Err(ConfigError::Option {
                option: "this agent",
                reason: format!(
                    "{name}'s key must enter the sandbox, and what it spends cannot be metered: to accept that, pass --forward-env {key}"
                ),
            })
        }
        _ => Ok(()),
    }
}
