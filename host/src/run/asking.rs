//! A run that is one call to a model. Its reply is read as an agent's output is, so that it is redacted,
//! saved and traced in the same way.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::verdict;
use super::work::{Pipes, Pulse, Work};
use crate::Message;
use crate::agent::{Answers, Endpoint, Launch, Session};
use crate::gateway::{Direct, Question, Reply};
use crate::message::{MessageKind, ToolCall};
use crate::result::{AgentReport, ErrorKind, RunError};
use crate::sandbox::layout::Layout;

/// In the place of an agent's name.
pub(super) const NAME: &str = "model";

pub(super) async fn ask(
    gateway: Direct,
    question: &Question,
    work: &mut impl Work,
    limit: Duration,
    cancel: &CancellationToken,
) -> Result<(), RunError> {
    let late = |_| {
        RunError::new(
            ErrorKind::Provider,
            format_args!("the model did not answer within {}", humantime::format_duration(limit)),
        )
    };
    let reply =
        cancel.run_until_cancelled(tokio::time::timeout(limit, gateway.ask(question))).await;
    let reply = reply.ok_or_else(verdict::cancelled)?.map_err(late)??;
    let pipes = Pipes {
        input: Box::pin(stream::empty()),
        stdin: Box::new(tokio::io::sink()),
        stdout: Box::new(Cursor::new(format!("{}\n", serde_json::json!(reply)))),
        stderr: Box::new(tokio::io::empty()),
    };
    work.pump(pipes, &watch::Sender::new(Pulse::Working)).await
}

pub(super) struct Asked {
    tool: &'static str,
    report: AgentReport,
}

impl Asked {
    pub(super) fn new(question: &Question) -> Self {
        Self { tool: question.tool, report: AgentReport::default() }
    }
}

impl Session for Asked {
    fn launch(&mut self, _: &Layout, _: Option<&Endpoint>) -> Launch {
        unreachable!("a question has no sandbox")
    }

    fn parse(&mut self, raw: Arc<Value>) -> Vec<Message> {
        let Ok(Reply { id, model, text, tool_calls, stop_reason }) = Reply::deserialize(&*raw)
        else {
            return Vec::new();
        };
        let taken = |call: &ToolCall| MessageKind::ToolResult {
            tool_use_id: call.id.clone(),
            content: String::new(),
            is_error: false,
        };
        let results: Vec<_> = tool_calls.iter().map(taken).collect();
        (self.report.output, self.report.resolved_model) = (Some(text.clone()), model.clone());
        let kind = MessageKind::Generation {
            id,
            model,
            text,
            thinking: String::new(),
            tool_calls,
            usage: None,
            stop_reason,
        };
        let messages: Vec<_> = [kind]
            .into_iter()
            .chain(results)
            .map(|kind| Message { kind, parent_tool_use_id: None, raw: raw.clone() })
            .collect();
        let mut answers = Answers::default();
        answers.observe(self.tool, &messages);
        self.report.structured_output = answers.get();
        messages
    }

    fn verdict(&self) -> Option<Result<(), RunError>> {
        Some(Ok(()))
    }

    fn report(&self) -> AgentReport {
        self.report.clone()
    }
}
