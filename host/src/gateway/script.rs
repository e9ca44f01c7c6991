//! A model that reads its replies from a file, for demos and for users' own tests.
//!
//! It keeps no state. A conversation with N replies in it gets reply N + 1, so a retried request
//! gets the same answer and subagents cannot disturb each other.

use std::fs::File;
use std::path::Path;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::{Call, tokens_in};
use super::dialect::{Item, Said};
use super::reply::Answer;
use crate::{ConfigError, text};

const MAX_SCRIPT_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Script {
    replies: Vec<Reply>,
    #[serde(default)]
    conversations: Vec<Conversation>,
}

/// Replies for a conversation whose first message holds the text `when`, such as a subagent's.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Conversation {
    when: String,
    replies: Vec<Reply>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    text: Option<String>,
    #[serde(default)]
    tool_calls: Vec<ToolCall>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolCall {
    name: String,
    #[serde(default)]
    input: Map<String, Value>,
}

impl Script {
    pub(super) fn load(path: &Path) -> Result<Self, ConfigError> {
        let read = File::open(path).and_then(|file| text::read(file, MAX_SCRIPT_BYTES));
        let script = read.map_err(|error| error.to_string()).and_then(|text| Self::parse(&text));
        script.map_err(|reason| ConfigError::Script { path: path.to_owned(), reason })
    }

    fn parse(text: &str) -> Result<Self, String> {
        // YAML 1.2: `no` and `on` in a tool's input are words.
        let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
        let script: Self = serde_saphyr::from_str_with_options(text, options)
            .map_err(|error| error.to_string())?;
        let named = script
            .conversations
            .iter()
            .map(|it| (format!("the conversation {:?}", it.when), &it.replies));
        for (name, replies) in named.chain([("`replies`".into(), &script.replies)]) {
            if replies.is_empty() {
                return Err(format!("{name} is empty: give at least one reply"));
            }
            if let Some(index) = replies
                .iter()
                .position(|reply| reply.text().is_none() && reply.tool_calls.is_empty())
            {
                return Err(format!(
                    "reply {} of {name} has neither `text` nor `tool_calls`",
                    index + 1
                ));
            }
        }
        Ok(script)
    }

    pub(super) fn answer(&self, call: &Call) -> Result<Answer, String> {
        let api = call.route.dialect.api();
        let reply = self.next_reply(&api.conversation(&call.body))?;
        let calls: Vec<_> =
            reply.tool_calls.iter().map(|it| (it.name.as_str(), &it.input)).collect();
        let said = Said {
            model: &call.body["model"],
            text: reply.text(),
            input_tokens: tokens_in(call.bytes),
            output_tokens: tokens_in(json!([reply.text, calls]).to_string().len() as u64),
            calls,
        };
        Ok(Answer::of(call, StatusCode::OK, api.compose(&said)))
    }

    fn next_reply(&self, conversation: &[Item]) -> Result<&Reply, String> {
        let is_models = |item: &Item| matches!(item, Item::Model(_));
        let opens_with = |when: &str| {
            let mut opening = conversation.iter().take_while(|item| !is_models(item));
            opening.any(|item| matches!(item, Item::User(text) if text.contains(when)))
        };
        let named = self.conversations.iter().find(|it| opens_with(&it.when));
        let turns = conversation.chunk_by(|a, b| is_models(a) == is_models(b));
        let given = turns.filter(|turn| is_models(&turn[0])).count();
        named.map_or(&self.replies, |it| &it.replies).get(given).ok_or_else(|| {
            format!("the script has no reply {}: end it with a reply that calls no tool", given + 1)
        })
    }
}

impl Reply {
    fn text(&self) -> Option<&str> {
        self.text.as_deref().filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCRIPT: &str = "replies:\n  - text: |\n      one\n    tool_calls:\n      - name: Bash\n        input: {command: yes}\n  - text: two\n\
        conversations:\n  - when: SUBTASK\n    replies: [{text: sub}]\n";

    #[test]
    fn a_file_saved_on_windows_or_as_json_is_the_same_script() {
        let clean = Script::parse(SCRIPT).unwrap();
        assert_eq!(clean.replies[0].tool_calls[0].input["command"], "yes");
        assert_eq!(
            Script::parse(&format!("\u{feff}\r\n{}", SCRIPT.replace('\n', "\r\n"))).unwrap(),
            clean
        );
        assert_eq!(
            Script::parse("{\n\t\"replies\": [{\"text\": \"a\"}]\n}"),
            Script::parse("replies: [text: a]")
        );
    }

    #[test]
    fn a_mistake_is_named() {
        let cases = [
            ("replies:\n  - txet: a\n", "txet"),
            ("replies:\n  - txet: a\n", "line 2"),
            ("replies: []", "is empty"),
            ("replies: [{text: a}, {}]", "reply 2 of `replies`"),
        ];
        for (text, named) in cases {
            let error = Script::parse(text).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn the_reply_follows_from_the_conversation_alone() {
        let script = Script::parse(SCRIPT).unwrap();
        let (user, assistant) = (Item::User("go".into()), Item::Model("said".into()));
        let subtask = Item::User("a SUBTASK".into());
        let text =
            |items: &[Item]| script.next_reply(items).map(|reply| reply.text.clone().unwrap());
        assert_eq!(
            text(&[user.clone(), assistant.clone(), assistant.clone(), subtask.clone()]).unwrap(),
            "two"
        );
        assert_eq!(text(&[subtask]).unwrap(), "sub");
        assert!(
            text(&[user.clone(), assistant.clone(), user, assistant])
                .unwrap_err()
                .contains("no reply 3")
        );
    }
}
