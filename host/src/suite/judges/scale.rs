//! What a model or an agent is to answer, and the check of its answer.

use serde_json::{Value, json};

use crate::suite::file::{self, Feedback};
use crate::text;

#[derive(Clone, Copy)]
pub(super) enum Scale {
    Boolean,
    Number { range: [f64; 2], is_whole: bool },
}

impl Scale {
    pub(super) fn of(written: &file::Judge) -> Self {
        let range = written.score_range.unwrap_or([1.0, 5.0]);
        match written.feedback_type {
            Some(Feedback::Bool) => Self::Boolean,
            feedback => Self::Number {
                range,
                is_whole: feedback != Some(Feedback::Float)
                    && range.iter().all(|it| it.fract() == 0.0),
            },
        }
    }

    pub(super) fn is_boolean(self) -> bool {
        matches!(self, Self::Boolean)
    }

    pub(super) fn range(self) -> Option<[f64; 2]> {
        if let Self::Number { range, .. } = self { Some(range) } else { None }
    }

    /// Its name and its schema.
    pub(super) fn tool(self) -> (&'static str, Value) {
        let (tool, field, kind) = match self {
            Self::Boolean => ("submit_evaluation", "passed", json!({"type": "boolean"})),
            Self::Number { range: [low, high], is_whole } => (
                "submit_score",
                "score",
                json!({"type": if is_whole { "integer" } else { "number" }, "minimum": low, "maximum": high}),
            ),
        };
        (
            tool,
            json!({"type": "object", "properties": {"rationale": {"type": "string"}, field: kind}, "required": ["rationale", field]}),
        )
    }

    /// The number, where a pass is 1, and the rationale.
    pub(super) fn read(self, answer: &Value) -> Result<(f64, String), String> {
        let number = match self {
            Self::Boolean => answer["passed"].as_bool().map(f64::from),
            Self::Number { range: [low, high], .. } => {
                answer["score"].as_f64().filter(|score| (low..=high).contains(score))
            }
        };
        number.zip(answer["rationale"].as_str().map(String::from)).ok_or_else(|| unfit(answer))
    }
}

pub(super) fn unfit(answer: &Value) -> String {
    format!(
        "the model's answer does not fit its schema: {}",
        text::one_line(&answer.to_string(), 300)
    )
}
