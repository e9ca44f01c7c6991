//! Claude Code's `stream-json` output. Every field is optional: the format changes often.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::Message;
use crate::agent::event::{
    self, content_text, items, joined, system, text, texts, tokens, tool_call, tool_result,
};
use crate::message::MessageKind;
use crate::result::{AgentReport, ErrorKind, PermissionDenial, RunError};

/// The `model` of a reply that the program made up itself, to report an error.
const SYNTHETIC: &str = "<synthetic>";

const USAGE: [&str; 4] =
    ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];

#[derive(Default)]
pub(super) struct Stream {
    report: AgentReport,
    /// One reply comes as an event for each of its blocks, all with its id.
    replies: HashSet<String>,
    /// Cleared when a later turn begins, which a background task can cause.
    verdict: Option<Result<(), RunError>>,
    has_background_tasks: bool,
    /// The tasks that are only commands, such as a server that it has started.
    shells: HashSet<String>,
    has_other_tasks: bool,
    /// Whether the main agent's latest output was a tool call.
    is_using_tools: bool,
    killed_a_task: bool,
    /// The slash commands that the prompts start with.
    commands: Vec<String>,
    style: Option<Value>,
    fault: Option<RunError>,
}

impl Stream {
    pub(super) fn new<'a>(prompts: impl Iterator<Item = &'a String>, style: Option<Value>) -> Self {
        let is_name = |word: &&str| {
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c))
        };
        let commands =
            prompts.filter_map(|it| it.strip_prefix('/')?.split(char::is_whitespace).next());
        Self {
            commands: commands.filter(is_name).map(String::from).collect(),
            style,
            ..Self::default()
        }
    }

    pub(super) fn fault(&self) -> Option<RunError> {
        self.fault.clone()
    }

    /// It would carry on without any of these, and report success.
    fn check_start(&mut self, init: &Value) -> Option<RunError> {
        let is_known = |name: &String| {
            texts(&init["slash_commands"])
                .iter()
                .any(|it| it == name || it.ends_with(&format!(":{name}")))
        };
        let broken = |what: &str, detail: &Value| {
            RunError::new(
                ErrorKind::Setup,
                format_args!("{what}: {}", crate::text::one_line(&detail.to_string(), 400)),
            )
        };
        let plugin = items(&init["plugin_errors"])
            .next()
            .map(|error| broken("a plugin did not load", error));
        let server = items(&init["mcp_servers"])
            .find(|it| it["status"] == "failed")
            .map(|it| broken("an MCP server did not start", &it["name"]));
        let malformed = items(&init["mcp_server_errors"])
            .next()
            .map(|error| broken("an MCP server is not valid", error));
        let settings = self.style.take().filter(|style| init.get("output_style").is_some_and(|it| it != style)).map(|_| {
            RunError::new(ErrorKind::Setup, "Claude Code rejects its settings: check the types of the values in --agent-setting")
        });
        let unknown = self
            .commands
            .drain(..)
            .find(|name| init["slash_commands"].is_array() && !is_known(name));
        settings.or(plugin).or(server).or(malformed).or(unknown.map(|name| {
            RunError::new(ErrorKind::Agent, format_args!("Claude Code has no skill or command /{name}: check --plugin-dir, or do not start the prompt with /"))
        }))
    }

    pub(super) fn parse(&mut self, event: &Arc<Value>) -> Vec<Message> {
        let mut parent = text(&event["parent_tool_use_id"]);
        let kinds = match event["type"].as_str().unwrap_or_default() {
            "system" => vec![self.system(event)],
            "assistant" if event["message"]["model"] == SYNTHETIC => {
                let subtype = if event["is_api_error_message"] == true {
                    "api_error"
                } else {
                    "local_output"
                };
                vec![system(subtype, Some(content_text(&event["message"]["content"])))]
            }
            "assistant" => vec![self.generation(&event["message"], parent.is_some())],
            "user" => tool_results(&event["message"]["content"]),
            "result" => vec![self.result(event)],
            "tool_progress" => vec![MessageKind::ToolProgress {
                // A heartbeat has an id of its own, and names the real call as its parent.
                tool_use_id: parent
                    .take_if(|_| event["heartbeat"] == true)
                    .or_else(|| text(&event["tool_use_id"]))
                    .unwrap_or_default(),
                tool_name: text(&event["tool_name"]).unwrap_or_default(),
                elapsed_s: event["elapsed_time_seconds"].as_f64(),
            }],
            "tool_use_summary" => vec![MessageKind::ToolUseSummary {
                summary: text(&event["summary"]).unwrap_or_default(),
                tool_use_ids: texts(&event["preceding_tool_use_ids"]),
            }],
            "rate_limit_event" => vec![MessageKind::RateLimit {
                status: text(&event["rate_limit_info"]["status"]).unwrap_or_default(),
                resets_at: event["rate_limit_info"]["resetsAt"].as_u64(),
            }],
            other => vec![system(other, None)],
        };
        kinds
            .into_iter()
            .map(|kind| Message { kind, parent_tool_use_id: parent.clone(), raw: event.clone() })
            .collect()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.verdict.is_some() && !self.has_background_tasks
    }

    pub(super) fn has_answered(&self) -> bool {
        self.verdict() == Some(Ok(())) && !self.has_other_tasks
    }

    pub(super) fn report(&self) -> AgentReport {
        self.report.clone()
    }

    pub(super) fn verdict(&self) -> Option<Result<(), RunError>> {
        match &self.verdict {
            _ if self.fault.is_some() => self.fault().map(Err),
            Some(Ok(())) if self.killed_a_task => Some(Err(RunError::new(
                ErrorKind::Agent,
                "the agent killed a background task that was still working",
            ))),
            verdict => verdict.clone(),
        }
    }

    fn system(&mut self, event: &Value) -> MessageKind {
        let subtype = event["subtype"].as_str().unwrap_or("unknown");
        let field = |name: &str| {
            event[name].as_str().map_or_else(|| event[name].to_string(), str::to_owned)
        };
        let said = match subtype {
            "init" => {
                self.verdict = None;
                self.fault = self.fault().or(self.check_start(event));
                self.report.session_id = text(&event["session_id"]);
                self.report.agent_version = text(&event["claude_code_version"]);
                return MessageKind::Init {
                    session_id: text(&event["session_id"]),
                    model: text(&event["model"]),
                    tools: texts(&event["tools"]),
                };
            }
            "background_tasks_changed" => {
                let (shells, others): (Vec<_>, Vec<_>) =
                    items(&event["tasks"]).partition(|it| it["task_type"] == "local_bash");
                (self.has_background_tasks, self.has_other_tasks) =
                    (shells.len() + others.len() > 0, !others.is_empty());
                self.shells.extend(shells.iter().filter_map(|it| text(&it["task_id"])));
                None
            }
            "task_started" => text(&event["description"]),
            "task_updated" => {
                // Through a tool, the model may stop a task on purpose.
                let at_exit = !self.is_using_tools && event["patch"]["status"] == "killed";
                self.killed_a_task |= at_exit && !self.shells.contains(&field("task_id"));
                None
            }
            "task_notification" => Some(format!("{}: {}", field("status"), field("summary"))),
            "api_retry" => Some(format!(
                "attempt {} of {} after {}",
                field("attempt"),
                field("max_retries"),
                field("error")
            )),
            "permission_denied" => text(&event["message"]),
            _ => None,
        };
        system(subtype, said)
    }

    fn generation(&mut self, message: &Value, by_subagent: bool) -> MessageKind {
        let (id, model) = (text(&message["id"]), text(&message["model"]));
        let blocks = |kind: &'static str| {
            items(&message["content"]).filter(move |block| block["type"] == kind)
        };
        self.replies.extend(id.clone());
        if !by_subagent {
            self.report.resolved_model.clone_from(&model);
            self.is_using_tools = blocks("tool_use").next().is_some();
        }
        let call = |block: &Value| {
            tool_call(
                &block["id"],
                block["name"].as_str().unwrap_or_default(),
                block["input"].clone(),
            )
        };
        MessageKind::Generation {
            id,
            model,
            text: joined(&message["content"], "text"),
            thinking: joined(&message["content"], "thinking"),
            tool_calls: blocks("tool_use").map(call).collect(),
            usage: tokens(&message["usage"], USAGE),
            stop_reason: text(&message["stop_reason"]),
        }
    }

    fn result(&mut self, event: &Value) -> MessageKind {
        // Not `subtype`: after an API error that still says "success".
        let no_error = event["is_error"] == false;
        // A built-in command such as `/login` "succeeds" with no model and no work.
        let did_nothing = no_error && event["num_turns"] == 0 && self.replies.is_empty();
        let success = no_error && !did_nothing;
        let said = match text(&event["result"]) {
            _ if did_nothing => {
                "Claude Code took the prompt for one of its own commands: do not start it with /"
                    .into()
            }
            Some(said) if success || event["errors"][0].is_null() => said,
            _ => texts(&event["errors"]).join("; "),
        };
        let kind = match event["terminal_reason"].as_str() {
            Some("max_turns") => ErrorKind::MaxTurns,
            Some("budget_exhausted") => ErrorKind::Budget,
            _ => ErrorKind::Agent,
        };
        self.verdict =
            Some(event::verdict(success, &said).map_err(|error| RunError { kind, ..error }));
        self.report.output = success.then(|| said.clone());
        self.report.permission_denials.extend(
            items(&event["permission_denials"])
                .filter_map(|it| PermissionDenial::deserialize(it).ok()),
        );

        MessageKind::Result { success, text: said, num_turns: Some(self.replies.len() as u64) }
    }
}

/// One message for each result. A `user` event with none is a prompt that the program injected.
fn tool_results(content: &Value) -> Vec<MessageKind> {
    let result = |block: &Value| {
        tool_result(
            &block["tool_use_id"],
            content_text(&block["content"]),
            block["is_error"] == true,
        )
    };
    let results: Vec<_> =
        items(content).filter(|block| block["type"] == "tool_result").map(result).collect();
    if results.is_empty() { vec![system("user", None)] } else { results }
}
