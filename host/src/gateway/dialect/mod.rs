//! The three model APIs: how each spells a conversation, a reply, its stream and its usage.

mod chat;
mod messages;
mod responses;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::message::TokenUsage;

/// A model API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    /// Anthropic Messages.
    Messages,
    /// OpenAI Responses.
    Responses,
    /// OpenAI Chat Completions.
    Chat,
}

/// One piece of a conversation, in any dialect.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Item {
    /// What the model is told before or between turns.
    System(String),
    User(String),
    /// What the model said, or a call that it made.
    Model(String),
    ToolResult(String),
}

impl Item {
    pub(super) fn text_mut(&mut self) -> &mut String {
        let (Self::System(text) | Self::User(text) | Self::Model(text) | Self::ToolResult(text)) =
            self;
        text
    }
}

/// What a provider says that one call used.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Used {
    pub(super) tokens: TokenUsage,
    /// The part of the cache writes that lasts an hour, and costs more.
    pub(super) long_cache_write: u64,
    pub(super) web_searches: u64,
    /// A tier or speed that has prices of its own.
    pub(super) tier: Option<String>,
    pub(super) cost_usd: Option<f64>,
}

/// A reply as a script gives it.
pub(super) struct Said<'a> {
    pub(super) model: &'a Value,
    pub(super) text: Option<&'a str>,
    pub(super) calls: Vec<(&'a str, &'a Map<String, Value>)>,
    pub(super) input_tokens: u64,
    pub(super) output_tokens: u64,
}

/// What one event of a stream means.
#[derive(Default, PartialEq, Eq)]
pub(super) enum Step {
    #[default]
    More,
    Whole,
    Failed,
}

pub(super) trait Api: Sync {
    fn name(&self) -> &'static str;

    /// Below the base URL's `/v1`.
    fn path(&self) -> &'static str;

    fn conversation(&self, request: &Value) -> Vec<Item>;

    /// Folds a stream's next event into the reply that the request would have had without streaming.
    fn absorb(&self, reply: &mut Value, event: Value) -> Step;

    /// The other way: a whole reply as the events that stream it.
    fn events(&self, reply: Value) -> Vec<Value>;

    fn is_reply(&self, reply: &Value) -> bool;

    fn tokens(&self, usage: &Value) -> Option<Used>;

    fn compose(&self, said: &Said<'_>) -> Value;
}

impl Dialect {
    pub(super) const ALL: [Self; 3] = [Self::Messages, Self::Responses, Self::Chat];

    pub(super) fn api(self) -> &'static dyn Api {
        match self {
            Self::Messages => &messages::Messages,
            Self::Responses => &responses::Responses,
            Self::Chat => &chat::Chat,
        }
    }

    pub(super) fn used(self, reply: &Value) -> Option<Used> {
        let usage = &reply["usage"];
        let tier = [&usage["speed"], &usage["service_tier"], &reply["service_tier"]]
            .into_iter()
            .filter_map(Value::as_str);
        let tier = tier
            .into_iter()
            .find(|tier| !matches!(*tier, "standard" | "default" | "auto"))
            .map(String::from);
        // With the account's own key, OpenRouter's `cost` is its fee alone.
        let passed_on = usage["cost_details"]["upstream_inference_cost"]
            .as_f64()
            .filter(|_| usage["is_byok"] == true);
        let cost_usd = usage["cost"].as_f64().map(|cost| cost + passed_on.unwrap_or(0.0));
        Some(Used { tier, cost_usd, ..self.api().tokens(usage)? })
    }

    pub(super) fn stop_reason(self, reply: &Value) -> Option<&str> {
        match self {
            Self::Messages => reply["stop_reason"].as_str(),
            Self::Responses => {
                reply["incomplete_details"]["reason"].as_str().or(reply["status"].as_str())
            }
            Self::Chat => reply["choices"][0]["finish_reason"].as_str(),
        }
    }

