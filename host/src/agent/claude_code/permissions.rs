//! Rules and modes as Claude Code's flags. It passes over a rule that it does not understand, so
//! each is checked here first.

use super::control::QUESTION_TOOL;
use crate::ConfigError;
use crate::agent::rule::{Place, Rule};
use crate::agent::{Brief, PermissionMode, refuse};

/// The built-in tools of the tested release.
const TOOLS: &str = "Agent AskUserQuestion Bash CronCreate CronDelete CronList Edit EnterPlanMode EnterWorktree ExitPlanMode \
    ExitWorktree Glob Grep LSP ListAgents ListMcpResourcesTool Monitor NotebookEdit Read ReadMcpResourceTool ReportFindings \
    ScheduleWakeup SendMessage Skill Task TaskCreate TaskGet TaskList TaskStop TaskUpdate TodoWrite ToolSearch WebFetch \
    WebSearch Workflow Write";

/// Off unless they are named, since they can do nothing in a sealed sandbox.
const WEB_TOOLS: [&str; 2] = ["WebFetch", "WebSearch"];

/// By default the sandbox is the boundary. Under that mode a rule that allows would mean nothing.
fn mode(brief: &Brief) -> String {
    let [allowed, _] = brief.rules();
    match brief.options.permission_mode {
        Some(PermissionMode::Default) => "manual".into(),
        Some(mode) => mode.to_string(),
        None if allowed.is_empty() => PermissionMode::BypassPermissions.to_string(),
        // `dontAsk` would deny its questions. In this mode the host denies all else.
        None if has_answers(brief) => "manual".into(),
        None => PermissionMode::DontAsk.to_string(),
    }
}

fn has_answers(brief: &Brief) -> bool {
    brief.options.answers.iter().flatten().next().is_some()
}

/// Not in its settings, which it passes over whole for one mistake.
pub(super) fn flags(brief: &Brief) -> Result<Vec<String>, ConfigError> {
    let ([allowed, denied], options) = (brief.rules(), &brief.options);
    let wanted = || options.tools.iter().flatten().chain(allowed.iter().map(|rule| &rule.tool));
    let intercepted =
        options.intercepts.iter().flatten().map(|it| &it.tool).filter(|tool| !tool.ends_with('*'));
    for tool in wanted().chain(denied.iter().map(|rule| &rule.tool)).chain(intercepted) {
        check_name(tool, options.agent_version.is_some())?;
    }
    let unwanted =
        WEB_TOOLS.into_iter().filter(|&tool| !wanted().any(|it| it == tool)).map(String::from);
    if has_answers(brief) && options.permission_mode == Some(PermissionMode::DontAsk) {
        return Err(refuse("--answer", "in dontAsk mode no question is asked"));
    }
    let tools = options.tools.iter().map(|tools| {
        let asking = has_answers(brief).then_some(QUESTION_TOOL);
        format!(
            "--tools={}",
            tools.iter().map(String::as_str).chain(asking).collect::<Vec<_>>().join(",")
        )
    });
    let allowed = allowed.iter().flat_map(|rule| spellings(rule).into_iter().take(1));
    let denied = denied.iter().flat_map(|rule| spellings(rule)).chain(unwanted);
    Ok(tools
        .chain([format!("--permission-mode={}", mode(brief))])
        .chain(allowed.map(|rule| format!("--allowedTools={rule}")))
        .chain(denied.map(|rule| format!("--disallowedTools={rule}")))
        .collect())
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

/// Only `Read` and `Edit` rules are consulted for a path.
fn spellings(rule: &Rule) -> Vec<String> {
    let tool = if rule.reads() { "Read" } else { "Edit" };
    let spell = |place: &Place| match place {
        Place::Relative(path) => format!("{tool}({path})"),
        Place::Absolute(path) => format!("{tool}(/{path})"),
    };
    match rule.places().as_slice() {
        [] => vec![rule.to_string()],
        places => places.iter().map(spell).collect(),
    }
}
