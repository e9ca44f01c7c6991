//! A span, and its attributes in the words of the GenAI conventions and of Langfuse.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use opentelemetry::trace::{
    Event, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{Array, InstrumentationScope, KeyValue, StringValue, Value};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use serde_json::json;

use super::Product;
use crate::message::TokenUsage;
use crate::result::Spending;

/// About what a span takes beside the text of its attributes.
const OVERHEAD_BYTES: usize = 1000;

/// One call, as the gateway saw it.
pub(crate) struct ModelCall {
    /// What [`Trace::answering`](super::Trace::answering) gave for it.
    pub(crate) number: Option<u64>,
    pub(crate) time: Range<SystemTime>,
    pub(crate) provider: &'static str,
    pub(crate) requested: String,
    pub(crate) model: Option<String>,
    pub(crate) reply_id: Option<String>,
    pub(crate) finish_reason: Option<String>,
    pub(crate) tokens: Option<TokenUsage>,
    pub(crate) cost_usd: Option<f64>,
    pub(crate) is_estimate: bool,
    /// Its kind, and what was said.
    pub(crate) fault: Option<(String, String)>,
    /// The subagent that made it, where the request says.
    pub(crate) thread: Option<String>,
}

#[derive(Clone)]
pub(super) struct Span {
    pub(super) trace: TraceId,
    /// The attributes of the whole trace, which every span carries.
    pub(super) shared: Arc<[KeyValue]>,
    pub(super) time: Range<SystemTime>,
    pub(super) event: Option<Box<Event>>,
    /// Whether it is a run's own.
    pub(super) is_root: bool,
    /// The attributes that only MLflow gets.
    pub(super) for_mlflow: Vec<KeyValue>,
    id: SpanId,
    parent: SpanId,
    name: String,
    kind: SpanKind,
    attributes: Vec<KeyValue>,
    status: Status,
}

