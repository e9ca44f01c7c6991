//! Refuses requests that would make the provider reach the internet for the sandbox.
//!
//! The body is passed on byte for byte. It is read into structs, not a `Value`, because those
//! reject a field that is given twice, which two parsers could read two ways.

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The tools that a provider defines and the client runs.
const CLIENT_TOOLS: [&str; 5] = ["custom", "bash_", "text_editor_", "computer_", "memory_"];

#[derive(Deserialize)]
struct Request {
    tools: Option<Vec<Typed>>,
    mcp_servers: Option<Vec<IgnoredAny>>,
    container: Option<IgnoredAny>,
    #[serde(default)]
    system: Blocks,
    #[serde(default)]
    messages: Blocks,
}

#[derive(Deserialize)]
struct Typed {
    r#type: Option<String>,
}

/// A message, a content block or a block's source: each can hold the next.
#[derive(Deserialize)]
struct Block {
    r#type: Option<String>,
    #[serde(default)]
    content: Blocks,
    #[serde(default)]
    source: Blocks,
}

/// Whether any block in a text, a block or a list of blocks names a URL to fetch.
#[derive(Default)]
struct Blocks {
    fetches: bool,
}

pub(super) fn check(body: &[u8]) -> Result<(), String> {
    let request: Request = serde_json::from_slice(body)
        .map_err(|error| format!("the request is not a Messages request: {error}"))?;
    let mut tools = request.tools.into_iter().flatten().filter_map(|tool| tool.r#type);
    let what = if let Some(tool) =
        tools.find(|kind| !CLIENT_TOOLS.iter().any(|client| kind.starts_with(client)))
    {
        format!("the tool type {:?}", crate::text::one_line(&tool, 80))
    } else if request.mcp_servers.is_some_and(|servers| !servers.is_empty()) {
        "mcp_servers".into()
    } else if request.container.is_some() {
        "container".into()
    } else if request.system.fetches || request.messages.fetches {
        "a URL as a source".into()
    } else {
        return Ok(());
    };
    Err(format!("{what} is refused: it would act outside the sandbox, which has no network"))
}

impl Block {
    fn fetches(&self) -> bool {
        matches!(self.r#type.as_deref(), Some("url" | "image_url"))
            || self.content.fetches
            || self.source.fetches
    }
}

impl<'de> Deserialize<'de> for Blocks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Blocks {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("text or content blocks")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Ok(Self {
            fetches: Block::deserialize(serde::de::value::MapAccessDeserializer::new(map))?
                .fetches(),
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Self>()? {
            self.fetches |= item.fetches;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn what_the_client_runs_passes() {
        let body = r#"{"tools":[{"name":"Bash"},{"type":"custom"},{"type":"bash_20250124"}],"mcp_servers":[],"system":"s",
            "messages":[{"content":[{"type":"tool_use","input":{"source":{"type":"url"}}},{"type":"image","source":{"type":"base64"}}]}]}"#;
        assert_eq!(check(body.as_bytes()), Ok(()));
    }

    #[test]
    fn what_the_provider_would_fetch_is_refused() {
        let cases = [
            (r#"{"tools":[{"type":"web_search_20250305"}]}"#, "web_search"),
            (r#"{"mcp_servers":[{}]}"#, "mcp_servers"),
            (
                r#"{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"type":"url"}}]}]}]}"#,
                "a URL",
            ),
            (r#"{"tools":[{"type":"web_fetch_1"}],"tools":[]}"#, "duplicate field"),
            ("nonsense", "not a Messages request"),
        ];
        for (body, named) in cases {
            assert!(check(body.as_bytes()).unwrap_err().contains(named), "{body}");
        }
    }
}
