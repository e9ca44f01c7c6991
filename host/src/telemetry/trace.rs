//! One run's trace: its identity, its root span, and the way in for all that happens in it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanId, TraceId};
use serde_json::json;

use super::exporter::Item;
use super::span::{ModelCall, Operation, Span, new_id, texts};
use super::tree::{Tree, Veil};
use super::{Outlet, TelemetryOptions};
use crate::environment::Variables;
use crate::result::RunError;
use crate::secret::{Scrubber, random_hex};
use crate::{Message, RunResult, text};

/// Langfuse drops a longer name, tag or value of metadata.
const LABEL_CHARS: usize = 199;

/// What a run is of.
pub(crate) struct Subject<'a> {
    /// `None` for a command.
    pub(crate) agent: Option<&'a str>,
    pub(crate) prompt: &'a str,
    /// A judge never joins another trace, whose cost it would add to.
    pub(crate) is_judge: bool,
}

/// Without telemetry it does nothing.
#[derive(Clone, Default)]
pub(crate) struct Trace(Option<Arc<Mutex<Open>>>);

struct Open {
    outlet: Outlet,
    id: TraceId,
    shared: Arc<[KeyValue]>,
    root: Span,
    tree: Tree,
    veil: Veil,
}

/// The root span of a trace that is one run's own. Scores tell by this whether it is.
pub(super) fn root_of(trace: TraceId) -> SpanId {
    SpanId::from_bytes(std::array::from_fn(|at| trace.to_bytes()[at]))
}

/// A W3C `traceparent`.
fn parent(text: &str) -> Option<(TraceId, SpanId)> {
    let [_version, trace, span, _flags] = text.split('-').take(4).collect::<Vec<_>>()[..] else {
        return None;
    };
    let ids = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
    (trace.len() == 32 && span.len() == 16 && ids.0 != TraceId::INVALID && ids.1 != SpanId::INVALID)
        .then_some(ids)
}

impl Trace {
    /// Puts its ids into the result.
    pub(crate) fn begin(
        outlet: Outlet,
        subject: &Subject<'_>,
        options: &TelemetryOptions,
        (variables, scrubber): (&Variables<'_>, &Scrubber),
        result: &mut RunResult,
    ) -> Self {
        let given = variables.get("TRACEPARENT").filter(|_| !subject.is_judge).map(parent);
        if given == Some(None) {
            result
                .warnings
                .push("TRACEPARENT is not valid, so the run has a trace of its own".into());
        }
        let own = TraceId::from_hex(&random_hex::<16>()).unwrap_or(TraceId::INVALID);
        let (id, parent) = given.flatten().unwrap_or((own, SpanId::INVALID));
        let (ids, now, veil) =
            ((root_of(own), parent), SystemTime::now(), Veil(options.redact == Some(true)));
        (result.trace_id, result.span_id) = (Some(id.to_string()), Some(ids.0.to_string()));

        result.trace_is_redacted = veil.0;

        let mut root = match subject.agent {
            Some(agent) => Span::of(Operation::Agent, agent, ids, now..now),
            None => Span::new("exec".into(), "span", ids, now..now),
        };
        let prompt = scrubber.text(subject.prompt);
        root.input(None, veil.show(&prompt));

        let label = |text: &str| text::one_line(&scrubber.text(text), LABEL_CHARS);
        let name = label(options.trace_name.as_deref().unwrap_or(root.name()));
        let named = [
            ("langfuse.trace.name", Some(name.as_str())),
            ("user.id", options.trace_user.as_deref()),
            ("session.id", Some(options.trace_session.as_deref().unwrap_or(&result.run_id))),
            ("langfuse.version", options.trace_version.as_deref()),
            ("langfuse.release", variables.get("LANGFUSE_RELEASE")),
            ("langfuse.environment", variables.get("LANGFUSE_TRACING_ENVIRONMENT")),
        ];
        let tags: Vec<_> = options.trace_tags.iter().flatten().map(|tag| label(tag)).collect();
        let metadata: Vec<_> =
            options.trace_metadata.iter().map(|(key, value)| (label(key), label(value))).collect();
        let shared = named
            .into_iter()
            .filter_map(|(key, value)| Some(KeyValue::new(key, Arc::<str>::from(label(value?)))))
            .chain(
                (!tags.is_empty())
                    .then(|| KeyValue::new("langfuse.trace.tags", texts(tags.clone()))),
            )
            .chain(metadata.iter().map(|(key, value)| {
                KeyValue::new(format!("langfuse.trace.metadata.{key}"), value.clone())
            }))
            .collect();
        let version = options.trace_version.iter().map(|it| ("version".into(), label(it)));
        let flags = tags.into_iter().map(|tag| (tag, "true".into()));
        let tags = flags.chain(version).chain(metadata).chain([("mlflow.traceName".into(), name)]);
        root.for_mlflow.extend(
            tags.map(|(key, value)| KeyValue::new(format!("mlflow.traceTag.{key}"), value)),
        );
        root.is_root = true;

        let tree = Tree::new(ids.0, subject.agent.map(|_| prompt.as_str()), veil);
        Self(Some(Arc::new(Mutex::new(Open { outlet, id, shared, root, tree, veil }))))
    }

    pub(crate) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Gives this work a span of its own.
    pub(crate) async fn phase<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        let (began, outcome) = (SystemTime::now(), work.await);
        self.with(|open| {
            let mut span = Span::new(
                name.into(),
                "span",
                (new_id(), open.root.id()),
                began..SystemTime::now(),
            );
            // The root has its words, once they are scrubbed.
            outcome
                .as_ref()
                .err()
                .into_iter()
                .for_each(|error| span.fail(word(error), format!("{name} failed")));
            open.tree.phase(span);
        });
        outcome
    }

