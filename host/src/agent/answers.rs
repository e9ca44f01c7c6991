//! A verdict that a model gives by calling a tool. It is taken as the model wrote it, since an agent may
//! bend the input to fit its schema.

use std::collections::VecDeque;

use serde_json::Value;

use crate::Message;
use crate::message::{MessageKind, ToolCall};

const MAX_UNANSWERED: usize = 100;

#[derive(Default)]
pub(crate) struct Answers {
    unanswered: VecDeque<ToolCall>,
    accepted: Vec<Value>,
}

impl Answers {
    pub(crate) fn observe(&mut self, tool: &str, messages: &[Message]) {
        for message in messages {
            match &message.kind {
                MessageKind::Generation { tool_calls, .. }
                    if self.unanswered.len() < MAX_UNANSWERED =>
                {
                    self.unanswered
                        .extend(tool_calls.iter().filter(|call| call.name == tool).cloned());
                }
                MessageKind::ToolResult { tool_use_id, is_error, .. } => {
                    let call = self
                        .unanswered
                        .iter()
                        .position(|call| call.id == *tool_use_id)
                        .and_then(|at| self.unanswered.remove(at));
                    let is_new = |input: &Value| {
                        !is_error && self.accepted.len() < 2 && !self.accepted.contains(input)
                    };
                    self.accepted.extend(call.map(|call| call.input).filter(is_new));
                }
                _ => {}
            }
        }
    }

    /// Two that differ stay a list, which no verdict's schema accepts.
    pub(crate) fn get(&self) -> Option<Value> {
        if self.accepted.len() > 1 {
            Some(self.accepted.clone().into())
        } else {
            self.accepted.first().cloned()
        }
    }
}