/// Each process counts from a random start, so that the ids of two do not meet.
pub(super) fn new_id() -> SpanId {
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| getrandom::u64().unwrap_or(1).into());
    SpanId::from(NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Span {
    /// `kind` is Langfuse's word.
    pub(super) fn new(
        name: String,
        kind: &'static str,
        (id, parent): (SpanId, SpanId),
        time: Range<SystemTime>,
    ) -> Self {
        Self {
            trace: TraceId::INVALID,
            shared: Arc::default(),
            time,
            event: None,
            is_root: false,
            for_mlflow: Vec::new(),
            id,
            parent,
            name,
            kind: if kind == "generation" { SpanKind::Client } else { SpanKind::Internal },
            attributes: vec![KeyValue::new("langfuse.observation.type", kind)],
            status: Status::Unset,
        }
    }

    /// One of the conventions' operations, on an agent, a model or a tool.
    pub(super) fn of(
        operation: Operation,
        subject: &str,
        ids: (SpanId, SpanId),
        time: Range<SystemTime>,
    ) -> Self {
        let (operation, kind, key) = match operation {
            Operation::Agent => ("invoke_agent", "agent", "gen_ai.agent.name"),
            Operation::Chat => ("chat", "generation", "gen_ai.request.model"),
            Operation::Tool => ("execute_tool", "tool", "gen_ai.tool.name"),
        };
        let subject = crate::text::one_line(subject, 200);
        let mut span =
            Self::new(format!("{operation} {subject}").trim_end().into(), kind, ids, time);
        span.set("gen_ai.operation.name", operation);
        span.maybe(key, Some(subject).filter(|it| !it.is_empty()));
        span
    }

    pub(super) fn id(&self) -> SpanId {
        self.id
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.attributes.push(KeyValue::new(key, value));
    }

    pub(super) fn maybe(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    /// Under Langfuse's key, and the conventions' if they have one.
    pub(super) fn input(&mut self, key: Option<&'static str>, text: String) {
        self.content(["langfuse.observation.input"].into_iter().chain(key), text);
    }

    pub(super) fn output(&mut self, key: Option<&'static str>, text: String) {
        self.content(["langfuse.observation.output"].into_iter().chain(key), text);
    }

    fn content(&mut self, keys: impl Iterator<Item = &'static str>, text: String) {
        let text = Arc::<str>::from(text);
        keys.for_each(|key| self.set(key, text.clone()));
    }

    pub(super) fn fail(&mut self, kind: String, said: String) {
        self.set("error.type", kind);
        self.set("langfuse.observation.level", "ERROR");
        self.set("langfuse.observation.status_message", said.clone());
        self.status = Status::error(said);
    }

    pub(super) fn reply(
        &mut self,
        id: Option<String>,
        model: Option<String>,
        finish_reason: Option<String>,
    ) {
        self.maybe("gen_ai.response.id", id);
        self.maybe("gen_ai.response.model", model.clone());
        self.maybe("langfuse.observation.model.name", model);
        self.maybe("gen_ai.response.finish_reasons", finish_reason.map(|reason| texts([reason])));
    }

    /// Langfuse adds its figures up, so they must not overlap. The conventions' input includes the cache.
    pub(super) fn usage(&mut self, tokens: TokenUsage) {
        let TokenUsage { input, output, cache_read, cache_write } = tokens;
        let details = format!(
            r#"{{"input":{input},"output":{output},"cache_read_input_tokens":{cache_read},"cache_creation_input_tokens":{cache_write}}}"#
        );
        self.set("langfuse.observation.usage_details", details);
        let counts = [
            ("gen_ai.usage.input_tokens", TokenUsage { output: 0, ..tokens }.total()),
            ("gen_ai.usage.output_tokens", output),
            ("gen_ai.usage.cache_read.input_tokens", cache_read),
            ("gen_ai.usage.cache_write.input_tokens", cache_write),
            // Its older name, which many receivers still read.
            ("gen_ai.usage.cache_creation.input_tokens", cache_write),
        ];
        counts
            .into_iter()
            .for_each(|(key, count)| self.set(key, i64::try_from(count).unwrap_or(i64::MAX)));
    }

    pub(super) fn cost(&mut self, usd: f64) {
        self.cost_for_mlflow(usd);
        self.set("langfuse.observation.cost_details", json!({"total": usd}).to_string());
    }

    /// It would price the tokens by a table of its own.
    fn cost_for_mlflow(&mut self, usd: f64) {
        self.for_mlflow
            .push(KeyValue::new("mlflow.llm.cost", json!({"total_cost": usd}).to_string()));
    }

    /// Langfuse would add a root's figures to those of its generations. MLflow takes the topmost that it
    /// finds, and without a root's would miss every subagent.
    pub(super) fn totals(&mut self, spending: &Spending) {
        self.maybe("langfuse.observation.metadata.cost_usd", spending.cost_usd);
        spending.cost_usd.into_iter().for_each(|usd| self.cost_for_mlflow(usd));
        let Some(tokens) = spending.token_usage else { return };
        self.set("langfuse.observation.metadata.token_usage", json!(tokens).to_string());
        let usage = json!({
            "input_tokens": tokens.total() - tokens.output, "output_tokens": tokens.output, "total_tokens": tokens.total(),
            "cache_read_input_tokens": tokens.cache_read, "cache_creation_input_tokens": tokens.cache_write,
        });
        self.for_mlflow.push(KeyValue::new("mlflow.chat.tokenUsage", usage.to_string()));
    }

    pub(super) fn bytes(&self) -> usize {
        let text = |it: &KeyValue| {
            if let Value::String(text) = &it.value { text.as_str().len() } else { 0 }
        };
        OVERHEAD_BYTES + self.attributes.iter().chain(&*self.shared).map(text).sum::<usize>()
    }

    pub(super) fn finish(self, product: Product, scope: &InstrumentationScope) -> SpanData {
        let Self {
            trace,
            shared,
            time,
            event,
            is_root,
            for_mlflow,
            id,
            parent,
            name,
            kind,
            mut attributes,
            status,
        } = self;
        let parent_span_is_remote = is_root && parent != SpanId::INVALID;
        attributes.extend_from_slice(&shared);
        attributes.extend(for_mlflow.into_iter().filter(|_| product == Product::Mlflow));
        let mut events = SpanEvents::default();
        events.events.extend(event.map(|event| *event));
        SpanData {
            span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: parent,
            parent_span_is_remote,
            span_kind: kind,
            name: name.into(),
            start_time: time.start,
            end_time: time.end.max(time.start),
            attributes,
            dropped_attributes_count: 0,
            events,
            links: SpanLinks::default(),
            status,
            instrumentation_scope: scope.clone(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Agent,
    Chat,
    Tool,
}

pub(super) fn texts(texts: impl IntoIterator<Item = String>) -> Value {
    Value::Array(Array::String(texts.into_iter().map(StringValue::from).collect()))
}
