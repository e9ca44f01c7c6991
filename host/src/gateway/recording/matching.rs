//! What in a request decides whether it is one that was recorded.

use regex::bytes::Regex;
use serde_json::Value;

use crate::gateway::dialect::{Dialect, Item};
use crate::text;

/// Dates, times of day, UUIDs and long hexadecimal ids.
const DATES_AND_IDS: &str = r"(?i-u)\b\d{4}[-/]\d\d[-/]\d\d(?:T\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)?|\b\d\d?:\d\d:\d\d[\d.]*|\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day,? )?(?:\d\d? )?(?:january|february|march|april|may|june|july|august|september|october|november|december) (?:\d\d?, )?\d{4}\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,}\b";

/// How much of each side a difference quotes.
const QUOTED_CHARS: usize = 120;

/// What an agent puts into its requests by itself, and differently each time. A replay passes over it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Volatile {
    /// Regular expressions, over bytes, for such text.
    pub patterns: &'static [&'static str],
    /// Whether system messages after the first prompt are all of that kind.
    pub later_system_messages: bool,
}

/// One thing that must be the same: what it is, and its text.
pub(super) type Part = (&'static str, String);

pub(super) struct Matcher {
    own: Vec<Regex>,
    dates_and_ids: Regex,
    skips_later_system: bool,
}

impl Matcher {
    pub(super) fn new(volatile: Volatile) -> Result<Self, regex::Error> {
        Ok(Self {
            own: volatile
                .patterns
                .iter()
                .map(|it| Regex::new(&format!("(?-u){it}")))
                .collect::<Result<_, _>>()?,
            dates_and_ids: Regex::new(DATES_AND_IDS)?,
            skips_later_system: volatile.later_system_messages,
        })
    }

    pub(super) fn steady(&self, text: &str) -> String {
        let text = self
            .own
            .iter()
            .fold(text.as_bytes().to_vec(), |text, own| own.replace_all(&text, b"").into_owned());
        String::from_utf8_lossy(&self.dates_and_ids.replace_all(&text, b"#"))
            .replace("\r\n", "\n")
            .trim()
            .to_owned()
    }

    pub(super) fn head(&self, api: Dialect, model: &str, tools: &[Value]) -> Vec<Part> {
        let name = |tool: &Value| {
            [&tool["name"], &tool["function"]["name"], &tool["type"]]
                .into_iter()
                .find_map(Value::as_str)
                .unwrap_or_default()
                .to_owned()
        };
        let mut tools: Vec<_> =
            tools.iter().map(|tool| (name(tool), self.steady(&tool.to_string()))).collect();
        tools.sort();
        let (names, definitions): (Vec<_>, Vec<_>) = tools.into_iter().unzip();
        vec![
            ("API", api.api().name().into()),
            ("model", model.into()),
            ("list of tools", names.join(" ")),
            ("definition of a tool", definitions.join("\n")),
        ]
    }

    /// `has_begun` is whether anything but system messages has come before, and is kept up to date.
    pub(super) fn part(&self, item: &Item, has_begun: &mut bool) -> Option<Part> {
        *has_begun |= !matches!(item, Item::System(_));
        let (kind, text) = match item {
            Item::System(_) if *has_begun && self.skips_later_system => return None,
            Item::System(text) => ("system prompt", self.steady(text)),
            Item::User(text) => ("prompt", self.steady(text)),
            Item::Model(text) => ("model's earlier turn", text.trim().into()),
            Item::ToolResult(_) => ("turn", "a tool's result".into()),
        };
        (!text.is_empty()).then_some((kind, text))
    }

    pub(super) fn parts<'a>(&self, conversation: impl IntoIterator<Item = &'a Item>) -> Vec<Part> {
        let mut has_begun = false;
        conversation.into_iter().filter_map(|item| self.part(item, &mut has_begun)).collect()
    }
}

/// A hash that can be carried on from one part to the next.
pub(super) fn chain(so_far: u128, (kind, text): &Part) -> u128 {
    twox_hash::XxHash3_128::oneshot(format!("{so_far} {kind} {text}").as_bytes())
}

/// Two texts from shortly before their first difference.
pub(super) fn excerpts(recorded: &str, now: &str) -> [String; 2] {
    let same = recorded.chars().zip(now.chars()).take_while(|(a, b)| a == b).count();
    let skipped = same.saturating_sub(QUOTED_CHARS / 4);
    let excerpt = |text: &str| {
        text::one_line(
            &text.chars().skip(skipped).take(2 * QUOTED_CHARS).collect::<String>(),
            QUOTED_CHARS,
        )
    };
    [recorded, now].map(|text| format!("{}{}", if skipped > 0 { "…" } else { "" }, excerpt(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_ids_do_not_decide_and_other_numbers_do() {
        let matcher = Matcher::new(Volatile::default()).unwrap();
        let text = "On 2031-05-06T07:08:09.1Z, Friday, May 9, 2031 at 7:08:09 as 9fff5a27-a471-42ac-8a3a-3a8e5292a8fd/a8912fd54b07ef947: add 12 and 2031";
        assert_eq!(matcher.steady(text), "On #, # at # as #/#: add 12 and 2031");
    }
}
