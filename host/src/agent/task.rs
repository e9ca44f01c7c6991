//! A prompt, and the ways in which a program can take part in the run.

use std::collections::BTreeMap;
use std::fmt::Display;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use serde_json::Value;

use crate::Message;
use crate::message::ToolCall;

pub(crate) type OnMessage = Box<dyn FnMut(&Message) -> Result<(), String> + Send>;
pub(super) type OnToolCall = Box<dyn FnMut(ToolCall) -> BoxFuture<'static, Decision> + Send>;

/// What an agent is asked to do. Any text converts into one.
pub struct Task {
    pub(crate) prompt: String,
    pub(crate) verdict_schema: Option<Value>,
    pub(crate) on_message: Option<OnMessage>,
    pub(crate) on_tool_call: Option<OnToolCall>,
    pub(crate) follow_ups: Option<BoxStream<'static, String>>,
}

/// What becomes of a tool call.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Decision {
    /// It goes on, under the run's rules. A question gets the run's answers.
    Proceed,
    /// It goes on with this input.
    Rewrite(Value),
    /// It does not run, and the model is told this.
    Deny(String),
    /// For `AskUserQuestion`: answers, by the text of their questions.
    Answer(BTreeMap<String, String>),
}

impl Task {
    /// With a skill, the prompt is its arguments, and may be empty.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self {
            prompt: prompt.into(),
            verdict_schema: None,
            on_message: None,
            on_tool_call: None,
            follow_ups: None,
        }
    }

    /// Is given each message. An error stops the agent, and the result is partial. It must not block.
    #[must_use]
    pub fn on_message<E: Display>(
        self,
        mut callback: impl FnMut(&Message) -> Result<(), E> + Send + 'static,
    ) -> Self {
        Self {
            on_message: Some(Box::new(move |message| {
                callback(message).map_err(|error| error.to_string())
            })),
            ..self
        }
    }

    /// Decides on each tool call before it runs, one at a time. Its input has been scrubbed of secrets.
    #[must_use]
    pub fn on_tool_call<F: Future<Output = Decision> + Send + 'static>(
        self,
        mut callback: impl FnMut(ToolCall) -> F + Send + 'static,
    ) -> Self {
        Self { on_tool_call: Some(Box::new(move |call| callback(call).boxed())), ..self }
    }

    /// Further prompts, each sent when the one before it is done. The run lasts until the stream ends.
    #[must_use]
    pub fn follow_ups(self, prompts: impl Stream<Item = String> + Send + 'static) -> Self {
        Self { follow_ups: Some(prompts.boxed()), ..self }
    }
}

impl<T: Into<String>> From<T> for Task {
    fn from(prompt: T) -> Self {
        Self::new(prompt)
    }
}
