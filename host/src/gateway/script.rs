//! A model that reads its replies from a file, for demos and for users' own tests.
//!
//! It keeps no state. A conversation with N replies in it gets reply N + 1, so a retried request
//! gets the same answer and subagents cannot disturb each other.

use std::fmt::Write;
use std::fs::File;
use std::path::Path;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::reply::{self, Response};
use super::server::Route;
use crate::secret::random_hex;
use crate::{ConfigError, text};

const MAX_SCRIPT_BYTES: u64 = 16 << 20;

/// A scripted model has no tokenizer, so its usage is this rule of thumb.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Script {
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
    pub(crate) fn load(path: &Path) -> Result<Self, ConfigError> {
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
            if let Some(index) = replies.iter().position(|reply| reply.blocks().is_empty()) {
                return Err(format!(
                    "reply {} of {name} has neither `text` nor `tool_calls`",
                    index + 1
                ));
            }
        }
        Ok(script)
    }

    pub(super) fn answer(&self, route: Route, body: &[u8]) -> Response {
        let input_tokens = body.len().div_ceil(BYTES_PER_TOKEN);
        if route == Route::CountTokens {
            return reply::whole(
                StatusCode::OK,
                reply::JSON,
                json!({"input_tokens": input_tokens}).to_string(),
            );
        }
        let request: Value = serde_json::from_slice(body).unwrap_or_default();
        let reply = match self.next_reply(request["messages"].as_array().map_or(&[], Vec::as_slice))
        {
            Ok(reply) => reply,
            Err(reason) => return reply::refusal(StatusCode::BAD_REQUEST, &reason),
        };
        let content = Value::from(reply.blocks());
        let message = json!({
            "id": format!("msg_{}", random_hex::<12>()),
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "stop_reason": if reply.tool_calls.is_empty() { "end_turn" } else { "tool_use" },
            "stop_sequence": null,
            "usage": {"input_tokens": input_tokens, "output_tokens": content.to_string().len().div_ceil(BYTES_PER_TOKEN)},
            "content": content,
        });
        if request["stream"] == true {
            reply::whole(StatusCode::OK, "text/event-stream", as_events(message))
        } else {
            reply::whole(StatusCode::OK, reply::JSON, message.to_string())
        }
    }

    fn next_reply(&self, messages: &[Value]) -> Result<&Reply, String> {
        let opening = messages.first().map_or(&Value::Null, |message| &message["content"]);
        let texts = || {
            opening
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|block| block["text"].as_str())
                .chain(opening.as_str())
        };
        let conversation =
            self.conversations.iter().find(|it| texts().any(|text| text.contains(&it.when)));
        let replies = conversation.map_or(&self.replies, |it| &it.replies);
        let given = messages.iter().filter(|message| message["role"] == "assistant").count();
        replies.get(given).ok_or_else(|| {
            format!("the script has no reply {}: end it with a reply that calls no tool", given + 1)
        })
    }
}

impl Reply {
    fn blocks(&self) -> Vec<Value> {
        let text = self
            .text
            .iter()
            .filter(|text| !text.is_empty())
            .map(|text| json!({"type": "text", "text": text}));
        let call = |call: &ToolCall| json!({"type": "tool_use", "id": format!("toolu_{}", random_hex::<12>()), "name": call.name, "input": call.input});
        text.chain(self.tool_calls.iter().map(call)).collect()
    }
}

/// A whole message as the server-sent events that stream it.
fn as_events(mut message: Value) -> String {
    let blocks = std::mem::replace(&mut message["content"], json!([]));
    let stop_reason = message["stop_reason"].take();
    let usage = json!({"output_tokens": std::mem::replace(&mut message["usage"]["output_tokens"], 1.into())});

    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, mut block) in blocks.as_array().into_iter().flatten().cloned().enumerate() {
        let delta = if block["type"] == "text" {
            json!({"type": "text_delta", "text": std::mem::replace(&mut block["text"], "".into())})
        } else {
            json!({"type": "input_json_delta", "partial_json": std::mem::replace(&mut block["input"], json!({})).to_string()})
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason, "stop_sequence": null}, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events.iter().fold(String::new(), |mut stream, event| {
        let _ = write!(
            stream,
            "event: {}\ndata: {event}\n\n",
            event["type"].as_str().unwrap_or_default()
        );
        stream
    })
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
        let (user, assistant) =
            (json!({"role": "user", "content": "go"}), json!({"role": "assistant"}));
        let subtask = json!({"role": "user", "content": [{"type": "text", "text": "a SUBTASK"}]});
        let text = |messages: &[Value]| {
            script.next_reply(messages).map(|reply| reply.text.clone().unwrap())
        };
        assert_eq!(text(&[user.clone(), assistant.clone(), subtask.clone()]).unwrap(), "two");
        assert_eq!(text(&[subtask]).unwrap(), "sub");
        assert!(text(&[user, assistant.clone(), assistant]).unwrap_err().contains("no reply 3"));
    }
}
