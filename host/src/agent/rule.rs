//! Rules about tool calls and questions, as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::message::ToolCall;
use crate::value::as_in_flags;

/// The tools whose rules take a path.
const ON_FILES: [&str; 6] = ["Read", "Grep", "Glob", "Edit", "Write", "NotebookEdit"];

/// As text it is `TOOL` or `TOOL(PATTERN)`, in Claude Code's way. In a file it may also be
/// `{ path = "…", tools = ["…"] }`, which stands for one such rule for each tool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolRule(pub(super) Vec<Rule>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Rule {
    pub(super) tool: String,
    pub(super) pattern: Option<String>,
}

pub(super) enum Place {
    Relative(String),
    Absolute(String),
}

impl Rule {
    fn parse(text: &str) -> Option<Self> {
        let (tool, pattern) = match text.trim().split_once('(') {
            Some((tool, rest)) => (
                tool.trim(),
                Some(Some(rest.strip_suffix(')')?.trim()).filter(|it| !it.is_empty())?),
            ),
            None => (text.trim(), None),
        };
        let is_name = !tool.is_empty()
            && tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-*".contains(c));
        is_name.then(|| Self { tool: tool.into(), pattern: pattern.map(String::from) })
    }

    /// Its path, where a folder stands for all that is in it.
    fn path(&self) -> Option<String> {
        let path = self.pattern.as_ref().filter(|_| ON_FILES.contains(&self.tool.as_str()))?;
        Some(if path.ends_with('/') { format!("{path}**") } else { path.clone() })
    }

    /// The ways to read its path, the narrowest first. `//` starts an absolute one. One `/` means the
    /// project to Claude Code and the root to most people, so a denial takes both.
    pub(super) fn places(&self) -> Vec<Place> {
        let Some(path) = self.path() else { return Vec::new() };
        match path.strip_prefix('/') {
            Some(rest) if rest.starts_with('/') => vec![Place::Absolute(rest.into())],
            Some(_) => vec![Place::Relative(format!(".{path}")), Place::Absolute(path)],
            None => vec![Place::Relative(path)],
        }
    }

    /// Whether a tool on files only reads them.
    pub(super) fn reads(&self) -> bool {
        ON_FILES[..3].contains(&self.tool.as_str())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tool)?;
        self.pattern.iter().try_for_each(|pattern| write!(f, "({pattern})"))
    }
}

impl ToolRule {
    /// Each rule that it stands for, as text.
    pub fn rules(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(Rule::to_string)
    }
}

impl FromStr for ToolRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_list = text.split_once(')').is_some_and(|(first, rest)| {
            first.matches('(').count() == 1 && !rest.trim().is_empty()
        });
        let rule = Rule::parse(text)
            .filter(|_| !is_list)
            .ok_or("expected one TOOL or TOOL(PATTERN), such as Bash(git *)")?;
        match &rule.pattern {
            Some(_) if rule.tool.starts_with("mcp__") => Err("a server's tool takes no pattern"),
            Some(pattern)
                if rule.tool == "Bash" && pattern.trim_end_matches(":*").contains(":* ") =>
            {
                Err("`:*` can only end a pattern: write ` *` elsewhere")
            }
            _ => Ok(Self(vec![rule])),
        }
    }
}

impl<'de> Deserialize<'de> for ToolRule {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct OnPath {
            path: String,
            tools: Vec<String>,
        }

        let OnPath { path, tools } = match Value::deserialize(input)? {
            Value::String(text) => return text.parse().map_err(D::Error::custom),
            table => OnPath::deserialize(table).map_err(D::Error::custom)?,
        };
        if tools.is_empty() || tools.iter().any(|tool| !ON_FILES.contains(&tool.as_str())) {
            return Err(D::Error::custom(format_args!(
                "a path's tools are among {}",
                ON_FILES.join(", ")
            )));
        }
        Ok(Self(tools.into_iter().map(|tool| Rule { tool, pattern: Some(path.clone()) }).collect()))
    }
}

impl schemars::JsonSchema for ToolRule {
    fn schema_name() -> Cow<'static, str> {
        "ToolRule".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let properties = serde_json::json!({"path": {"type": "string"}, "tools": {"type": "array", "items": {"enum": ON_FILES}}});
        schemars::json_schema!({"type": ["string", "object"], "properties": properties, "required": ["path", "tools"]})
    }
}

/// Calls that do not run. As text it is `TOOL => REPLY` or `TOOL(REGEX) => REPLY`.
#[derive(Debug, Clone)]
pub struct Interception {
    /// It may end in `*`.
    pub(super) tool: String,
    pattern: Option<Regex>,
    pub(super) reply: String,
}

impl Interception {
    /// The pattern is looked for in each text of the call's input.
    pub(super) fn matches(&self, call: &ToolCall) -> bool {
        fn is_in(pattern: &Regex, value: &Value) -> bool {
            match value {
                Value::String(text) => pattern.is_match(text),
                Value::Array(items) => items.iter().any(|it| is_in(pattern, it)),
                Value::Object(fields) => fields.values().any(|it| is_in(pattern, it)),
                _ => false,
            }
        }
        let is_named = match self.tool.strip_suffix('*') {
            Some(start) => call.name.starts_with(start),
            // A server's name stands for its tools, and `Task` is the older name of `Agent`.
            None => {
                call.name == self.tool
                    || call.name.starts_with(&format!("{}__", self.tool))
                    || (self.tool == "Task" && call.name == "Agent")
            }
        };
        is_named && self.pattern.as_ref().is_none_or(|pattern| is_in(pattern, &call.input))
    }
}

impl PartialEq for Interception {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| (&it.tool, it.pattern.as_ref().map(Regex::as_str), &it.reply));
        ours == theirs
    }
}

impl FromStr for Interception {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = sides(text).and_then(|(rule, reply)| Some((Rule::parse(rule)?, reply)));
        let (Rule { tool, pattern }, reply) =
            parsed.ok_or("expected TOOL => REPLY or TOOL(REGEX) => REPLY")?;
        let pattern = pattern
            .map(|it| Regex::new(&it))
            .transpose()
            .map_err(|error| crate::text::one_line(&error.to_string(), 300))?;
        Ok(Self { tool, pattern, reply: reply.into() })
    }
}

/// The answer to each question that holds a text, in any letter case. As text it is
/// `TEXT => ANSWER`, and a `TEXT` of `*` is in every question.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answer {
    text: String,
    answer: String,
}

impl Answer {
    pub(super) fn to(&self, question: &str) -> Option<&str> {
        (self.text == "*" || question.to_lowercase().contains(&self.text)).then_some(&self.answer)
    }
}

impl FromStr for Answer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (text, answer) = sides(text).ok_or("expected TEXT => ANSWER")?;
        Ok(Self { text: text.to_lowercase(), answer: answer.into() })
    }
}

as_in_flags!(text: Interception, Answer);

fn sides(text: &str) -> Option<(&str, &str)> {
    let (left, right) = text.split_once("=>")?;
    Some((left.trim(), right.trim())).filter(|(left, right)| !left.is_empty() && !right.is_empty())
}
