//! A gateway's options once they have been checked, with every file read. Nothing is started here.

use super::call::Route;
use super::egress::Dialers;
use super::meter::Limits;
use super::price::Prices;
use super::recording::{Player, Recorder, Volatile};
use super::script::Script;
use super::upstream::{Providers, Upstream};
use super::{Dialect, GatewayOptions, Pool};
use crate::environment::Variables;
use crate::http::Network;
use crate::secret::Keys;
use crate::{ConfigError, Limit, text};

/// What is known beforehand of the agent that will call.
pub(crate) struct Caller<'a> {
    pub(crate) access: Access,
    pub(crate) model: Option<&'a str>,
    pub(crate) volatile: Volatile,
}

/// Which of the model APIs it uses.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    One {
        dialect: Dialect,
        prefers_litellm: bool,
    },
    Any,
    /// None is to be served, whatever keys there are.
    Closed,
}

impl Caller<'_> {
    pub(super) fn route(&self) -> Option<Route> {
        let Access::One { dialect, prefers_litellm } = self.access else { return None };
        Some(Route { names_litellm: prefers_litellm, ..Route::to(dialect) })
    }
}

pub(crate) struct Plan {
    pub(super) token: String,
    pub(super) keys: Keys,
    pub(super) upstream: Upstream,
    pub(super) recorder: Option<Recorder>,
    pub(super) limits: Limits,
    /// The user's own budget must count every call. The default one counts those that it can.
    pub(super) is_budget_asked_for: bool,
    pub(super) pool: Option<Pool>,
    pub(super) prices: Prices,
    pub(super) allowed_features: Vec<String>,
    pub(super) dialers: Option<Dialers>,
}

impl Plan {
    pub(crate) fn new(
        options: &GatewayOptions,
        variables: &Variables<'_>,
        token: String,
        keys: Keys,
        caller: Option<&Caller<'_>>,
    ) -> Result<Self, ConfigError> {
        let refuse = |option, reason: &str| ConfigError::Option { option, reason: reason.into() };
        let limits = Limits {
            usd: options.budget_usd(),
            usd_option: if options.pool.is_some() { "max_budget_usd" } else { "--budget" },
            tokens: options.max_tokens.and_then(Limit::amount),
            turns: options.max_turns.and_then(Limit::amount),
        };
        let amounts = [
            (limits.usd_option, limits.usd),
            ("--max-tokens", limits.tokens.map(|it| it as f64)),
            ("--max-turns", limits.turns.map(|it| it as f64)),
        ];
        if let Some((flag, _)) =
            amounts.into_iter().find(|it| it.1.is_some_and(|it| !(it > 0.0 && it.is_finite())))
        {
            return Err(refuse(flag, "it must be more than 0, or none for no limit"));
        }
        let network = Network::from_environment(variables.host);
        let volatile = caller.map(|caller| caller.volatile).unwrap_or_default();
        let upstream = match (&options.script, &options.replay, &options.record) {
            (None, Some(path), None) => {
                Upstream::Replay(Box::new(Player::load(path, volatile, keys.all.clone())?))
            }
            (_, Some(_), _) => {
                return Err(refuse("--replay", "it goes with neither --script nor --record"));
            }
            (Some(path), ..) => Upstream::Script(Script::load(path)?),
            (None, ..) if caller.is_some_and(|it| matches!(it.access, Access::Closed)) => {
                Upstream::Providers(Box::default())
            }
            (None, ..) => Upstream::Providers(Box::new(Providers::find(
                variables,
                &network,
                options.openrouter_routing.clone(),
                caller,
            )?)),
        };
        let plan = Self {
            recorder: options
                .record
                .as_deref()
                .map(|path| Recorder::new(path, options.pool.is_some(), keys.all.clone()))
                .transpose()?,
            token,
            keys,
            upstream,
            limits,
            is_budget_asked_for: options.asks_for_budget(),
            pool: options.pool.clone(),
            prices: Prices(options.prices.clone().unwrap_or_default()),
            allowed_features: options.allow_provider_features.clone().unwrap_or_default(),
            dialers: options.names_hosts().then(|| Dialers::new(options, &network)).transpose()?,
        };
        if let Some((route, model)) = caller.and_then(|it| it.route().zip(it.model))
            && plan.is_budget_asked_for
            && !plan.upstream.may_report_cost(route, model)
            && !plan.prices.knows(model)
        {
            return Err(refuse("--budget", &no_price(model)));
        }
        Ok(plan)
    }

    pub(super) fn has_model(&self) -> bool {
        Dialect::ALL.into_iter().any(|dialect| self.upstream.serves(dialect))
    }

    /// Asks each provider for something that is free. Each line says how that went, or what to fix.
    pub(crate) async fn try_upstream(&self) -> Vec<Result<String, String>> {
        match &self.upstream {
            Upstream::Providers(providers) => providers.try_keys().await,
            Upstream::Script(_) => vec![Ok("a script answers".into())],
            Upstream::Replay(_) => vec![Ok("a recording answers".into())],
        }
    }
}

pub(super) fn no_price(model: &str) -> String {
    let price = text::shell_word(&format!("{model}=INPUT,OUTPUT"));
    format!(
        "the budget cannot count {model:?}, which has no known price: give one with --price {price}, in US dollars for a million tokens"
    )
}
