//! Claude on Vertex AI: the Messages API with the model in the path, and Google's tokens.

use hyper::header::{HeaderMap, HeaderValue};

use super::find::credentials_file;
use super::google::Account;
use super::provider::set_betas;
use crate::ConfigError;
use crate::environment::Variables;
use crate::gateway::call::Call;

/// How the betas begin that Claude Code itself sends to Vertex, or that LiteLLM passes to it.
/// Vertex refuses a request with one that it does not know.
const BETAS: [&str; 12] = [
    "claude-code-",
    "compact-",
    "computer-use-",
    "context-1m-",
    "context-management-",
    "effort-",
    "interleaved-thinking-",
    "per-turn-control-",
    "thinking-",
    "token-counting-",
    "tool-search-tool-",
    "web-search-",
];

pub(super) struct Vertex {
    /// The path of its models.
    models: String,
    account: Account,
}

impl Vertex {
    /// With its base URL.
    pub(super) fn find(variables: &Variables<'_>) -> Result<(Self, String), ConfigError> {
        let missing = || {
            ConfigError::variable(
                "GOOGLE_APPLICATION_CREDENTIALS",
                "Vertex needs it to name a credentials file",
            )
        };
        let account = Account::load(&credentials_file(variables).ok_or_else(missing)?)?;
        let name = |variable, value: Option<&str>| {
            value
                .filter(|it| is_name(it))
                .map(String::from)
                .ok_or(ConfigError::variable(variable, "Vertex needs it to be set to a name"))
        };
        let project =
            variables.get("ANTHROPIC_VERTEX_PROJECT_ID").or(variables.get("GOOGLE_CLOUD_PROJECT"));
        let project = name("ANTHROPIC_VERTEX_PROJECT_ID", project.or(account.project()))?;
        let region = name("CLOUD_ML_REGION", variables.get("CLOUD_ML_REGION").or(Some("global")))?;
        let base_url = match (variables.get("ANTHROPIC_VERTEX_BASE_URL"), region.as_str()) {
            (Some(url), _) => url.into(),
            (None, "global") => "https://aiplatform.googleapis.com".into(),
            (None, "us" | "eu") => format!("https://aiplatform.{region}.rep.googleapis.com"),
            (None, _) => format!("https://{region}-aiplatform.googleapis.com"),
        };
        Ok((
            Self {
                models: format!(
                    "/projects/{project}/locations/{region}/publishers/anthropic/models"
                ),
                account,
            },
            base_url,
        ))
    }

    /// Puts a call into Vertex's form, and gives its path.
    pub(super) fn adapt(&self, call: &mut Call, headers: &mut HeaderMap) -> Result<String, String> {
        let model = match call.model().rsplit_once('-') {
            Some((name, date)) if date.len() == 8 && date.bytes().all(|it| it.is_ascii_digit()) => {
                format!("{name}@{date}")
            }
            _ => call.model().to_owned(),
        };
        // It goes into the path of a request that carries the account's token.
        if !is_name(&model) {
            return Err("the model is not a name that Vertex could have".into());
        }
        set_betas(headers, |betas| {
            betas
                .iter_mut()
                .filter(|it| it.starts_with("advanced-tool-use-"))
                .for_each(|it| *it = "tool-search-tool-2025-10-19");
            betas.retain(|beta| BETAS.iter().any(|known| beta.starts_with(known)));
        });
        call.body["anthropic_version"] = "vertex-2023-10-16".into();
        if call.route.is_count {
            call.body["model"] = model.into();
            return Ok(format!("{}/count-tokens:rawPredict", self.models));
        }
        call.body.as_object_mut().map(|body| body.shift_remove("model"));
        Ok(format!(
            "{}/{model}:{}",
            self.models,
            if call.is_stream() { "streamRawPredict" } else { "rawPredict" }
        ))
    }

    pub(super) async fn authorization(
        &self,
        client: &reqwest::Client,
    ) -> Result<HeaderValue, String> {
        self.account.authorization(client).await
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c))
}
