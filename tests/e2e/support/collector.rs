//! A server on loopback that stands in for Langfuse or an OTLP collector, and decodes what it is sent.

use std::collections::BTreeMap;
use std::ops::Deref;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use prost::Message;
use serde_json::Value;

use super::model::{Server, write_head};

pub(crate) const SECRET_KEY: &str = "sk-lf-canary-5d1e8b2a";

pub(crate) struct Collector(pub(crate) Server);

#[derive(Debug, Clone)]
pub(crate) struct Span {
    pub(crate) name: String,
    pub(crate) trace: String,
    pub(crate) id: String,
    pub(crate) parent: String,
    pub(crate) start: u64,
    /// With those of its resource and its events.
    pub(crate) attributes: BTreeMap<String, Value>,
}

impl Span {
    pub(crate) fn get(&self, key: &str) -> Value {
        self.attributes.get(key).cloned().unwrap_or_default()
    }

    /// An attribute that is JSON text.
    pub(crate) fn json(&self, key: &str) -> Value {
        self.get(key).as_str().map_or(Value::Null, |text| text.parse().unwrap())
    }
}

impl Deref for Collector {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Collector {
    pub(crate) fn start() -> Self {
        Self(Server::start(|_, stream| write_head(stream, "200 OK", "content-length: 0")))
    }

    pub(crate) fn as_langfuse(&self) -> [(&str, &str); 3] {
        [
            ("LANGFUSE_BASE_URL", &self.url),
            ("LANGFUSE_PUBLIC_KEY", "pk-lf-1"),
            ("LANGFUSE_SECRET_KEY", SECRET_KEY),
        ]
    }

    pub(crate) fn as_otlp(&self) -> [(&str, &str); 1] {
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)]
    }

    pub(crate) fn scores(&self) -> Vec<Value> {
        self.requests()
            .into_iter()
            .filter(|it| it.head.starts_with("POST /api/public/scores "))
            .map(|it| it.body)
            .collect()
    }

    /// In the order in which they began.
    pub(crate) fn spans(&self) -> Vec<Span> {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let requests = self.requests().into_iter().filter(|it| it.head.contains("/v1/traces "));
        let mut spans = Vec::new();
        for group in requests
            .flat_map(|it| ExportTraceServiceRequest::decode(&*it.bytes).unwrap().resource_spans)
        {
            for span in group.scope_spans.into_iter().flat_map(|it| it.spans) {
                let of_events = span.events.into_iter().flat_map(|it| it.attributes);
                let all = group
                    .resource
                    .clone()
                    .unwrap()
                    .attributes
                    .into_iter()
                    .chain(span.attributes)
                    .chain(of_events);
                spans.push(Span {
                    name: span.name,
                    trace: hex(&span.trace_id),
                    id: hex(&span.span_id),
                    parent: hex(&span.parent_span_id),
                    start: span.start_time_unix_nano,
                    attributes: all
                        .map(|KeyValue { key, value, .. }| (key, plain(value.unwrap())))
                        .collect(),
                });
            }
        }
        spans.sort_by_key(|span| span.start);
        spans
    }

    pub(crate) fn span(&self, name: &str) -> Span {
        self.spans()
            .into_iter()
            .find(|it| it.name == name)
            .unwrap_or_else(|| panic!("no {name} in {}", tree(&self.spans(), "")))
    }
}

/// The names below this span, each with those below it in brackets.
pub(crate) fn tree(spans: &[Span], parent: &str) -> String {
    let children = spans.iter().filter(|span| span.parent == parent);
    children
        .map(|span| format!("{}[{}]", span.name, tree(spans, &span.id)).replace("[]", ""))
        .collect::<Vec<_>>()
        .join(", ")
}

fn plain(value: AnyValue) -> Value {
    match value.value.unwrap() {
        any_value::Value::StringValue(text) => text.into(),
        any_value::Value::IntValue(number) => number.into(),
        any_value::Value::DoubleValue(number) => number.into(),
        any_value::Value::BoolValue(flag) => flag.into(),
        any_value::Value::ArrayValue(list) => list.values.into_iter().map(plain).collect(),
        other => panic!("{other:?}"),
    }
}
