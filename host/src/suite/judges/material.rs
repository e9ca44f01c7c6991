//! The variables of a model judge's prompt. What the agent made stands between marks that it cannot write.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use minijinja::context;
use minijinja::value::{Enumerator, Object, Serde};
use serde_json::{Map, Value};

use crate::suite::events;
use crate::suite::template::python_text;
use crate::text;

const MARK: &str = "EVALUATED MATERIAL";

/// Of one variable. A longer one loses its middle, and says so there.
const MAX_BYTES: usize = 200 << 10;

/// A map that is this text where it is printed whole.
#[derive(Debug)]
struct Printable(minijinja::Value, String);

impl Object for Printable {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        self.0.get_item(key).ok().filter(|it| !it.is_undefined())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.0.try_iter().into_iter().flatten().collect())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

pub(super) fn marked(name: &str, text: &str) -> String {
    format!(
        "[BEGIN {MARK}: {name}]\n{}\n[END {MARK}]",
        text::abridge(&text.replace(MARK, "(evaluated material)"), MAX_BYTES)
    )
}

/// Each under a heading.
pub(super) fn files(outputs: &Value) -> String {
    let files = outputs["files"].as_object().into_iter().flatten();
    files
        .map(|(path, content)| {
            format!("### {path}\n\n{}\n\n", content.as_str().unwrap_or("(binary, or too large)"))
        })
        .collect()
}

pub(super) fn variables(outputs: &Value, arguments: &Map<String, Value>) -> minijinja::Value {
    let mut outputs = outputs.clone();
    disarm(&mut outputs);
    let printable =
        |map: &Value, text| minijinja::Value::from_object(Printable(Serde(map).into(), text));
    let fields = |map: &Value| map.as_object().cloned().unwrap_or_default();

    let notes = fields(&outputs["annotations"]).into_iter().map(|(key, value)| {
        match outputs[format!("annotation_{key}_content")].as_str() {
            Some(content) => format!("- **{key}**: {}\n\n{content}\n\n", python_text(&value)),
            None => format!("- **{key}**: {}\n", python_text(&value)),
        }
    });
    let (notes, events) =
        (notes.collect::<String>(), outputs["events"].as_array().map_or(&[][..], Vec::as_slice));
    let calls = || {
        events::calls(events)
            .map(|call| (call["name"].as_str().unwrap_or_default(), &call["input"]))
    };
    let trace = calls().enumerate().map(|(index, (name, input))| {
        format!("{}. {name} {}\n", index + 1, text::abridge(&input.to_string(), 2000))
    });
    let mut counts = BTreeMap::<_, usize>::new();
    calls().for_each(|(name, _)| *counts.entry(name).or_default() += 1);
    let evidence = format!(
        "Tool calls: {counts:?}\nFiles: {:?}",
        fields(&outputs["files"]).keys().collect::<Vec<_>>()
    );
    context! {
        outputs => printable(&outputs, marked("outputs", &files(&outputs))),
        annotations => printable(&outputs["annotations"], notes.clone()),
        annotations_text => notes,
        inputs => Serde(&outputs["inputs"]),
        conversation => marked("conversation", outputs["conversation"].as_str().unwrap_or_default()),
        reasoning => marked("reasoning", &events::said(events, &["thinking", "text"])),
        tool_trace => marked("tool_trace", &trace.collect::<String>()),
        evidence => marked("evidence", &evidence),
        arguments => Serde(arguments),
    }
}

/// For the texts that a prompt picks out by itself.
fn disarm(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(MARK) => {
            *text = text.replace(MARK, "(evaluated material)")
        }
        Value::Array(items) => items.iter_mut().for_each(disarm),
        Value::Object(fields) => fields.values_mut().for_each(disarm),
        _ => {}
    }
}
