//! A message as one line for a terminal or a log.

use super::{Message, MessageKind, ToolCall};
use crate::text::one_line;

/// What the agent says gets more room than what its tools print.
const SPEECH_CHARS: usize = 2000;
const DETAIL_CHARS: usize = 200;

impl Message {
    /// One line that is safe to print, or `None` for bookkeeping. A subagent's lines are indented.
    pub fn line(&self) -> Option<String> {
        let tagged = |tag: &str, text: &str| format!("[{tag}] {}", one_line(text, DETAIL_CHARS));
        let line = match &self.kind {
            MessageKind::Init { model, tools, .. } => {
                let model =
                    model.as_ref().map(|model| format!("model={model} ")).unwrap_or_default();
                let tools =
                    if tools.is_empty() { String::new() } else { format!("tools={}", tools.len()) };
                tagged("init", &(model + &tools))
            }
            MessageKind::Generation { text, tool_calls, .. } => {
                let said = (!text.trim().is_empty())
                    .then(|| format!("[text] {}", one_line(text, SPEECH_CHARS)));
                let calls = tool_calls.iter().map(|call| tagged("tool_use", &describe(call)));
                said.into_iter().chain(calls).reduce(|line, next| format!("{line} {next}"))?
            }
            MessageKind::ToolResult { content, is_error, .. } => {
                tagged(if *is_error { "tool_error" } else { "tool_output" }, content)
            }
            MessageKind::Result { success: true, num_turns: Some(1), .. } => {
                tagged("result", "done in 1 turn")
            }
            MessageKind::Result { success: true, num_turns: None, .. } => tagged("result", "done"),
            MessageKind::Result { success: true, num_turns: Some(num_turns), .. } => {
                tagged("result", &format!("done in {num_turns} turns"))
            }
            MessageKind::Result { success: false, text, .. } => {
                tagged("result", &format!("failed: {text}"))
            }
            MessageKind::System { subtype, text } if subtype == "stdout" => {
                format!("[stdout] {}", one_line(text.as_ref()?, SPEECH_CHARS))
            }
            MessageKind::System { subtype, text } => {
                tagged("system", &format!("{subtype}: {}", text.as_ref()?))
            }
            MessageKind::ToolProgress { tool_name, elapsed_s, .. } => {
                let elapsed =
                    elapsed_s.map(|seconds| format!(" after {seconds:.0}s")).unwrap_or_default();
                tagged("tool_progress", &format!("{tool_name} is still running{elapsed}"))
            }
            MessageKind::ToolUseSummary { summary, .. } => tagged("summary", summary),
            MessageKind::RateLimit { status, .. } => tagged("rate_limit", status),
        };
        let indent = if self.parent_tool_use_id.is_some() { "  " } else { "" };
        Some(format!("{indent}{}", line.trim_end()))
    }
}

/// The tool, and the argument that says most.
fn describe(call: &ToolCall) -> String {
    let telling = ["command", "file_path", "pattern", "path", "url", "description"];
    match telling.iter().find_map(|name| call.input[name].as_str()) {
        Some(argument) => format!("{}: {argument}", call.name),
        None => format!("{}: {}", call.name, call.input),
    }
}
