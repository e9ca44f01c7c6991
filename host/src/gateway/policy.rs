//! Refuses what would make the provider act outside the sandbox: reach the internet, run code, read
//! the account's stored data, or spend where the meter cannot see.
//!
//! Fields and tools are allowed by name, since a proxy upstream takes orders from fields of its own.

use serde_json::Value;

use super::call::Call;
use super::dialect::items;

/// The top-level fields that only shape a reply, in any dialect.
const FIELDS: &str = "audio cache_control chat_template_kwargs client_metadata compaction context_management diagnostics \
    frequency_penalty function_call functions include inference_geo input instructions logit_bias logprobs \
    max_completion_tokens max_output_tokens max_tokens max_tool_calls messages metadata min_p modalities model moderation n \
    output_config output_format parallel_tool_calls prediction presence_penalty previous_response_id prompt_cache_key \
    prompt_cache_options prompt_cache_retention reasoning reasoning_effort repetition_penalty response_format \
    safety_identifier seed service_tier speed stop stop_sequences store stream stream_options system temperature text \
    thinking tool_choice tools top_k top_logprobs top_p truncation user verbosity";

/// How the types of the tools that the client runs begin. Anthropic's search of tools is harmless.
const CLIENT_TOOLS: &str = "apply_patch bash_ browser_toolset_ computer custom function local_shell memory_ namespace \
    text_editor_ tool_search wait_";

/// The fields of a client's tool that may be objects.
const TOOL_PARTS: &str =
    "cache_control custom format function input_schema output_schema parameters type";

/// Fields that hold the user's own data or schemas, in which no word means anything to the provider.
const DATA: [&str; 7] = [
    "input_schema",
    "parameters",
    "schema",
    "input_examples",
    "metadata",
    "client_metadata",
    "arguments",
];

/// What makes the provider fetch an address.
const URL: &str = "url";

/// What makes it read a file of the account's.
const STORED: &str = "file_id";

/// What is found in a request that passes.
pub(super) struct Passed {
    /// Whether it can take in more than its own bytes say, so that its cost has no known bound.
    pub(super) is_unbounded: bool,
}

/// The error is the name that would allow the request.
pub(super) fn check(call: &Call, allowed: &[String]) -> Result<Passed, String> {
    let mut found = Found::default();
    let is_unset = |value: &Value| {
        value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty)
    };
    for (name, value) in
        call.body.as_object().into_iter().flatten().filter(|(_, value)| !is_unset(value))
    {
        if !FIELDS.split(' ').any(|known| known == name) {
            found.features.push(name);
        }
        found.is_unbounded |= name == "previous_response_id";
        found.in_field(name, value);
    }
    let model = call.model();
    // OpenRouter's search and presets, well-known models that search, and LiteLLM's call of several at once.
    let suffixes = [
        (":online", "online"),
        ("@preset", "preset"),
        ("-search", "web_search"),
        ("sonar", "web_search"),
        ("groq/compound", "web_search"),
        (",", "models"),
    ];
    found.features.extend(
        suffixes
            .iter()
            .filter(|(sign, _)| model.to_lowercase().contains(sign))
            .map(|&(_, name)| name),
    );

    let is_allowed = |feature: &&str| {
        allowed.iter().any(|name| {
            feature.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
        })
    };
    match found.features.iter().find(|feature| !is_allowed(feature)) {
        Some(feature) => Err(crate::text::one_line(feature, 80)),
        None => Ok(Passed { is_unbounded: found.is_unbounded || !found.features.is_empty() }),
    }
}

#[derive(Default)]
struct Found<'a> {
    features: Vec<&'a str>,
    is_unbounded: bool,
}

impl<'a> Found<'a> {
    fn in_field(&mut self, name: &str, value: &'a Value) {
        // Some servers read a name in any letter case.
        match name.to_ascii_lowercase().as_str() {
            name if DATA.contains(&name) => return,
            "tools" => items(value).for_each(|tool| self.in_tool(tool)),
            "definition" => self.in_tool(value),
            "image_url" | "file_url" | "video_url" | "audio_url" => {
                let is_inline = value
                    .as_str()
                    .or(value["url"].as_str())
                    .is_some_and(|url| url.starts_with("data:"));
                self.features.extend((!is_inline && !value.is_null()).then_some(URL));
            }
            "file_data" => self.features.extend(
                value
                    .as_str()
                    .filter(|data| data.get(..8).is_some_and(|it| it.contains("://")))
                    .map(|_| URL),
            ),
            "file_id" | "video_id" => self.features.extend((!value.is_null()).then_some(STORED)),
            "type" => match value.as_str() {
                Some(URL) => self.features.push(URL),
                // A few bytes of these can be many tokens.
                Some(
                    "document" | "image" | "image_url" | "input_image" | "file" | "input_file"
                    | "input_audio" | "item_reference",
                ) => {
                    self.is_unbounded = true;
                }
                _ => {}
            },
            _ => {}
        }
        self.within(value);
    }

