//! Rules and modes as Claude Code's settings. It passes over a rule that it does not understand, so
//! each is checked here first.

use serde_json::{Map, Value, json};

use crate::ConfigError;
use crate::agent::rule::Rule;
use crate::agent::{Brief, PermissionMode, merge, refuse};

/// The built-in tools of the tested release.
const TOOLS: &str = "Agent AskUserQuestion Bash CronCreate CronDelete CronList Edit EnterPlanMode EnterWorktree ExitPlanMode \
    ExitWorktree Glob Grep LSP ListAgents ListMcpResourcesTool Monitor NotebookEdit Read ReadMcpResourceTool ReportFindings \
    ScheduleWakeup SendMessage Skill Task TaskCreate TaskGet TaskList TaskStop TaskUpdate TodoWrite ToolSearch WebFetch \
    WebSearch Workflow Write";

/// Off unless they are named, since they can do nothing in a sealed sandbox.
const WEB_TOOLS: [&str; 2] = ["WebFetch", "WebSearch"];

/// By default the sandbox is the boundary. Under that mode a rule that allows would mean nothing.
pub(super) fn mode(brief: &Brief) -> String {
    let [allowed, _] = brief.rules();
    match brief.options.permission_mode {
        Some(PermissionMode::Default) => "manual".into(),
        Some(mode) => mode.to_string(),
        None if allowed.is_empty() => PermissionMode::BypassPermissions.to_string(),
        None => PermissionMode::DontAsk.to_string(),
    }
}

/// The user's own settings, with the rules added to theirs.
pub(super) fn settings(brief: &Brief) -> Result<Map<String, Value>, ConfigError> {
    let ([allowed, denied], options) = (brief.rules(), &brief.options);
    let wanted = || options.tools.iter().flatten().chain(allowed.iter().map(|rule| &rule.tool));
    let intercepted =
        options.intercepts.iter().flatten().map(|it| &it.tool).filter(|tool| !tool.ends_with('*'));
    for tool in wanted().chain(denied.iter().map(|rule| &rule.tool)).chain(intercepted) {
        check_name(tool, options.agent_version.is_some())?;
    }
    let unwanted =
        WEB_TOOLS.into_iter().filter(|&tool| !wanted().any(|it| it == tool)).map(String::from);
    let lists: [(&str, Vec<String>); 2] = [
        ("allow", allowed.iter().flat_map(|rule| spellings(rule).into_iter().take(1)).collect()),
        ("deny", denied.iter().flat_map(|rule| spellings(rule)).chain(unwanted).collect()),
    ];
    let mut settings = options.agent_settings.clone();
    let theirs = json!(settings.get("permissions"));
    let with_theirs = |(name, rules): (&str, Vec<String>)| {
        (
            name.to_owned(),
            crate::agent::event::texts(&theirs[name]).into_iter().chain(rules).collect(),
        )
    };
    merge(
        &mut settings,
        Map::from_iter([(
            "permissions".into(),
            Value::Object(lists.into_iter().map(with_theirs).collect()),
        )]),
    );
    Ok(settings)
}

/// Another release may have other tools.
fn check_name(tool: &str, is_another_release: bool) -> Result<(), ConfigError> {
    match TOOLS.split(' ').find(|known| known.eq_ignore_ascii_case(tool)) {
        Some(known) if known != tool => {
            Err(refuse("a tool's name", format!("write {tool} as {known}")))
        }
        None if !tool.starts_with("mcp__") && !is_another_release => Err(refuse(
            "a tool's name",
            format!(
                "Claude Code has no tool {tool}; it has {}, and mcp__SERVER__TOOL",
                TOOLS.replace(' ', ", ")
            ),
        )),
        _ => Ok(()),
    }
}

/// Only `Read` and `Edit` rules are consulted for a path. One leading `/` means the project to
/// Claude Code and the root to most people, so a denial takes both.
fn spellings(rule: &Rule) -> Vec<String> {
    let Some(path) = rule.path() else { return vec![rule.to_string()] };
    let tool = if rule.reads() { "Read" } else { "Edit" };
    let starts: &[&str] =
        if path.starts_with('/') && !path.starts_with("//") { &[".", "/"] } else { &[""] };
    starts.iter().map(|start| format!("{tool}({start}{path})")).collect()
}
