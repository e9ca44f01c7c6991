//! One reply in each of the three APIs: "Hello.", for 5 fresh and 1,000 cached tokens in and 9 out.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::model::{Request, write_head};

pub(crate) fn write(request: &Request, stream: &mut impl Write) -> io::Result<()> {
    let (path, body) = (request.head.split(' ').nth(1).unwrap_or_default(), &request.body);
    let (whole, events) = match path {
        _ if path.contains("/responses") => responses(body),
        _ if path.contains("/chat/") => chat(body),
        _ => messages(body),
    };
    if body["stream"] != true {
        write_head(stream, "200 OK", "content-type: application/json")?;
        return stream.write_all(whole.to_string().as_bytes());
    }
    write_head(stream, "200 OK", "content-type: text/event-stream")?;
    let framed = events.iter().map(|event| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    });
    let ending = if path.contains("/chat/") { "data: [DONE]\n\n" } else { "" };
    stream.write_all((framed.collect::<String>() + ending).as_bytes())
}

fn with(mut value: Value, more: Value) -> Value {
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    value
}

fn messages(request: &Value) -> (Value, Vec<Value>) {
    let usage = json!({"input_tokens": 5, "cache_read_input_tokens": 1000, "output_tokens": 1});
    let begun = json!({"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage});
    let events = vec![
        json!({"type": "message_start", "message": begun}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello."}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ];
    let usage = with(usage, json!({"output_tokens": 9}));
    (
        with(
            begun,
            json!({"content": [{"type": "text", "text": "Hello."}], "stop_reason": "end_turn", "usage": usage}),
        ),
        events,
    )
}

fn responses(request: &Value) -> (Value, Vec<Value>) {
    let begun = json!({"id": "resp_1", "object": "response", "created_at": 1, "model": request["model"], "status": "in_progress", "output": []});
    let item = json!({"id": "msg_1", "type": "message", "role": "assistant", "status": "in_progress", "content": []});
    let part = |text| json!({"type": "output_text", "text": text, "annotations": []});
    let done = with(item.clone(), json!({"status": "completed", "content": [part("Hello.")]}));
    let usage = json!({"input_tokens": 1005, "input_tokens_details": {"cached_tokens": 1000}, "output_tokens": 9, "total_tokens": 1014});
    let whole =
        with(begun.clone(), json!({"status": "completed", "output": [done], "usage": usage}));
    let place = json!({"item_id": "msg_1", "output_index": 0, "content_index": 0});
    let events = vec![
        json!({"type": "response.created", "response": begun}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
        with(place.clone(), json!({"type": "response.content_part.added", "part": part("")})),
        with(place, json!({"type": "response.output_text.delta", "delta": "Hello."})),
        json!({"type": "response.output_item.done", "output_index": 0, "item": done}),
        json!({"type": "response.completed", "response": whole}),
    ];
    (whole, events)
}

/// Its stream has the usage only on request, as OpenAI's does.
fn chat(request: &Value) -> (Value, Vec<Value>) {
    let head = json!({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": request["model"]});
    let message = json!({"role": "assistant", "content": "Hello."});
    let usage = json!({"prompt_tokens": 1005, "prompt_tokens_details": {"cached_tokens": 1000}, "completion_tokens": 9, "total_tokens": 1014});
    let mut events = vec![
        with(head.clone(), json!({"choices": [{"index": 0, "delta": message}]})),
        with(
            head.clone(),
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}),
        ),
    ];
    if request["stream_options"]["include_usage"] == true {
        events.push(with(head.clone(), json!({"choices": [], "usage": usage})));
    }
    let choices = json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
    (with(head, json!({"object": "chat.completion", "choices": choices, "usage": usage})), events)
}
