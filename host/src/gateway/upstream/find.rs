//! Which providers the usual variables name, and which of them a call goes to.

use std::path::PathBuf;

use hyper::StatusCode;
use serde_json::{Map, Value};

use super::Unanswered;
use super::provider::{Kind, Provider};
use super::vertex::Vertex;
use crate::ConfigError;
use crate::environment::Variables;
use crate::gateway::call::{Call, OPENROUTER_SCHEME, Route};
use crate::gateway::reply::Answer;
use crate::gateway::{Caller, Dialect};
use crate::http::Network;

const BEDROCK: &str = "CLAUDE_CODE_USE_BEDROCK";
const VERTEX: &str = "CLAUDE_CODE_USE_VERTEX";
const GOOGLE_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

/// Whether a variable says where calls go. In the sandbox it would lead a program past the gateway.
pub(crate) fn is_for_the_gateway_alone(name: &str) -> bool {
    let bases = [
        "ANTHROPIC_BASE_URL",
        "OPENAI_BASE_URL",
        "OPENAI_API_BASE",
        "LITELLM_BASE_URL",
        "OPENROUTER_BASE_URL",
    ];
    bases.contains(&name) || name == VERTEX
}

/// The file that Vertex calls are signed from, if they are.
pub(crate) fn credentials_file(variables: &Variables<'_>) -> Option<PathBuf> {
    let of_gcloud =
        || Some(variables.host.home()?.join(".config/gcloud/application_default_credentials.json"));
    variables
        .get(GOOGLE_FILE)
        .map(PathBuf::from)
        .or_else(of_gcloud)
        .filter(|_| variables.is_on(VERTEX))
}

#[derive(Default)]
pub(in crate::gateway) struct Providers {
    anthropic: Option<Provider>,
    openai: Option<Provider>,
    litellm: Option<Provider>,
    openrouter: Option<Provider>,
}

impl Providers {
    pub(in crate::gateway) fn find(
        variables: &Variables<'_>,
        network: &Network,
        routing: Option<Map<String, Value>>,
        caller: Option<&Caller<'_>>,
    ) -> Result<Self, ConfigError> {
        let keyed =
            |keys: &[&str], bases: &[&'static str], default, kind: &dyn Fn(&str) -> Kind| {
                keyed(variables, network, keys, bases, default, kind)
            };
        let anthropic = if variables.is_on(BEDROCK) {
            Err(ConfigError::variable(
                BEDROCK,
                "Bedrock is reached through a LiteLLM proxy: unset it, and set LITELLM_BASE_URL and LITELLM_API_KEY",
            ))
        } else if variables.is_on(VERTEX) {
            Vertex::find(variables)
                .and_then(|(vertex, base)| {
                    Provider::new(
                        Kind::Vertex(Box::new(vertex)),
                        ("ANTHROPIC_VERTEX_BASE_URL", &base),
                        None,
                        network,
                    )
                })
                .map(Some)
        } else {
            // In the order in which Claude Code prefers them.
            let keys = ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"];
            let kind = |name: &str| Kind::Anthropic { is_subscription: name == keys[2] };
            keyed(&keys, &["ANTHROPIC_BASE_URL"], Some("https://api.anthropic.com"), &kind)
        };
        // A switch that the user's shell happens to have does not stop a run with no use for it.
        let needs_anthropic = caller.is_some_and(|it| {
            it.route().is_some_and(|route| route.dialect == Dialect::Messages)
                && !it.model.is_some_and(|it| it.starts_with(OPENROUTER_SCHEME))
        });
        let is_ambient = [BEDROCK, VERTEX]
            .iter()
            .any(|name| variables.is_on(name) && !variables.given.contains_key(*name));
        let providers = Self {
            anthropic: anthropic.or_else(|error| {
                if is_ambient && !needs_anthropic { Ok(None) } else { Err(error) }
            })?,
            openai: Self::openai(variables, network)?,
            litellm: keyed(&["LITELLM_API_KEY"], &["LITELLM_BASE_URL"], None, &|_| Kind::LiteLlm)?,
            openrouter: keyed(
                &["OPENROUTER_API_KEY"],
                &["OPENROUTER_BASE_URL"],
                Some("https://openrouter.ai/api"),
                &|_| Kind::OpenRouter(routing.clone()),
            )?,
        };
        match caller
            .and_then(|it| Some(providers.choose(it.route()?, it.model.unwrap_or_default())))
        {
            Some(Err(needed)) => Err(ConfigError::MissingKey(needed)),
            _ => Ok(providers),
        }
    }

    pub(in crate::gateway) fn openai(
        variables: &Variables<'_>,
        network: &Network,
    ) -> Result<Option<Provider>, ConfigError> {
        let (keys, bases) =
            (["OPENAI_API_KEY", "CODEX_API_KEY"], ["OPENAI_BASE_URL", "OPENAI_API_BASE"]);
        keyed(variables, network, &keys, &bases, Some("https://api.openai.com"), &|_| Kind::OpenAi)
    }

    /// The provider, or the variables that would name one.
    pub(super) fn choose(&self, route: Route, model: &str) -> Result<&Provider, &'static str> {
        let (own, needed) = match route.dialect {
            _ if model.starts_with(OPENROUTER_SCHEME) => {
                return self.openrouter.as_ref().ok_or("OPENROUTER_API_KEY");
            }
            _ if route.names_litellm && self.litellm.is_some() => (&self.litellm, ""),
            Dialect::Chat if route.names_litellm => {
                (&self.openai, "LITELLM_BASE_URL and LITELLM_API_KEY, or OPENAI_API_KEY")
            }
            Dialect::Messages => (&self.anthropic, "ANTHROPIC_API_KEY"),
            Dialect::Responses | Dialect::Chat => (&self.openai, "OPENAI_API_KEY"),
        };
        own.as_ref().or(self.litellm.as_ref()).ok_or(needed)
    }

    pub(super) fn serves(&self, dialect: Dialect) -> bool {
        self.choose(Route::to(dialect), "").is_ok() || self.openrouter.is_some()
    }

    pub(super) fn has_litellm(&self) -> bool {
        self.litellm.is_some()
    }

    pub(super) async fn ask(&self, call: Call) -> Result<Answer, Unanswered> {
        let missing = |needed| {
            Unanswered::Refused(
                StatusCode::BAD_REQUEST,
                format!("nothing answers for this model: the host lacks {needed}"),
            )
        };
        self.choose(call.route, call.model()).map_err(missing)?.ask(call).await
    }

    pub(in crate::gateway) async fn try_keys(&self) -> Vec<Result<String, String>> {
        let all =
            [&self.anthropic, &self.openai, &self.litellm, &self.openrouter].into_iter().flatten();
        futures_util::future::join_all(all.map(Provider::try_key)).await
    }
}

/// The provider that the first of these keys is for, if one is set and it has an address.
fn keyed(
    variables: &Variables<'_>,
    network: &Network,
    keys: &[&str],
    bases: &[&'static str],
    default: Option<&str>,
    kind: &dyn Fn(&str) -> Kind,
) -> Result<Option<Provider>, ConfigError> {
    let base = variables.first_of(bases).or(default.map(|url| (bases[0], url)));
    variables
        .first_of(keys)
        .zip(base)
        .map(|(key, base)| Provider::new(kind(key.0), base, Some(key), network))
        .transpose()
}
