//! What the parsers share. They take every field as optional, since the formats change often.

use std::sync::Arc;

use serde_json::Value;

use crate::Message;
use crate::message::{MessageKind, TokenUsage, ToolCall};
use crate::result::{ErrorKind, RunError};

const REASON_CHARS: usize = 1000;

pub(super) fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

pub(super) fn texts(value: &Value) -> Vec<String> {
    items(value).filter_map(text).collect()
}

pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A string, or the text of a list of blocks, with others named.
pub(super) fn content_text(content: &Value) -> String {
    let block = |block: &Value| {
        text(&block["text"])
            .unwrap_or_else(|| format!("[{}]", block["type"].as_str().unwrap_or("block")))
    };
    text(content).unwrap_or_else(|| items(content).map(block).collect::<Vec<_>>().join("\n"))
}

/// The text of the blocks of one type, each of which has it in a field of that name.
pub(super) fn joined(content: &Value, kind: &str) -> String {
    items(content)
        .filter(|block| block["type"] == kind)
        .filter_map(|block| block[kind].as_str())
        .collect::<Vec<_>>()
        .join("\n")
}

/// By the names of its input, output, cache reads and cache writes.
pub(super) fn tokens(usage: &Value, names: [&str; 4]) -> Option<TokenUsage> {
    let [input, output, cache_read, cache_write] =
        names.map(|name| usage[name].as_u64().unwrap_or(0));
    usage.is_object().then_some(TokenUsage { input, output, cache_read, cache_write })
}

pub(super) fn tool_call(id: &Value, name: &str, input: Value) -> ToolCall {
    ToolCall { id: text(id).unwrap_or_default(), name: name.into(), input }
}

/// For an agent that says nothing of the reply that it was a part of.
pub(super) fn generation(
    text: Option<String>,
    thinking: Option<String>,
    call: Option<ToolCall>,
) -> MessageKind {
    MessageKind::Generation {
        id: None,
        model: None,
        text: text.unwrap_or_default(),
        thinking: thinking.unwrap_or_default(),
        tool_calls: call.into_iter().collect(),
        usage: None,
        stop_reason: None,
    }
}

pub(super) fn tool_result(id: &Value, content: String, is_error: bool) -> MessageKind {
    MessageKind::ToolResult { tool_use_id: text(id).unwrap_or_default(), content, is_error }
}

pub(super) fn system(subtype: &str, text: Option<String>) -> MessageKind {
    MessageKind::System {
        subtype: if subtype.is_empty() { "unknown" } else { subtype }.into(),
        text,
    }
}

pub(super) fn messages(
    kinds: impl IntoIterator<Item = MessageKind>,
    event: &Arc<Value>,
) -> Vec<Message> {
    kinds
        .into_iter()
        .map(|kind| Message { kind, parent_tool_use_id: None, raw: event.clone() })
        .collect()
}

/// The verdict in a result message.
pub(super) fn verdict(success: bool, said: &str) -> Result<(), RunError> {
    let reason = if said.is_empty() { "the agent failed and gave no reason" } else { said };
    if success {
        Ok(())
    } else {
        Err(RunError::new(ErrorKind::Agent, crate::text::one_line(reason, REASON_CHARS)))
    }
}

/// The end of a run, as most agents tell it.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) report: crate::result::AgentReport,
    pub(super) verdict: Option<Result<(), RunError>>,
}

impl Outcome {
    pub(super) fn begin(
        &mut self,
        session_id: &Value,
        model: Option<String>,
        tools: Vec<String>,
    ) -> MessageKind {
        (self.verdict, self.report.session_id) = (None, text(session_id));
        MessageKind::Init { session_id: text(session_id), model, tools }
    }

    /// For an agent that tells of its start before all else. One that never did has not been tested.
    pub(super) fn verdict_if_begun(&self) -> Option<Result<(), RunError>> {
        let unstarted = || Some(Err(RunError::new(ErrorKind::Setup, "the agent did not start")));
        if self.report.session_id.is_some() {
            self.verdict.clone()
        } else {
            self.verdict.clone().or_else(unstarted)
        }
    }

    pub(super) fn end(
        &mut self,
        success: bool,
        text: String,
        num_turns: Option<u64>,
    ) -> MessageKind {
        (self.verdict, self.report.output) =
            (Some(verdict(success, &text)), success.then(|| text.clone()));
        MessageKind::Result { success, text, num_turns }
    }
}