    /// A reply as the text of its stream. One that was given up stops short of its end.
    pub(super) fn stream(self, reply: Value, is_whole: bool) -> String {
        let (api, mut folded) = (self.api(), Value::Null);
        let events = api
            .events(reply)
            .into_iter()
            .take_while(|event| is_whole || api.absorb(&mut folded, event.clone()) == Step::More);
        let framed = |event: Value| match event["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        let ending = (self == Self::Chat && is_whole).then(|| "data: [DONE]\n\n".to_owned());
        events.map(framed).chain(ending).collect()
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Each part of a message's content as text. One that is not text is named by its kind and hash.
fn texts(content: &Value) -> Vec<String> {
    let part = |part: &Value| part["text"].as_str().map_or_else(|| opaque(part), String::from);
    content
        .as_str()
        .map_or_else(|| items(content).map(part).collect(), |text| vec![text.to_owned()])
}

fn opaque(part: &Value) -> String {
    let mut part = part.clone();
    part.as_object_mut().map(|fields| fields.shift_remove("cache_control"));
    let hash = twox_hash::XxHash3_128::oneshot(part.to_string().as_bytes()) >> 104;
    format!("[{} #{hash}]", part["type"].as_str().unwrap_or("part"))
}

fn by_role(role: &Value) -> fn(String) -> Item {
    match role.as_str() {
        Some("system" | "developer") => Item::System,
        Some("assistant") => Item::Model,
        Some("tool" | "function") => Item::ToolResult,
        _ => Item::User,
    }
}

/// A call is known by its id, which the model gave. Agents rewrite the arguments that they send back.
fn call(name: &Value, id: &Value) -> Item {
    Item::Model(format!(
        "[calls {} as {}]",
        name.as_str().unwrap_or("a tool"),
        id.as_str().unwrap_or("?")
    ))
}

/// Usage in OpenAI's way, where the input includes what the cache read and wrote.
fn inclusive(input: &Value, output: &Value, details: &Value) -> Option<Used> {
    let cache_read = count(&details["cached_tokens"]);
    let cache_write =
        count(&details["cache_write_tokens"]).max(count(&details["cache_creation_tokens"]));
    let input = input.as_u64()?.saturating_sub(cache_read).saturating_sub(cache_write);
    Some(Used {
        tokens: TokenUsage { input, output: count(output), cache_read, cache_write },
        long_cache_write: count(
            &details["cache_creation_token_details"]["ephemeral_1h_input_tokens"],
        ),
        ..Used::default()
    })
}

/// The field of an object, made if it is missing. Whatever else is there is replaced by an object.
pub(super) fn field<'a>(value: &'a mut Value, name: &str) -> &'a mut Value {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    &mut value[name]
}

/// The item at a provider's index. One past the end is added, and any further counts as that one.
fn slot<'a>(list: &'a mut Value, index: &Value) -> &'a mut Value {
    if !list.is_array() {
        *list = Value::Array(Vec::new());
    }
    let Value::Array(list) = list else { unreachable!("it was made one just above") };
    let index = usize::try_from(count(index)).unwrap_or(usize::MAX).min(list.len());
    if index == list.len() {
        list.push(Value::Null);
    }
    &mut list[index]
}

fn append(text: &mut Value, more: &Value) {
    match (text, more) {
        (Value::String(text), Value::String(more)) => text.push_str(more),
        (text, Value::String(_)) => text.clone_from(more),
        _ => {}
    }
}

/// Sets each field of `from` that has a value.
fn overlay(onto: &mut Value, from: &Value) {
    for (name, value) in
        from.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        field(onto, name).clone_from(value);
    }
}

fn new_id(prefix: &str) -> String {
    format!("{prefix}{}", crate::secret::random_hex::<12>())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_that_is_streamed_and_folded_again_is_the_same() {
        let (model, input) = (json!("m"), json!({"command": "ls"}));
        let calls = vec![("Bash", input.as_object().unwrap()); 2];
        let said = Said {
            model: &model,
            text: Some("Looking."),
            calls,
            input_tokens: 7,
            output_tokens: 3,
        };
        for dialect in Dialect::ALL {
            let (api, mut folded) = (dialect.api(), Value::Null);
            let whole = api.compose(&said);
            let steps: Vec<_> = api
                .events(whole.clone())
                .into_iter()
                .map(|event| api.absorb(&mut folded, event))
                .collect();
            assert!(steps.last() == Some(&Step::Whole) && api.is_reply(&whole));
            assert_eq!(folded, whole);
        }
    }

    #[test]
    fn cached_tokens_are_counted_once_in_every_dialect() {
        let usages = [
            json!({"input_tokens": 5, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 20, "output_tokens": 9}),
            json!({"input_tokens": 1025, "input_tokens_details": {"cached_tokens": 1000, "cache_write_tokens": 20}, "output_tokens": 9}),
            json!({"prompt_tokens": 1025, "prompt_tokens_details": {"cached_tokens": 1000, "cache_write_tokens": 20}, "completion_tokens": 9}),
        ];
        for (dialect, usage) in Dialect::ALL.into_iter().zip(usages) {
            let tokens = dialect.used(&json!({"usage": usage})).unwrap().tokens;
            assert_eq!(
                tokens,
                TokenUsage { input: 5, output: 9, cache_read: 1000, cache_write: 20 }
            );
        }
    }

    #[test]
    fn a_compaction_counts() {
        let part =
            |input: u64, output: u64| json!({"input_tokens": input, "output_tokens": output});
        let usage = json!({"input_tokens": 2, "output_tokens": 1, "iterations": [part(180, 35), part(2, 1)]});
        assert_eq!(Dialect::Messages.used(&json!({"usage": usage})).unwrap().tokens.total(), 218);
    }

    #[test]
    fn no_event_makes_a_fold_panic() {
        let odd = [
            json!(null),
            json!(7),
            json!("a"),
            json!([1]),
            json!({"index": u64::MAX, "delta": 1, "tool_calls": [3]}),
        ];
        let kinds = [
            "message_start",
            "content_block_start",
            "content_block_delta",
            "content_block_stop",
            "message_delta",
            "response.completed",
            "response.created",
        ];
        for (api, value) in Dialect::ALL
            .map(Dialect::api)
            .into_iter()
            .flat_map(|api| odd.iter().map(move |it| (api, it)))
        {
            let mut reply = Value::Null;
            for kind in kinds {
                let event = json!({"type": kind, "message": value, "index": value, "content_block": value, "delta": value, "usage": value, "response": value, "choices": [value, {"delta": value}]});
                api.absorb(&mut reply, event);
                api.absorb(&mut reply, value.clone());
                api.events(value.clone());
                api.conversation(value);
            }
            assert!(api.tokens(value).is_none());
        }
    }
}
