//! `models.providers.openrouter`. The gateway sends the routing with each request and reads its cost from the
//! reply, so the format's ways around an agent that can do neither are not needed.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::RunOptions;
use crate::gateway::OPENROUTER_SCHEME;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Settings {
    api_key_env: Option<String>,
    base_url: Option<String>,
    background_model: Option<String>,
    pub(super) budget: Budget,
    routing: Routing,
    management_key_env: Option<Value>,
    attribution: Option<Value>,
    preflight: Option<Value>,
    cli_budget_inflation: Option<Value>,
    judge: Option<Value>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Budget {
    pub(super) run_usd: Option<f64>,
    dedicated_key: Option<Value>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Routing {
    defaults: Map<String, Value>,
    models: std::collections::BTreeMap<String, Map<String, Value>>,
    policy: Option<Value>,
    enforcement: Option<Value>,
    guardrail: Option<Value>,
}

impl Settings {
    pub(super) fn idle_keys(&self) -> impl Iterator<Item = &'static str> {
        let all = [
            ("openrouter.management_key_env", &self.management_key_env),
            ("openrouter.attribution", &self.attribution),
            ("openrouter.preflight", &self.preflight),
            ("openrouter.cli_budget_inflation", &self.cli_budget_inflation),
            ("openrouter.judge", &self.judge),
            ("openrouter.budget.dedicated_key", &self.budget.dedicated_key),
            ("openrouter.routing.policy", &self.routing.policy),
            ("openrouter.routing.enforcement", &self.routing.enforcement),
            ("openrouter.routing.guardrail", &self.routing.guardrail),
        ];
        all.into_iter().filter(|it| it.1.is_some()).map(|it| it.0)
    }

    /// Fills in what the options leave open.
    pub(super) fn route(&self, options: &mut RunOptions) {
        let key = self.api_key_env.iter().filter(|&name| name != "OPENROUTER_API_KEY");
        options.env_from_host.extend(key.map(|name| ("OPENROUTER_API_KEY".into(), name.clone())));
        let mut set =
            |name: &str, value: String| _ = options.env.entry(name.into()).or_insert(value.into());
        self.base_url.iter().for_each(|url| set("OPENROUTER_BASE_URL", url.clone()));
        let Some(slug) =
            options.agent.model.as_deref().and_then(|model| model.strip_prefix(OPENROUTER_SCHEME))
        else {
            return;
        };
        for model in self.background_model.iter() {
            set(
                "ANTHROPIC_DEFAULT_HAIKU_MODEL",
                format!("{OPENROUTER_SCHEME}{}", model.trim_start_matches(OPENROUTER_SCHEME)),
            );
        }
        let own = [slug, slug.split(':').next().unwrap_or(slug)]
            .into_iter()
            .find_map(|name| self.routing.models.get(name));
        let routing: Map<_, _> = self
            .routing
            .defaults
            .clone()
            .into_iter()
            .chain(own.cloned().unwrap_or_default())
            .collect();
        options.gateway.openrouter_routing =
            options.gateway.openrouter_routing.take().or((!routing.is_empty()).then_some(routing));
    }
}