    /// The parser has bounded the depth.
    fn within(&mut self, value: &'a Value) {
        items(value).for_each(|item| self.within(item));
        let is_call = value["type"] == "tool_use";
        for (name, inner) in value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !(is_call && *name == "input"))
        {
            self.in_field(name, inner);
        }
    }

    fn in_tool(&mut self, tool: &'a Value) {
        // Gemini's own tools have no type, only a field of their name.
        let is_named = ["name", "function", "custom"].iter().any(|it| !tool[it].is_null());
        let is_foreign = |(name, value): &(&String, &Value)| {
            !TOOL_PARTS.split(' ').any(|known| name.eq_ignore_ascii_case(known))
                && (value.is_object() || !is_named && tool["type"].is_null())
        };
        let foreign = tool.as_object().into_iter().flatten().filter(is_foreign);
        self.features.extend(
            foreign
                .filter(|_| {
                    tool["type"].as_str().is_none_or(|kind| ["function", "custom"].contains(&kind))
                })
                .map(|(name, _)| name.as_str()),
        );
        let kinds = tool
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.eq_ignore_ascii_case("type"));
        let is_on_client = |kind: &&str| {
            CLIENT_TOOLS.split(' ').any(|client| kind.starts_with(client))
                || (*kind == "shell" && tool["environment"]["type"] == "local")
                || tool["execution"] == "client" && *kind == "video_read"
        };
        self.features
            .extend(kinds.filter_map(|(_, kind)| kind.as_str()).filter(|kind| !is_on_client(kind)));
    }
}

#[cfg(test)]
mod tests {
    use super::super::call::Route;
    use super::*;

    fn verdict(body: &str, allowed: &[&str]) -> Result<bool, String> {
        let head = hyper::Request::new(()).into_parts().0;
        let call = Call::read(Route::of("/v1/messages").unwrap(), head, &body.to_owned().into())?;
        check(&call, &allowed.iter().map(ToString::to_string).collect::<Vec<_>>())
            .map(|it| it.is_unbounded)
    }

    #[test]
    fn what_the_client_runs_passes() {
        let bodies = [
            r#"{"tools":[{"name":"Bash","input_schema":{"file_id":{"type":"url"}}},{"type":"bash_20250124"}],"mcp_servers":[],"background":false}"#,
            r#"{"messages":[{"content":[{"type":"tool_use","input":{"source":{"type":"url"},"tools":[{"type":"saw"}]}}]}]}"#,
            r#"{"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"function"}]},{"type":"tool_search","execution":"client"}]}]}"#,
            r#"{"tools":[{"type":"web_search"}],"tools":[]}"#,
        ];
        for body in bodies {
            assert_eq!(verdict(body, &[]), Ok(false), "{body}");
        }
        assert_eq!(
            verdict(
                r#"{"input":[{"type":"input_image","image_url":"data:image/png;base64,AA"}]}"#,
                &[]
            ),
            Ok(true)
        );
    }

    #[test]
    fn what_the_provider_would_do_is_refused_by_a_name_that_allows_it() {
        let cases = [
            (r#"{"tools":[{"type":"web_search_20250305"}]}"#, "web_search"),
            (
                r#"{"input":[{"type":"additional_tools","tools":[{"type":"namespace","Tools":[{"TYPE":"mcp"}]}]}]}"#,
                "mcp",
            ),
            (r#"{"tools":[{"type":"shell","environment":{"type":"container_auto"}}]}"#, "shell"),
            (
                r#"{"messages":[{"content":[{"type":"tool_addition","tool":{"definition":{"type":"web_fetch_1"}}}]}]}"#,
                "web_fetch",
            ),
            (
                r#"{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"type":"url"}}]}]}]}"#,
                "url",
            ),
            (
                r#"{"messages":[{"content":[{"type":"image_url","image_url":{"url":"https://a.test"}}]}]}"#,
                "url",
            ),
            (r#"{"input":[{"content":[{"type":"input_file","file_id":"f"}]}]}"#, "file_id"),
            (r#"{"tools":[{"googleSearch":{}}]}"#, "googleSearch"),
            (r#"{"tools":[{"type":"function","urlContext":{}}]}"#, "urlContext"),
            (r#"{"mcp_servers":[{}]}"#, "mcp_servers"),
            (r#"{"web_search_options":{}}"#, "web_search"),
            (r#"{"api_base":"https://a.test"}"#, "api_base"),
            (r#"{"background":true}"#, "background"),
            (r#"{"model":"openrouter:/a/b:online"}"#, "online"),
        ];
        for (body, name) in cases {
            assert!(verdict(body, &["other"]).unwrap_err().starts_with(name), "{body}");
            assert_eq!(verdict(body, &[name]), Ok(true), "{body}");
        }
    }
}
