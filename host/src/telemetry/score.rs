//! A score on a run's trace, in the form of each destination.

use std::time::SystemTime;

use opentelemetry::KeyValue;
use opentelemetry::trace::{Event, SpanId, TraceId};
use serde_json::{Value, json};

use super::span::{Span, new_id};
use crate::RunResult;
use crate::secret::random_hex;

/// A number for a finished run.
#[derive(Debug, Clone, PartialEq)]
pub struct Score {
    /// What it measures.
    pub name: String,
    /// It must be finite.
    pub value: f64,
    /// Why.
    pub comment: Option<String>,
}

#[derive(Clone)]
pub(super) struct Posted {
    score: Score,
    trace: TraceId,
    span: SpanId,
    judge: Option<String>,
}

impl Posted {
    pub(super) fn new(score: Score, run: &RunResult, judge: Option<&str>) -> Option<Self> {
        let (trace, span) = (
            TraceId::from_hex(run.trace_id.as_ref()?).ok()?,
            SpanId::from_hex(run.span_id.as_ref()?).ok()?,
        );
        Some(Self { score, trace, span, judge: judge.map(String::from) })
    }

    pub(super) fn bytes(&self) -> usize {
        self.score.name.len() + self.score.comment.as_ref().map_or(0, String::len)
    }

    /// The run's span, where the trace is one of CI's and may hold other runs.
    fn part(&self) -> Option<String> {
        (self.span != super::trace::root_of(self.trace)).then(|| self.span.to_string())
    }

    pub(super) fn for_langfuse(&self) -> (String, Value) {
        let Score { name, value, comment } = &self.score;
        let mut body = json!({"id": random_hex::<16>(), "traceId": self.trace.to_string(), "name": name, "value": value, "dataType": "NUMERIC"});
        comment.iter().for_each(|comment| body["comment"] = json!(comment));
        self.part().iter().for_each(|span| body["observationId"] = json!(span));
        self.judge.iter().for_each(|model| body["metadata"] = json!({"judge": model}));
        ("/api/public/scores".into(), body)
    }

    pub(super) fn for_mlflow(&self) -> (String, Value) {
        let (Score { name, value, comment }, trace) = (&self.score, format!("tr-{}", self.trace));
        let (kind, source) =
            self.judge.as_deref().map_or(("CODE", "cofferdam"), |model| ("LLM_JUDGE", model));
        let assessment = json!({
            "trace_id": trace, "span_id": self.part(), "assessment_name": name, "feedback": {"value": value}, "rationale": comment,
            "source": {"source_type": kind, "source_id": source},
        });
        (format!("/api/3.0/mlflow/traces/{trace}/assessments"), json!({"assessment": assessment}))
    }

    pub(super) fn span(self) -> Span {
        let (Score { name, value, comment }, now) = (self.score, SystemTime::now());
        let mut span =
            Span::new(format!("score {name}"), "evaluator", (new_id(), self.span), now..now);
        let told = [
            KeyValue::new("gen_ai.evaluation.name", name),
            KeyValue::new("gen_ai.evaluation.score.value", value),
        ];
        let told = told
            .into_iter()
            .chain(comment.map(|it| KeyValue::new("gen_ai.evaluation.explanation", it)));
        span.event = Some(Box::new(Event::new("gen_ai.evaluation.result", now, told.collect(), 0)));
        span.trace = self.trace;
        span
    }
}
