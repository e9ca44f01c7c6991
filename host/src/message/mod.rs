//! What an agent says, in the same shape for every agent.

mod line;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::secret::Scrubber;

/// One thing that an agent did or said. Secrets have been scrubbed from all of it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Message {
    /// What it is.
    #[serde(flatten)]
    pub kind: MessageKind,
    /// For a subagent's message, the tool call that started the subagent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_tool_use_id: Option<String>,
    /// The agent's own event. One event can give several messages. A line that is not JSON is a
    /// string here.
    pub raw: Arc<Value>,
}

impl Message {
    /// Applies the user's redactors to what was said and done. `raw` has been through them.
    pub(crate) fn redact(&mut self, redactors: &Scrubber, raw: &Arc<Value>) {
        self.raw = raw.clone();
        let texts = match &mut self.kind {
            MessageKind::Generation { text, thinking, tool_calls, .. } => {
                tool_calls.iter_mut().for_each(|call| _ = redactors.json(&mut call.input));
                vec![text, thinking]
            }
            MessageKind::ToolResult { content: text, .. }
            | MessageKind::Result { text, .. }
            | MessageKind::ToolUseSummary { summary: text, .. } => vec![text],
            MessageKind::System { text, .. } => text.iter_mut().collect(),
            MessageKind::Init { .. }
            | MessageKind::ToolProgress { .. }
            | MessageKind::RateLimit { .. } => Vec::new(),
        };
        texts.into_iter().for_each(|text| _ = redactors.in_place(text));
    }
}

/// The kinds of message. In JSON the kind is the field `type`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum MessageKind {
    /// A session has begun. An agent may repeat this before a later turn.
    Init {
        /// The agent's name for the session.
        session_id: Option<String>,
        /// The model that it will ask for.
        model: Option<String>,
        /// The tools that it has.
        #[serde(default)]
        tools: Vec<String>,
    },
    /// Output of the model. One reply can arrive as several of these with the same `id`, so that
    /// a tool call shows before its tool has finished.
    Generation {
        /// The reply that this belongs to.
        id: Option<String>,
        /// The model that gave it.
        model: Option<String>,
        /// What it said.
        #[serde(default)]
        text: String,
        /// What it thought.
        #[serde(default)]
        thinking: String,
        /// The tools that it called.
        #[serde(default)]
        tool_calls: Vec<ToolCall>,
        /// The reply's usage so far. Count the last for each `id`, never their sum.
        usage: Option<TokenUsage>,
        /// Why the reply ended, where the agent says.
        stop_reason: Option<String>,
    },
    /// What a tool gave back.
    ToolResult {
        /// The call that it answers.
        tool_use_id: String,
        /// Its text.
        #[serde(default)]
        content: String,
        /// Whether the tool failed.
        #[serde(default)]
        is_error: bool,
    },
    /// The agent's own verdict on a turn. The run's is in [`RunResult`](crate::RunResult).
    Result {
        /// Whether the agent says that it finished.
        success: bool,
        /// Its last words, or its error.
        #[serde(default)]
        text: String,
        /// The model replies so far, where the agent says.
        num_turns: Option<u64>,
    },
    /// Anything else: retries, denials, background tasks, and whatever is not understood.
    System {
        /// The agent's name for the event, or `not_json` or `cut` for a line that is not one.
        subtype: String,
        /// What a person should know of it. Bookkeeping has none.
        text: Option<String>,
    },
    /// A tool is still running.
    ToolProgress {
        /// The call.
        tool_use_id: String,
        /// The tool.
        tool_name: String,
        /// How long it has run.
        elapsed_s: Option<f64>,
    },
    /// A summary of some tool calls.
    ToolUseSummary {
        /// The summary.
        summary: String,
        /// The calls.
        tool_use_ids: Vec<String>,
    },
    /// The provider has told the agent of a rate limit.
    RateLimit {
        /// The provider's word for the state, such as `rejected`.
        status: String,
        /// When the limit ends, in seconds since 1970.
        resets_at: Option<u64>,
    },
}

/// A model's call to a tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    /// What its result refers to it by.
    pub id: String,
    /// The tool.
    pub name: String,
    /// The arguments.
    pub input: Value,
}

/// Tokens, in four groups that do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TokenUsage {
    /// Input that was neither read from the cache nor written to it.
    pub input: u64,
    /// Output.
    pub output: u64,
    /// Input read from the cache.
    pub cache_read: u64,
    /// Input written to the cache.
    pub cache_write: u64,
}

impl TokenUsage {
    /// All four groups together.
    pub fn total(self) -> u64 {
        [self.output, self.cache_read, self.cache_write]
            .into_iter()
            .fold(self.input, u64::saturating_add)
    }
}

impl std::ops::Add for TokenUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            output: self.output.saturating_add(other.output),
            cache_read: self.cache_read.saturating_add(other.cache_read),
            cache_write: self.cache_write.saturating_add(other.cache_write),
        }
    }
}
