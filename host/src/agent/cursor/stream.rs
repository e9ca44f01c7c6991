//! Cursor's `stream-json` output, as its manual and other people's captures describe it.

use std::sync::Arc;

use serde_json::Value;

use crate::Message;
use crate::agent::event::{
    Outcome, generation, joined, messages, system, text, tokens, tool_call, tool_result,
};
use crate::message::{MessageKind, TokenUsage};
use crate::result::PermissionDenial;

/// Each tool by its own name, and by the one that it has in messages.
const TOOLS: [[&str; 2]; 7] = [
    ["shell", "Bash"],
    ["read", "Read"],
    ["write", "Write"],
    ["edit", "Edit"],
    ["grep", "Grep"],
    ["glob", "Glob"],
    ["task", "Agent"],
];

#[derive(Default)]
pub(super) struct Stream {
    pub(super) outcome: Outcome,
    pub(super) usage: Option<TokenUsage>,
    /// Its own result has all that it said, run together.
    last_words: Option<String>,
}

impl Stream {
    pub(super) fn parse(&mut self, event: &Arc<Value>) -> Vec<Message> {
        let kind = match (event["type"].as_str().unwrap_or_default(), event["subtype"].as_str()) {
            ("system", Some("init")) => {
                self.outcome.report.resolved_model = text(&event["model"]);
                self.outcome.begin(&event["session_id"], text(&event["model"]), Vec::new())
            }
            ("assistant", _) => {
                self.last_words = Some(joined(&event["message"]["content"], "text"));
                generation(self.last_words.clone(), None, None)
            }
            ("tool_call", Some(stage @ ("started" | "completed"))) => {
                self.tool(event, stage == "completed")
            }
            ("result", _) => {
                self.usage = tokens(
                    &event["usage"],
                    ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"],
                );
                let success = event["is_error"] == false;
                let said =
                    self.last_words.take().filter(|_| success).or_else(|| text(&event["result"]));
                self.outcome.end(success, said.unwrap_or_default(), None)
            }
            (other, _) => system(other, None),
        };
        messages([kind], event)
    }

    fn tool(&mut self, event: &Value, is_done: bool) -> MessageKind {
        let mut fields = event["tool_call"].as_object().into_iter().flatten();
        let function = &event["tool_call"]["function"];
        let (name, body, input) =
            match fields.find_map(|(key, body)| Some((key.strip_suffix("ToolCall")?, body))) {
                Some(("mcp", body)) => {
                    let [server, tool] = ["serverIdentifier", "toolName"]
                        .map(|field| body["args"][field].as_str().unwrap_or_default());
                    (format!("mcp__{server}__{tool}"), body, body["args"]["args"].clone())
                }
                Some((own, body)) => (
                    TOOLS.iter().find(|it| it[0] == own).map_or(own, |it| it[1]).into(),
                    body,
                    body["args"].clone(),
                ),
                None => {
                    let input = function["arguments"]
                        .as_str()
                        .and_then(|it| it.parse().ok())
                        .unwrap_or_default();
                    (text(&function["name"]).unwrap_or_default(), function, input)
                }
            };
        let (call, result) = (tool_call(&event["call_id"], &name, input), &body["result"]);
        if !is_done {
            return generation(None, None, Some(call));
        }
        if !result["rejected"].is_null() {
            let denial = PermissionDenial {
                tool_name: call.name,
                tool_use_id: call.id,
                tool_input: call.input,
            };
            self.outcome.report.permission_denials.push(denial);
        }
        let detail =
            result.get("success").or_else(|| result.as_object()?.values().next()).unwrap_or(result);
        let printed = ["stdout", "stderr", "content"]
            .into_iter()
            .filter_map(|field| text(&detail[field]))
            .reduce(|all, more| all + &more);
        let is_error = result["success"].is_null()
            || detail["exitCode"].as_i64().is_some_and(|code| code != 0);
        tool_result(&event["call_id"], printed.unwrap_or_else(|| detail.to_string()), is_error)
    }
}
