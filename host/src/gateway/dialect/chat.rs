//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::{
    Api, Item, Said, Step, Used, append, by_role, call, field, inclusive, items, new_id, slot,
    texts,
};

/// The fields of a delta whose text comes in pieces.
const PIECEMEAL: [&str; 5] = ["content", "refusal", "reasoning", "reasoning_content", "arguments"];

pub(super) struct Chat;

impl Api for Chat {
    fn name(&self) -> &'static str {
        "Chat Completions"
    }

    fn path(&self) -> &'static str {
        "/chat/completions"
    }

    fn conversation(&self, request: &Value) -> Vec<Item> {
        let mut conversation = Vec::new();
        for message in items(&request["messages"]) {
            let texts = texts(&message["content"]);
            let texts = if message["role"] == "tool" { vec![texts.join("\n")] } else { texts };
            conversation.extend(texts.into_iter().map(by_role(&message["role"])));
            conversation.extend(
                items(&message["tool_calls"]).map(|it| call(&it["function"]["name"], &it["id"])),
            );
        }
        conversation
    }

    fn absorb(&self, reply: &mut Value, event: Value) -> Step {
        if !event["error"].is_null() {
            return Step::Failed;
        }
        for (name, value) in event
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, value)| *name != "choices" && !value.is_null())
        {
            field(reply, name).clone_from(value);
        }
        *field(reply, "object") = "chat.completion".into();
        for piece in items(&event["choices"]) {
            let choice = slot(field(reply, "choices"), &piece["index"]);
            *field(choice, "index") = piece["index"].clone();
            fold(field(choice, "message"), &piece["delta"]);
            if !piece["finish_reason"].is_null() {
                *field(choice, "finish_reason") = piece["finish_reason"].clone();
            }
        }
        // The usage may follow, in a chunk of its own.
        let has_finished = |choice: &Value| choice["finish_reason"].is_string();
        if self.is_reply(reply) && items(&reply["choices"]).all(has_finished) {
            Step::Whole
        } else {
            Step::More
        }
    }

    fn events(&self, mut completion: Value) -> Vec<Value> {
        *field(&mut completion, "object") = "chat.completion.chunk".into();
        let (choices, usage) =
            (field(&mut completion, "choices").take(), field(&mut completion, "usage").take());
        let chunk = |choices: Value, usage: Value| {
            let mut chunk = completion.clone();
            (chunk["choices"], chunk["usage"]) = (choices, usage);
            chunk
        };
        let mut events = Vec::new();
        for choice in items(&choices) {
            let mut delta = choice["message"].clone();
            let calls =
                delta.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
            calls.enumerate().for_each(|(index, call)| *field(call, "index") = index.into());
            events.push(chunk(
                json!([{"index": choice["index"], "delta": delta, "finish_reason": null}]),
                Value::Null,
            ));
            events.push(chunk(json!([{"index": choice["index"], "delta": {}, "finish_reason": choice["finish_reason"]}]), Value::Null));
        }
        events.push(chunk(json!([]), usage));
        events
    }

    fn is_reply(&self, reply: &Value) -> bool {
        items(&reply["choices"]).next().is_some()
    }

    fn tokens(&self, usage: &Value) -> Option<Used> {
        inclusive(
            &usage["prompt_tokens"],
            &usage["completion_tokens"],
            &usage["prompt_tokens_details"],
        )
    }

    fn compose(&self, said: &Said<'_>) -> Value {
        let mut message = json!({"role": "assistant", "content": said.text});
        let calls = said.calls.iter().map(|(name, input)| {
            json!({"id": new_id("call_"), "type": "function", "function": {"name": name, "arguments": json!(input).to_string()}})
        });
        if !said.calls.is_empty() {
            message["tool_calls"] = calls.collect();
        }
        let (input, output) = (said.input_tokens, said.output_tokens);
        json!({
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": 0,
            "model": said.model,
            "choices": [{"index": 0, "message": message, "finish_reason": if said.calls.is_empty() { "stop" } else { "tool_calls" }}],
            "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output},
        })
    }
}

fn fold(whole: &mut Value, delta: &Value) {
    for (name, value) in delta
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| *name != "index" && !value.is_null())
    {
        let part = field(whole, name);
        match value {
            Value::String(_) if PIECEMEAL.contains(&name.as_str()) => append(part, value),
            Value::Array(calls) if name == "tool_calls" => {
                calls.iter().for_each(|call| fold(slot(part, &call["index"]), call))
            }
            Value::Array(more) => {
                more.iter().for_each(|item| slot(part, &u64::MAX.into()).clone_from(item))
            }
            Value::Object(_) => fold(part, value),
            // Later pieces may repeat an id or a name as empty.
            _ if value == "" && !part.is_null() => {}
            _ => part.clone_from(value),
        }
    }
}
