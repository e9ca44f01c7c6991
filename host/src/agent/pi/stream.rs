//! The output of `pi --mode json`. It exits 0 whatever happened, so its last reply decides.

use std::sync::Arc;

use serde_json::Value;

use crate::Message;
use crate::agent::event::{
    Outcome, content_text, items, joined, messages, system, text, tokens, tool_call, tool_result,
};
use crate::message::MessageKind;

/// Each tool by its own name, and by the one that it has in messages.
pub(super) const TOOLS: [[&str; 2]; 7] = [
    ["read", "Read"],
    ["bash", "Bash"],
    ["edit", "Edit"],
    ["write", "Write"],
    ["grep", "Grep"],
    ["find", "Glob"],
    ["ls", "LS"],
];

/// They only repeat what other events say.
const REPEATS: &str = "agent_start agent_end turn_start turn_end message_start message_update message_end tool_execution_start";

#[derive(Default)]
pub(super) struct Stream {
    pub(super) outcome: Outcome,
    turns: u64,
    /// Its text, or why it was no reply.
    last_reply: Option<Result<String, String>>,
}

impl Stream {
    pub(super) fn parse(&mut self, event: &Arc<Value>) -> Vec<Message> {
        let kind = match event["type"].as_str().unwrap_or_default() {
            "session" => self.outcome.begin(&event["id"], None, Vec::new()),
            "message_end" if event["message"]["role"] == "assistant" => {
                self.reply(&event["message"])
            }
            "tool_execution_update" => MessageKind::ToolProgress {
                tool_use_id: text(&event["toolCallId"]).unwrap_or_default(),
                tool_name: tool_name(&event["toolName"]).into(),
                elapsed_s: None,
            },
            "tool_execution_end" => tool_result(
                &event["toolCallId"],
                content_text(&event["result"]["content"]),
                event["isError"] == true,
            ),
            "agent_settled" => {
                let last = self
                    .last_reply
                    .take()
                    .unwrap_or_else(|| Err("pi never asked the model".into()));
                self.outcome.end(
                    last.is_ok(),
                    last.unwrap_or_else(|reason| reason),
                    Some(self.turns),
                )
            }
            kind if REPEATS.split(' ').any(|it| it == kind) => return Vec::new(),
            other => system(other, text(&event["errorMessage"])),
        };
        messages([kind], event)
    }

    fn reply(&mut self, message: &Value) -> MessageKind {
        let (content, stop_reason) = (&message["content"], text(&message["stopReason"]));
        if let Some(reason @ ("error" | "aborted")) = stop_reason.as_deref() {
            let said = text(&message["errorMessage"]).unwrap_or(reason.into());
            self.last_reply = Some(Err(said.clone()));
            return system("api_error", Some(said));
        }
        self.turns += 1;
        self.last_reply = Some(if stop_reason.as_deref() == Some("length") {
            Err("the reply was cut at its limit; raise it with --agent-setting max_tokens=N".into())
        } else {
            Ok(joined(content, "text"))
        });
        let calls = items(content).filter(|block| block["type"] == "toolCall");
        MessageKind::Generation {
            id: text(&message["responseId"]),
            model: text(&message["responseModel"]).or_else(|| text(&message["model"])),
            text: joined(content, "text"),
            thinking: joined(content, "thinking"),
            tool_calls: calls
                .map(|call| {
                    tool_call(&call["id"], tool_name(&call["name"]), call["arguments"].clone())
                })
                .collect(),
            usage: tokens(&message["usage"], ["input", "output", "cacheRead", "cacheWrite"]),
            stop_reason,
        }
    }
}

fn tool_name(own: &Value) -> &str {
    TOOLS
        .iter()
        .find(|names| *own == names[0])
        .map(|names| names[1])
        .or(own.as_str())
        .unwrap_or_default()
}
