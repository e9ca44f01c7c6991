//! What a program in the sandbox is told of the gateway.

use super::call::LITELLM_PREFIX;
use super::{Dialect, Plan};

/// How a program in the sandbox reaches its model.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The base URL on the sandbox's loopback, without `/v1`.
    pub base_url: String,
    /// The placeholder that stands for the key.
    pub token: String,
    dialects: Vec<Dialect>,
    has_litellm: bool,
}

impl Endpoint {
    pub(super) fn new(port: u16, plan: &Plan) -> Self {
        Self {
            base_url: format!("http://127.0.0.1:{port}"),
            token: plan.token.clone(),
            dialects: Dialect::ALL.into_iter().filter(|&it| plan.upstream.serves(it)).collect(),
            has_litellm: plan.upstream.has_litellm(),
        }
    }

    /// A base URL, with `/v1`, that leads to LiteLLM if that is set and else to the usual provider.
    pub fn litellm_url(&self) -> String {
        format!("{}{LITELLM_PREFIX}/v1", self.base_url)
    }

    /// The variables that point the usual clients at it, for the APIs that something answers.
    pub fn variables(&self) -> Vec<(String, String)> {
        let clients = [
            (self.dialects.contains(&Dialect::Messages), "ANTHROPIC", ""),
            (self.dialects.contains(&Dialect::Chat), "OPENAI", "/v1"),
            (self.has_litellm, "LITELLM", LITELLM_PREFIX),
        ];
        let pair = |(_, name, path)| {
            [
                (format!("{name}_BASE_URL"), format!("{}{path}", self.base_url)),
                (format!("{name}_API_KEY"), self.token.clone()),
            ]
        };
        clients.into_iter().filter(|client| client.0).flat_map(pair).collect()
    }
}
