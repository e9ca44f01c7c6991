//! One question to a model, which is to answer by calling one tool.

use http_body_util::BodyExt;
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::Route;
use super::dialect::items;
use super::{Dialect, Direct};
use crate::message::ToolCall;
use crate::result::{ErrorKind, RunError};
use crate::{http, text};

const MAX_OUTPUT_TOKENS: u32 = 8192;
const RETRY_DELAYS_MS: [u64; 3] = [500, 2000, 6000];

pub(crate) struct Question {
    pub(crate) dialect: Dialect,
    pub(crate) prefers_litellm: bool,
    pub(crate) model: String,
    pub(crate) system: String,
    pub(crate) prompt: String,
    pub(crate) images: Vec<Image>,
    pub(crate) tool: &'static str,
    pub(crate) schema: Value,
}

#[derive(Clone)]
pub(crate) struct Image {
    pub(crate) media_type: &'static str,
    pub(crate) base64: String,
}

/// A reply in any of the APIs.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    pub(crate) id: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) text: String,
    pub(crate) tool_calls: Vec<ToolCall>,
    pub(crate) stop_reason: Option<String>,
}

impl Direct {
    pub(crate) async fn ask(&self, question: &Question) -> Result<Reply, RunError> {
        let route =
            Route { names_litellm: question.prefers_litellm, ..Route::to(question.dialect) };
        let (mut request, mut delays) = (question.request(), RETRY_DELAYS_MS.into_iter());
        loop {
            let (head, body) = self.call(route, &request).await.into_parts();
            let body = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
            let (reply, fault) = (
                serde_json::from_slice::<Value>(&body).unwrap_or_default(),
                self.0.record().fault.clone(),
            );
            let said = reply["error"]["message"]
                .as_str()
                .map_or_else(|| String::from_utf8_lossy(&body), Into::into);
            let may_pass = head.status.is_server_error()
                || head.status.is_success()
                || head.status == StatusCode::TOO_MANY_REQUESTS;
            match (self.0.stopped(), fault) {
                (Some(error), _) => return Err(error),
                (_, None) if head.status.is_success() => return Ok(question.dialect.read(&reply)),
                (_, Some(fault)) => match delays.next().filter(|_| may_pass) {
                    Some(delay) => {
                        tokio::time::sleep(
                            http::retry_after(&head.headers)
                                .unwrap_or(std::time::Duration::from_millis(delay)),
                        )
                        .await
                    }
                    None => return Err(fault),
                },
                // A model that always thinks cannot be made to call a tool.
                _ if said.contains("tool_choice")
                    && request
                        .as_object_mut()
                        .and_then(|it| it.shift_remove("tool_choice"))
                        .is_some() => {}
                _ => {
                    return Err(RunError::new(
                        ErrorKind::Provider,
                        format_args!("the request was refused: {}", text::one_line(&said, 300)),
                    ));
                }
            }
        }
    }
}

impl Question {
    fn content(&self) -> Value {
        if self.images.is_empty() {
            return self.prompt.as_str().into();
        }
        let image = |Image { media_type, base64 }: &Image| {
            let url = || format!("data:{media_type};base64,{base64}");
            match self.dialect {
                Dialect::Messages => {
                    json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64}})
                }
                Dialect::Responses => json!({"type": "input_image", "image_url": url()}),
                Dialect::Chat => json!({"type": "image_url", "image_url": {"url": url()}}),
            }
        };
        let kind = if self.dialect == Dialect::Responses { "input_text" } else { "text" };
        [json!({"type": kind, "text": self.prompt})]
            .into_iter()
            .chain(self.images.iter().map(image))
            .collect()
    }

    fn request(&self) -> Value {
        let Self { model, system, tool, schema, .. } = self;
        let (user, description) =
            (json!({"role": "user", "content": self.content()}), "Gives your answer.");
        match self.dialect {
            Dialect::Messages => json!({
                "model": model, "max_tokens": MAX_OUTPUT_TOKENS, "system": system, "messages": [user],
                "tools": [{"name": tool, "description": description, "input_schema": schema}],
                "tool_choice": {"type": "tool", "name": tool},
            }),
            Dialect::Responses => json!({
                "model": model, "instructions": system, "input": [user], "store": false,
                "tools": [{"type": "function", "name": tool, "description": description, "parameters": schema}],
                "tool_choice": {"type": "function", "name": tool},
            }),
            Dialect::Chat => json!({
                "model": model, "messages": [{"role": "system", "content": system}, user],
                "tools": [{"type": "function", "function": {"name": tool, "description": description, "parameters": schema}}],
                "tool_choice": {"type": "function", "function": {"name": tool}},
            }),
        }
    }
}

impl Dialect {
    fn read(self, reply: &Value) -> Reply {
        let text = |value: &Value| value.as_str().map(String::from);
        let call = |id: &Value, name: &Value, input: &Value| ToolCall {
            id: text(id).unwrap_or_default(),
            name: text(name).unwrap_or_default(),
            input: input.as_str().and_then(|it| it.parse().ok()).unwrap_or_else(|| input.clone()),
        };
        let (said, tool_calls): (Vec<_>, _) = match self {
            Self::Messages => (
                items(&reply["content"]).map(|block| &block["text"]).collect(),
                items(&reply["content"])
                    .filter(|it| it["type"] == "tool_use")
                    .map(|it| call(&it["id"], &it["name"], &it["input"]))
                    .collect(),
            ),
            Self::Responses => (
                items(&reply["output"])
                    .flat_map(|item| items(&item["content"]))
                    .flat_map(|part| [&part["text"], &part["refusal"]])
                    .collect(),
                items(&reply["output"])
                    .filter(|it| it["type"] == "function_call")
                    .map(|it| call(&it["call_id"], &it["name"], &it["arguments"]))
                    .collect(),
            ),
            Self::Chat => {
                let message = &reply["choices"][0]["message"];
                let calls = items(&message["tool_calls"]).map(|it| {
                    call(&it["id"], &it["function"]["name"], &it["function"]["arguments"])
                });
                (vec![&message["content"], &message["refusal"]], calls.collect())
            }
        };
        Reply {
            id: text(&reply["id"]),
            model: text(&reply["model"]),
            text: said.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n"),
            tool_calls,
            stop_reason: self.stop_reason(reply).map(String::from),
        }
    }
}
