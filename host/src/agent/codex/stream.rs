//! The output of `codex exec --json`. It names no model, and does not tell one reply from the next.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::Message;
use crate::agent::event::{
    Outcome, content_text, generation, messages, system, text, tool_call, tool_result,
};
use crate::message::MessageKind;
use crate::result::{ErrorKind, RunError};

/// After this no tool works, and it still reports success.
const CRIPPLED: &str = "Code Mode is unavailable";

#[derive(Default)]
pub(super) struct Stream {
    pub(super) outcome: Outcome,
    pub(super) fault: Option<RunError>,
    last_words: String,
    running: HashSet<String>,
}

impl Stream {
    pub(super) fn parse(&mut self, event: &Arc<Value>) -> Vec<Message> {
        let kinds = match event["type"].as_str().unwrap_or_default() {
            "thread.started" => vec![self.outcome.begin(&event["thread_id"], None, Vec::new())],
            kind @ ("item.started" | "item.completed") => {
                self.item(&event["item"], kind == "item.completed")
            }
            "turn.completed" => {
                vec![self.outcome.end(true, std::mem::take(&mut self.last_words), None)]
            }
            "turn.failed" => vec![self.outcome.end(
                false,
                text(&event["error"]["message"]).unwrap_or_default(),
                None,
            )],
            "error" => vec![system("error", text(&event["message"]))],
            other => vec![system(other, None)],
        };
        messages(kinds, event)
    }

    pub(super) fn verdict(&self) -> Option<Result<(), RunError>> {
        self.fault.clone().map(Err).or_else(|| self.outcome.verdict_if_begun())
    }

    fn item(&mut self, item: &Value, is_done: bool) -> Vec<MessageKind> {
        let kind = item["type"].as_str().unwrap_or_default();
        let name = |field: &str| item[field].as_str().unwrap_or_default();
        let (tool, input, output) = match kind {
            "agent_message" if is_done => {
                self.last_words = name("text").into();
                return vec![generation(text(&item["text"]), None, None)];
            }
            "reasoning" if is_done => return vec![generation(None, text(&item["text"]), None)],
            "error" => {
                if name("message").starts_with(CRIPPLED) {
                    self.fault = Some(RunError::new(ErrorKind::Image, name("message")));
                }
                return vec![system("error", text(&item["message"]))];
            }
            "command_execution" => (
                "Bash".into(),
                json!({"command": unwrapped(name("command"))}),
                name("aggregated_output").into(),
            ),
            "file_change" => (
                "Edit".into(),
                json!({"file_path": item["changes"][0]["path"], "changes": item["changes"]}),
                name("status").into(),
            ),
            "collab_tool_call" => {
                (name("tool").into(), json!({"prompt": item["prompt"]}), name("status").into())
            }
            "mcp_tool_call" => {
                let output = text(&item["error"]["message"])
                    .unwrap_or_else(|| content_text(&item["result"]["content"]));
                (
                    format!("mcp__{}__{}", name("server"), name("tool")),
                    item["arguments"].clone(),
                    output,
                )
            }
            "web_search" => ("WebSearch".into(), json!({"query": item["query"]}), String::new()),
            other => return vec![system(other, None)],
        };
        // Some calls show only when they are done.
        let is_new = if is_done {
            !self.running.remove(name("id"))
        } else {
            self.running.insert(name("id").into())
        };
        let call = (is_new || !is_done)
            .then(|| generation(None, None, Some(tool_call(&item["id"], &tool, input))));
        let is_error = matches!(name("status"), "failed" | "declined");
        call.into_iter()
            .chain(is_done.then(|| tool_result(&item["id"], output, is_error)))
            .collect()
    }
}

/// The script of `bash -lc SCRIPT`, as the model wrote it.
fn unwrapped(command: &str) -> String {
    match shlex::split(command).as_deref() {
        Some([_, flag, script]) if matches!(flag.as_str(), "-c" | "-lc") => script.clone(),
        _ => command.into(),
    }
}
