//! Claude Code's `stream-json` output. Every field is optional: the format changes often.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::Message;
use crate::message::{MessageKind, TokenUsage, ToolCall};
use crate::result::{AgentReport, ErrorKind, PermissionDenial, RunError};

/// The `model` of a reply that the program made up itself, to report an error.
const SYNTHETIC: &str = "<synthetic>";

#[derive(Default)]
pub(super) struct Stream {
    report: AgentReport,
    /// One reply comes as an event for each of its blocks, all with its id.
    replies: HashSet<String>,
    /// Cleared when a later turn begins, which a background task can cause.
    verdict: Option<Result<(), RunError>>,
    has_background_tasks: bool,
    /// Whether the main agent's latest output was a tool call.
    is_using_tools: bool,
    killed_a_subagent: bool,
    subagents: HashSet<String>,
}

impl Stream {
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
            "" => vec![system("unknown", None)],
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

    pub(super) fn report(&self) -> AgentReport {
        self.report.clone()
    }

    pub(super) fn verdict(&self) -> Option<Result<(), RunError>> {
        match &self.verdict {
            Some(Ok(())) if self.killed_a_subagent => Some(Err(RunError::new(
                ErrorKind::Agent,
                "the agent killed a subagent that was still working",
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
                self.report.session_id = text(&event["session_id"]);
                self.report.agent_version = text(&event["claude_code_version"]);
                return MessageKind::Init {
                    session_id: text(&event["session_id"]),
                    model: text(&event["model"]),
                    tools: texts(&event["tools"]),
                };
            }
            "background_tasks_changed" => {
                self.has_background_tasks = items(&event["tasks"]).next().is_some();
                None
            }
            "task_started" => {
                self.subagents.extend(
                    text(&event["task_id"]).filter(|_| event["task_type"] == "local_agent"),
                );
                text(&event["description"])
            }
            "task_updated" => {
                // Through a tool, the model may stop a subagent on purpose.
                let at_exit = !self.is_using_tools && event["patch"]["status"] == "killed";
                self.killed_a_subagent |= at_exit && self.subagents.contains(&field("task_id"));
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
        let joined = |kind| {
            blocks(kind).filter_map(|block| block[kind].as_str()).collect::<Vec<_>>().join("\n")
        };
        self.replies.extend(id.clone());
        if !by_subagent {
            self.report.resolved_model.clone_from(&model);
            self.is_using_tools = blocks("tool_use").next().is_some();
        }
        let call = |block: &Value| ToolCall {
            id: text(&block["id"]).unwrap_or_default(),
            name: text(&block["name"]).unwrap_or_default(),
            input: block["input"].clone(),
        };
        MessageKind::Generation {
            id,
            model,
            text: joined("text"),
            thinking: joined("thinking"),
            tool_calls: blocks("tool_use").map(call).collect(),
            usage: message["usage"].is_object().then(|| tokens(&message["usage"])),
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
            said => said.unwrap_or_else(|| texts(&event["errors"]).join("; ")),
        };
        let kind = match event["terminal_reason"].as_str() {
            Some("max_turns") => ErrorKind::MaxTurns,
            Some("budget_exhausted") => ErrorKind::Budget,
            _ => ErrorKind::Agent,
        };
        let reason = if said.is_empty() { "the agent failed and gave no reason" } else { &said };
        self.verdict = Some(if success {
            Ok(())
        } else {
            Err(RunError::new(kind, crate::text::one_line(reason, 1000)))
        });
        self.report.output = success.then(|| said.clone());
        self.report.permission_denials.extend(
            items(&event["permission_denials"])
                .filter_map(|it| PermissionDenial::deserialize(it).ok()),
        );

        MessageKind::Result { success, text: said, num_turns: self.replies.len() as u64 }
    }
}

/// One message for each result. A `user` event with none is a prompt that the program injected.
fn tool_results(content: &Value) -> Vec<MessageKind> {
    let result = |block: &Value| MessageKind::ToolResult {
        tool_use_id: text(&block["tool_use_id"]).unwrap_or_default(),
        content: content_text(&block["content"]),
        is_error: block["is_error"] == true,
    };
    let results: Vec<_> =
        items(content).filter(|block| block["type"] == "tool_result").map(result).collect();
    if results.is_empty() { vec![system("user", None)] } else { results }
}

/// A string, or the text of a list of blocks, with others named.
fn content_text(content: &Value) -> String {
    let block = |block: &Value| {
        text(&block["text"])
            .unwrap_or_else(|| format!("[{}]", block["type"].as_str().unwrap_or("block")))
    };
    text(content).unwrap_or_else(|| items(content).map(block).collect::<Vec<_>>().join("\n"))
}

fn tokens(usage: &Value) -> TokenUsage {
    let names =
        ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let [input, output, cache_read, cache_write] =
        names.map(|name| usage[name].as_u64().unwrap_or(0));
    TokenUsage { input, output, cache_read, cache_write }
}

fn system(subtype: &str, text: Option<String>) -> MessageKind {
    MessageKind::System { subtype: subtype.into(), text }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn texts(value: &Value) -> Vec<String> {
    items(value).filter_map(text).collect()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
