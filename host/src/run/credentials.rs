//! Sorts a run's secrets: model keys go to the gateway, and the rest to the one process.

use std::collections::BTreeMap;

use crate::gateway::{Credential, Endpoint, Provider};
use crate::http::Network;
use crate::secret::{
    MODEL_KEY_VARIABLES, Scrubber, is_distinctive, is_sensitive_name, random_hex, url_password,
};
use crate::{ConfigError, Environment, Secret};

/// A shorter value would be found in ordinary text.
const MIN_SECRET_CHARS: usize = 8;

const BASE_URL: &str = "ANTHROPIC_BASE_URL";

pub(super) struct Credentials {
    /// Stands for every model key inside the sandbox.
    pub(super) placeholder: String,
    pub(super) model_keys: Scrubber,
    pub(super) distinctive_model_keys: Scrubber,
    /// Every secret that the run holds, for all that it writes.
    pub(super) scrubber: Scrubber,
    given: BTreeMap<String, Secret>,
}

impl Credentials {
    pub(super) fn gather(environment: &Environment, given: BTreeMap<String, Secret>) -> Self {
        let in_both = |name: &&str| [given.get(*name).map(Secret::expose), environment.get(name)];
        let keys: Vec<_> =
            MODEL_KEY_VARIABLES.iter().flat_map(in_both).flatten().map(str::trim).collect();
        let distinctive = || keys.iter().copied().filter(|key| is_distinctive(key));

        let named = given
            .iter()
            .filter(|(name, _)| is_sensitive_name(name))
            .map(|(_, value)| value.expose().trim());
        let in_urls = given
            .values()
            .map(Secret::expose)
            .chain(environment.get(BASE_URL))
            .filter_map(url_password);
        let long_enough = keys
            .iter()
            .copied()
            .chain(named)
            .chain(in_urls)
            .filter(|secret| secret.len() >= MIN_SECRET_CHARS);
        Self {
            placeholder: format!("cofferdam-placeholder-{}", random_hex::<16>()),
            model_keys: Scrubber::new(keys.iter().copied()),
            distinctive_model_keys: Scrubber::new(distinctive()),
            scrubber: Scrubber::new(long_enough.chain(distinctive())),
            given,
        }
    }

    /// The provider, if there is a key for it. The run's own variables come before the host's.
    pub(super) fn provider(
        &self,
        environment: &Environment,
    ) -> Result<Option<Provider>, ConfigError> {
        let given = |name: &str| self.given.get(name).map(Secret::expose);
        let credential = credential(given).or_else(|| credential(|name| environment.get(name)));
        let base_url = given(BASE_URL).filter(|url| !url.is_empty()).or(environment.get(BASE_URL));
        credential
            .map(|credential| {
                Provider::new(base_url, &credential, Network::from_environment(environment))
            })
            .transpose()
    }

    /// The text with the placeholder in place of any model key.
    pub(super) fn conceal(&self, text: &str) -> String {
        self.distinctive_model_keys.replace(text, &self.placeholder)
    }

    /// The user's variables, as the process may see them.
    pub(super) fn for_sandbox(
        &self,
        gateway: Option<&Endpoint>,
    ) -> impl Iterator<Item = (String, String)> {
        self.given.iter().map(move |(name, value)| {
            let value = match gateway {
                _ if MODEL_KEY_VARIABLES.contains(&name.as_str()) => self.placeholder.clone(),
                Some(gateway) if name == BASE_URL => gateway.base_url.clone(),
                _ => self.conceal(value.expose()),
            };
            (name.clone(), value)
        })
    }
}

/// A token wins over a key, as it does in Claude Code. A pasted key often ends in a line break.
fn credential<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Option<Credential> {
    let get = |name| get(name).map(str::trim).filter(|key| !key.is_empty()).map(Secret::from);
    get("ANTHROPIC_AUTH_TOKEN")
        .map(Credential::AuthToken)
        .or_else(|| get("ANTHROPIC_API_KEY").map(Credential::ApiKey))
}