    pub(crate) fn messages(&self, messages: &[Message]) {
        self.with(|open| {
            let now = SystemTime::now();
            messages.iter().for_each(|message| open.tree.message(message, now));
        });
    }

    /// The gateway has begun to answer the main agent. Gives the call's number.
    pub(crate) fn answering(&self) -> Option<u64> {
        self.with(|open| open.tree.answering())
    }

    pub(crate) fn call(&self, call: ModelCall) {
        self.with(|open| open.tree.call(call));
    }

    /// The result has been scrubbed.
    pub(crate) fn end(&self, result: &RunResult) {
        self.with(|Open { root, tree, veil, .. }| {
            root.time.end = SystemTime::now();
            tree.end(root.time.end);
            let output = result
                .report
                .structured_output
                .as_ref()
                .map(ToString::to_string)
                .or(result.report.output.clone());
            output.iter().for_each(|output| root.output(None, veil.show(output)));
            result.error.iter().for_each(|error| root.fail(word(error), veil.show(&error.message)));
            root.maybe(
                "gen_ai.conversation.id",
                result.report.session_id.as_ref().map(|it| text::one_line(it, 200)),
            );
            root.maybe("gen_ai.request.model", result.requested_model.clone());
            root.set("langfuse.observation.metadata.run_id", result.run_id.clone());
            root.set("langfuse.observation.metadata.status", result.status.to_string());
            root.totals(&result.spending);
            tree.spans.push(root.clone());
        });
        self.with(|open| open.outlet.hurry());
    }

    /// Sends the spans that this ends.
    fn with<T>(&self, change: impl FnOnce(&mut Open) -> T) -> Option<T> {
        let open = &mut *self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = change(open);
        let placed = |mut span: Span| {
            (span.trace, span.shared) = (open.id, open.shared.clone());
            Item::Span(span)
        };
        if !open.tree.spans.is_empty() {
            open.outlet.send(open.tree.spans.drain(..).map(placed).collect());
        }
        Some(outcome)
    }
}

fn word(error: &RunError) -> String {
    json!(error.kind).as_str().unwrap_or_default().into()
}
