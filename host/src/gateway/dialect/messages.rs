//! Anthropic Messages.

use serde_json::{Value, json};

use super::{
    Api, Item, Said, Step, Used, append, by_role, call, count, field, items, new_id, opaque,
    overlay, slot, texts,
};
use crate::message::TokenUsage;

/// Where a tool's input gathers, as text, until its block stops.
const PARTIAL: &str = "partial_json";

pub(super) struct Messages;

impl Api for Messages {
    fn name(&self) -> &'static str {
        "Messages"
    }

    fn path(&self) -> &'static str {
        "/messages"
    }

    fn conversation(&self, request: &Value) -> Vec<Item> {
        let mut conversation: Vec<_> =
            texts(&request["system"]).into_iter().map(Item::System).collect();
        for message in items(&request["messages"]) {
            let (item, content) = (by_role(&message["role"]), &message["content"]);
            conversation.extend(content.as_str().map(|text| item(text.into())));
            conversation.extend(items(content).filter_map(|block| match block["type"].as_str() {
                Some("text") => Some(item(block["text"].as_str()?.into())),
                Some("tool_use") => Some(call(&block["name"], &block["id"])),
                Some("tool_result") => Some(Item::ToolResult(texts(&block["content"]).join("\n"))),
                Some("thinking" | "redacted_thinking") => None,
                _ => Some(item(opaque(block))),
            }));
        }
        conversation
    }

    fn absorb(&self, reply: &mut Value, event: Value) -> Step {
        let delta = &event["delta"];
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => overlay(reply, &event["message"]),
            "content_block_start" => block(reply, &event).clone_from(&event["content_block"]),
            "content_block_delta" => {
                let block = block(reply, &event);
                for name in ["text", "thinking", "signature", PARTIAL]
                    .into_iter()
                    .filter(|name| delta[name].is_string())
                {
                    append(field(block, name), &delta[name]);
                }
                if !delta["citation"].is_null() {
                    slot(field(block, "citations"), &u64::MAX.into())
                        .clone_from(&delta["citation"]);
                }
            }
            "content_block_stop" => {
                let block = block(reply, &event);
                let input = block.as_object_mut().and_then(|block| block.shift_remove(PARTIAL));
                if let Some(Ok(input)) =
                    input.as_ref().and_then(Value::as_str).map(serde_json::from_str)
                {
                    *field(block, "input") = input;
                }
            }
            "message_delta" => {
                overlay(reply, delta);
                overlay(field(reply, "usage"), &event["usage"]);
            }
            "message_stop" => return Step::Whole,
            "error" => return Step::Failed,
            _ => {}
        }
        Step::More
    }

    fn events(&self, mut message: Value) -> Vec<Value> {
        let blocks = std::mem::replace(field(&mut message, "content"), json!([]));
        let delta = json!({"stop_reason": field(&mut message, "stop_reason").take(), "stop_sequence": field(&mut message, "stop_sequence").take()});
        let usage = message["usage"].clone();
        *field(field(&mut message, "usage"), "output_tokens") = 1.into();

        let mut events = vec![json!({"type": "message_start", "message": message})];
        for (index, mut block) in items(&blocks).cloned().enumerate() {
            let mut deltas = Vec::new();
            for name in ["text", "thinking", "signature"] {
                if let Some(text) = block.get_mut(name) {
                    deltas.push(json!({"type": format!("{name}_delta"), name: std::mem::replace(text, "".into())}));
                }
            }
            if let Some(input) = block.get_mut("input") {
                deltas.push(json!({"type": "input_json_delta", PARTIAL: std::mem::replace(input, json!({})).to_string()}));
            }
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            events.extend(deltas.into_iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn is_reply(&self, reply: &Value) -> bool {
        reply["content"].is_array()
    }

    fn tokens(&self, usage: &Value) -> Option<Used> {
        usage["input_tokens"].as_u64()?;
        // The top level leaves out a compaction.
        let parts = usage["iterations"]
            .as_array()
            .filter(|it| !it.is_empty())
            .map_or(std::slice::from_ref(usage), Vec::as_slice);
        let sum = |pointer| {
            let parts = parts
                .iter()
                .filter_map(|part| part.pointer(pointer)?.as_u64())
                .fold(0, u64::saturating_add);
            parts.max(usage.pointer(pointer).map_or(0, count))
        };
        let tokens = TokenUsage {
            input: sum("/input_tokens"),
            output: sum("/output_tokens"),
            cache_read: sum("/cache_read_input_tokens"),
            cache_write: sum("/cache_creation_input_tokens"),
        };
        Some(Used {
            tokens,
            long_cache_write: sum("/cache_creation/ephemeral_1h_input_tokens"),
            web_searches: count(&usage["server_tool_use"]["web_search_requests"]),
            ..Used::default()
        })
    }

    fn compose(&self, said: &Said<'_>) -> Value {
        let text = said.text.map(|text| json!({"type": "text", "text": text}));
        let calls = said.calls.iter().map(|(name, input)| json!({"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": input}));
        json!({
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": said.model,
            "content": text.into_iter().chain(calls).collect::<Value>(),
            "stop_reason": if said.calls.is_empty() { "end_turn" } else { "tool_use" },
            "usage": {"input_tokens": said.input_tokens, "output_tokens": said.output_tokens},
        })
    }
}

fn block<'a>(reply: &'a mut Value, event: &Value) -> &'a mut Value {
    slot(field(reply, "content"), &event["index"])
}
