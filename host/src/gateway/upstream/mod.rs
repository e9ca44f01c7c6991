//! What answers a call: a provider, a script or a recording.

mod find;
mod google;
mod provider;
mod vertex;

use hyper::StatusCode;
use serde_json::json;

use super::Dialect;
use super::call::{Call, Route, tokens_in};
use super::recording::Player;
use super::reply::Answer;
use super::script::Script;
use crate::result::RunError;
use crate::text;
pub(super) use find::Providers;
pub(crate) use find::{credentials_file, is_for_the_gateway_alone};
pub(super) use provider::Provider;

/// What a 400 says when the account is at fault, and not the request. The last two are LiteLLM's.
const ACCOUNT_FAULTS: [&str; 6] = [
    "billing_error",
    "credit balance",
    "usage limit",
    "model_not_found",
    "budget_exceeded",
    "no_db_connection",
];

pub(super) enum Upstream {
    Providers(Box<Providers>),
    Script(Script),
    Replay(Box<Player>),
}

pub(super) enum Unanswered {
    /// The call itself is at fault.
    Refused(StatusCode, String),
    /// The provider is at fault. It may charge for a call that reached it.
    Failed { reason: String, was_sent: bool },
    /// The run cannot go on.
    Ends(RunError),
}

impl Upstream {
    pub(super) async fn ask(&self, call: Call) -> Result<Answer, Unanswered> {
        match self {
            Self::Providers(providers) => providers.ask(call).await,
            _ if call.route.is_count => Ok(Answer::of(
                &call,
                StatusCode::OK,
                json!({"input_tokens": tokens_in(call.bytes)}),
            )),
            Self::Script(script) => script
                .answer(&call)
                .map_err(|reason| Unanswered::Refused(StatusCode::BAD_REQUEST, reason)),
            Self::Replay(player) => player.answer(&call).await.map_err(Unanswered::Ends),
        }
    }

    pub(super) fn serves(&self, dialect: Dialect) -> bool {
        self.providers().is_none_or(|providers| providers.serves(dialect))
    }

    pub(super) fn has_litellm(&self) -> bool {
        self.providers().is_none_or(Providers::has_litellm)
    }

    /// Whether a model with no listed price may still have a known cost.
    pub(super) fn may_report_cost(&self, route: Route, model: &str) -> bool {
        match self {
            Self::Providers(providers) => {
                providers.choose(route, model).is_ok_and(|provider| provider.may_report_cost())
            }
            Self::Script(_) => false,
            Self::Replay(_) => true,
        }
    }

    pub(super) fn spends(&self) -> bool {
        self.providers().is_some()
    }

    pub(super) fn player(&self) -> Option<&Player> {
        if let Self::Replay(player) = self { Some(player) } else { None }
    }

    fn providers(&self) -> Option<&Providers> {
        if let Self::Providers(providers) = self { Some(providers) } else { None }
    }
}

/// How the provider failed. `None` for an error that is about the request, which is the agent's.
pub(super) fn fault(status: StatusCode, body: &str) -> Option<String> {
    let is_about_request =
        status.is_client_error() && !matches!(status.as_u16(), 401..=405 | 407 | 408 | 429);
    if is_about_request && !ACCOUNT_FAULTS.iter().any(|sign| body.contains(sign)) {
        return None;
    }
    let parsed: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    let said = text::one_line(parsed["error"]["message"].as_str().unwrap_or(body), 300);
    let advice = match status.as_u16() {
        401 | 403 => "; check the key",
        404 => "; check --model and the base URL",
        _ => "",
    };
    Some(format!("the provider answered {}: {said}{advice}", status.as_u16()))
}

/// As [`fault`], for an error in the middle of a stream.
pub(super) fn fault_in_stream(error: &serde_json::Value) -> Option<String> {
    let is_about_request = |word: &str| {
        word.starts_with("invalid_")
            || word.ends_with("_policy")
            || matches!(word, "context_length_exceeded" | "content_filter")
    };
    let said = text::one_line(error["message"].as_str().unwrap_or("it gave no reason"), 300);
    let mut words = [&error["code"], &error["type"]].into_iter().filter_map(|it| it.as_str());
    (!words.any(is_about_request))
        .then(|| format!("the provider failed in the middle of a reply: {said}"))
}
