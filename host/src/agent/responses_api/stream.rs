//! The events of a streamed response whose shell runs at the provider.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Message;
use crate::agent::event::{
    Outcome, content_text, generation, items, messages, system, text, texts, tool_call, tool_result,
};
use crate::message::MessageKind;
use crate::result::RunError;

/// The types of the driver's own events.
pub(super) const FAULT: &str = "cofferdam.fault";
pub(super) const FETCHED: &str = "cofferdam.fetched";
pub(super) const WARNING: &str = "cofferdam.warning";

const MAX_WARNINGS: usize = 50;

#[derive(Default)]
pub(super) struct Stream {
    pub(super) outcome: Outcome,
    pub(super) warnings: Vec<String>,
    /// Whether the model has begun, and its files have yet to come back.
    pub(super) owes_files: bool,
    last_words: String,
}

impl Stream {
    pub(super) fn parse(&mut self, event: &Arc<Value>) -> Vec<Message> {
        let response = &event["response"];
        let kind = match event["type"].as_str().unwrap_or_default() {
            FETCHED => {
                self.owes_files = false;
                return Vec::new();
            }
            "response.created" => {
                self.owes_files = true;
                self.outcome.begin(&response["id"], text(&response["model"]), vec!["Bash".into()])
            }
            "response.output_item.done" => self.item(&event["item"]),
            "response.completed" if response["status"] == "completed" => {
                self.outcome.end(true, std::mem::take(&mut self.last_words), None)
            }
            "response.completed" | "response.incomplete" | "response.failed" | "error" => {
                let reasons = [
                    &response["error"]["message"],
                    &response["incomplete_details"]["reason"],
                    &event["message"],
                    &response["status"],
                ];
                self.outcome.end(
                    false,
                    reasons.into_iter().find_map(text).unwrap_or_default(),
                    None,
                )
            }
            FAULT => {
                self.outcome.verdict = RunError::deserialize(&event["error"]).ok().map(Err);
                system("error", text(&event["error"]["message"]))
            }
            WARNING => {
                self.warnings
                    .extend(text(&event["message"]).filter(|_| self.warnings.len() < MAX_WARNINGS));
                system("warning", None)
            }
            other => system(other, None),
        };
        messages([kind], event)
    }

    fn item(&mut self, item: &Value) -> MessageKind {
        match item["type"].as_str().unwrap_or_default() {
            "message" => {
                let said = items(&item["content"])
                    .filter_map(|part| text(&part["text"]).or_else(|| text(&part["refusal"])));
                self.last_words = said.collect::<Vec<_>>().join("\n");
                generation(Some(self.last_words.clone()), None, None)
            }
            "reasoning" => generation(None, Some(content_text(&item["summary"])), None),
            "shell_call" => {
                let input = json!({"command": texts(&item["action"]["commands"]).join("\n")});
                generation(None, None, Some(tool_call(&item["call_id"], "Bash", input)))
            }
            "shell_call_output" => {
                let printed = items(&item["output"])
                    .flat_map(|it| [&it["stdout"], &it["stderr"]])
                    .filter_map(text)
                    .collect();
                tool_result(
                    &item["call_id"],
                    printed,
                    items(&item["output"]).any(|it| it["outcome"]["exit_code"] != 0),
                )
            }
            other => system(other, None),
        }
    }
}
