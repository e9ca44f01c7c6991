//! OpenAI Responses.

use serde_json::{Value, json};

use super::{
    Api, Item, Said, Step, Used, by_role, call, field, inclusive, items, new_id, opaque, slot,
    texts,
};

pub(super) struct Responses;

impl Api for Responses {
    fn name(&self) -> &'static str {
        "Responses"
    }

    fn path(&self) -> &'static str {
        "/responses"
    }

    fn conversation(&self, request: &Value) -> Vec<Item> {
        let mut conversation: Vec<_> =
            texts(&request["instructions"]).into_iter().map(Item::System).collect();
        conversation.extend(
            request["previous_response_id"]
                .as_str()
                .map(|id| Item::Model(format!("[goes on from {id}]"))),
        );
        conversation.extend(request["input"].as_str().map(|text| Item::User(text.into())));
        for item in items(&request["input"]) {
            match item["type"].as_str().unwrap_or("message") {
                "message" => conversation
                    .extend(texts(&item["content"]).into_iter().map(by_role(&item["role"]))),
                "reasoning" => {}
                kind if kind.ends_with("_output") => {
                    conversation.push(Item::ToolResult(texts(&item["output"]).join("\n")))
                }
                kind if kind.ends_with("_call") => {
                    conversation.push(call(&item["name"], &item["call_id"]))
                }
                _ => conversation.push(Item::System(opaque(item))),
            }
        }
        conversation
    }

    fn absorb(&self, reply: &mut Value, event: Value) -> Step {
        match event["type"].as_str().unwrap_or_default() {
            "response.created" => reply.clone_from(&event["response"]),
            "response.output_item.done" => {
                slot(field(reply, "output"), &event["output_index"]).clone_from(&event["item"])
            }
            "response.completed" | "response.incomplete" => {
                // Some servers do not repeat the items.
                let gathered = field(reply, "output").take();
                reply.clone_from(&event["response"]);
                if items(&reply["output"]).next().is_none() && gathered.is_array() {
                    *field(reply, "output") = gathered;
                }
                return Step::Whole;
            }
            "response.failed" | "error" => return Step::Failed,
            _ => {}
        }
        Step::More
    }

    fn events(&self, response: Value) -> Vec<Value> {
        let mut begun = response.clone();
        for (name, value) in
            [("status", json!("in_progress")), ("output", json!([])), ("usage", Value::Null)]
        {
            *field(&mut begun, name) = value;
        }
        let mut events = vec![json!({"type": "response.created", "response": begun})];
        for (index, item) in items(&response["output"]).enumerate() {
            let about = |kind: &str, mut event: Value| {
                (event["type"], event["item_id"], event["output_index"]) =
                    (format!("response.{kind}").into(), item["id"].clone(), index.into());
                event
            };
            let mut empty = item.clone();
            for (name, value) in [("content", json!([])), ("arguments", json!(""))] {
                empty.get_mut(name).into_iter().for_each(|filled| filled.clone_from(&value));
            }
            events.push(about("output_item.added", json!({"item": empty})));
            for (at, part) in items(&item["content"]).enumerate() {
                let blank = if part["type"] == "output_text" {
                    json!({"type": "output_text", "text": "", "annotations": []})
                } else {
                    part.clone()
                };
                events
                    .push(about("content_part.added", json!({"content_index": at, "part": blank})));
                if part["type"] == "output_text" {
                    events.push(about(
                        "output_text.delta",
                        json!({"content_index": at, "delta": part["text"], "logprobs": []}),
                    ));
                    events.push(about(
                        "output_text.done",
                        json!({"content_index": at, "text": part["text"], "logprobs": []}),
                    ));
                }
                events.push(about("content_part.done", json!({"content_index": at, "part": part})));
            }
            if item["type"] == "function_call" {
                events.push(about(
                    "function_call_arguments.delta",
                    json!({"delta": item["arguments"]}),
                ));
                events.push(about(
                    "function_call_arguments.done",
                    json!({"name": item["name"], "arguments": item["arguments"]}),
                ));
            }
            events.push(about("output_item.done", json!({"item": item})));
        }
        let last = if response["status"] == "incomplete" {
            "response.incomplete"
        } else {
            "response.completed"
        };
        events.push(json!({"type": last, "response": response}));
        events
            .iter_mut()
            .enumerate()
            .for_each(|(number, event)| event["sequence_number"] = number.into());
        events
    }

    fn is_reply(&self, reply: &Value) -> bool {
        reply["output"].is_array() && reply["status"] != "failed"
    }

    fn tokens(&self, usage: &Value) -> Option<Used> {
        inclusive(&usage["input_tokens"], &usage["output_tokens"], &usage["input_tokens_details"])
    }

    fn compose(&self, said: &Said<'_>) -> Value {
        let text = said.text.map(|text| {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            json!({"type": "message", "id": new_id("msg_"), "status": "completed", "role": "assistant", "content": content})
        });
        let calls = said.calls.iter().map(|(name, input)| {
            let arguments = json!(input).to_string();
            json!({"type": "function_call", "id": new_id("fc_"), "call_id": new_id("call_"), "status": "completed", "name": name, "arguments": arguments})
        });
        json!({
            "id": new_id("resp_"),
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "model": said.model,
            "output": text.into_iter().chain(calls).collect::<Value>(),
            "usage": {
                "input_tokens": said.input_tokens,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": said.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": said.input_tokens + said.output_tokens,
            },
        })
    }
}
