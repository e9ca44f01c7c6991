//! The format's built-in judges that need no model.

use serde_json::{Map, Value};

use super::Answer;
use crate::suite::events;

#[derive(Clone, Copy)]
pub(super) enum Builtin {
    CostBudget,
    ConsultedDocs,
    ToolCallValidation,
}

impl Builtin {
    /// It may have its category before it, as in `efficiency/cost_budget`.
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.rsplit('/').next()? {
            "cost_budget" => Some(Self::CostBudget),
            "consulted_docs" => Some(Self::ConsultedDocs),
            "tool_call_validation" => Some(Self::ToolCallValidation),
            _ => None,
        }
    }

    pub(super) fn score(self, arguments: &Map<String, Value>, outputs: &Value) -> Answer {
        let number = |name, usual| {
            arguments
                .get(name)
                .map_or(Ok(usual), |it| it.as_f64().ok_or(format!("its {name} must be a number")))
        };
        let events = outputs["events"].as_array().map_or(&[][..], Vec::as_slice);
        let (passed, rationale) = match self {
            Self::CostBudget => {
                let (limit, cost) = (number("max_cost_usd", 1.0)?, outputs["cost_usd"].as_f64());
                cost.map_or((false, "the cost is not known".into()), |usd| {
                    (usd <= limit, format!("${usd:.4} of ${limit}"))
                })
            }
            Self::ToolCallValidation => {
                let failed: Vec<_> = events
                    .iter()
                    .filter(|it| it["is_error"] == true)
                    .map(|it| it["tool_name"].as_str().unwrap_or("a tool"))
                    .collect();
                (
                    failed.is_empty(),
                    if failed.is_empty() {
                        "no call failed".into()
                    } else {
                        format!("calls that failed: {}", failed.join(", "))
                    },
                )
            }
            Self::ConsultedDocs => {
                let expected: Vec<_> = texts(&outputs["annotations"]["expected_files"]).collect();
                let missed = unread(&expected, events, arguments);
                let coverage = if expected.is_empty() {
                    1.0
                } else {
                    (expected.len() - missed.len()) as f64 / expected.len() as f64
                };
                (
                    coverage >= number("min_coverage", 0.8)?,
                    format!(
                        "{} of {} files were not read: {}",
                        missed.len(),
                        expected.len(),
                        missed.join(", ")
                    ),
                )
            }
        };
        Ok((passed.into(), rationale))
    }
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn unread<'a>(
    expected: &[&'a str],
    events: &[Value],
    arguments: &Map<String, Value>,
) -> Vec<&'a str> {
    let argument = |name| arguments.get(name).unwrap_or(&Value::Null);
    let counted = events.iter().filter(|event| {
        *argument("include_subagents") != false || event["parent_tool_use_id"].is_null()
    });
    let read = events::calls(counted).filter_map(|call| match call["name"].as_str()? {
        "Read" => call["input"]["file_path"].as_str().or(call["input"]["path"].as_str()),
        "Grep" if *argument("include_grep") != false => call["input"]["path"].as_str(),
        _ => None,
    });
    let read: Vec<_> =
        read.chain(texts(argument("preloaded_files"))).map(std::path::Path::new).collect();
    let was_read = |wanted: &str| {
        let wanted = std::path::Path::new(wanted.trim_start_matches("./"));
        read.iter().any(|path| match argument("match").as_str() {
            Some("exact") => *path == wanted,
            Some("basename") => path.file_name() == wanted.file_name(),
            _ => path.ends_with(wanted),
        })
    };
    expected.iter().copied().filter(|wanted| !was_read(wanted)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_looks_at_what_really_happened() {
        let read = |path| json!({"name": "Read", "input": {"file_path": path}});
        let events = json!([{"tools": [read("/workspace/docs/a.md"), read("/workspace/mydocs/b.md")]}, {"is_error": true, "tool_name": "Bash"}]);
        let outputs = json!({"events": events, "cost_usd": 0.5, "annotations": {"expected_files": ["docs/a.md", "docs/b.md"]}});
        let passes = |name, arguments: Value| {
            Builtin::named(name).unwrap().score(arguments.as_object().unwrap(), &outputs).unwrap().0
                == true
        };
        assert!(
            passes("efficiency/cost_budget", json!({}))
                && !passes("cost_budget", json!({"max_cost_usd": 0.4}))
        );
        assert!(
            !passes("consulted_docs", json!({}))
                && passes("consulted_docs", json!({"match": "basename"}))
        );
        assert!(!passes("tool_call_validation", json!({})));
    }
}
