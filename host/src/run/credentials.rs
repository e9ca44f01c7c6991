//! Sorts a run's secrets: model keys go to the gateway, and the rest to the one process.

use std::collections::BTreeMap;

use futures_util::stream::{self, StreamExt};

use crate::agent::Launch;
use crate::gateway::{Variables, is_for_the_gateway_alone};
use crate::secret::{
    Keys, MODEL_KEY_VARIABLES, Scrubber, is_distinctive, is_sensitive_name, random_hex,
    url_password,
};
use crate::{Environment, Secret};

/// A shorter value would be found in ordinary text.
const MIN_SECRET_CHARS: usize = 8;

pub(super) struct Credentials {
    /// Stands for every model key inside the sandbox.
    pub(super) placeholder: String,
    pub(super) keys: Keys,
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
            .chain(
                environment
                    .variables()
                    .filter(|(name, _)| is_for_the_gateway_alone(name))
                    .map(|it| it.1),
            )
            .filter_map(url_password);
        let long_enough = keys
            .iter()
            .copied()
            .chain(named)
            .chain(in_urls)
            .filter(|secret| secret.len() >= MIN_SECRET_CHARS);
        Self {
            placeholder: format!("cofferdam-placeholder-{}", random_hex::<16>()),
            keys: Keys {
                any: Scrubber::new(keys.iter().copied()),
                distinctive: Scrubber::new(distinctive()),
                all: Scrubber::new(long_enough.chain(distinctive())),
            },
            given,
        }
    }

    /// Where the gateway looks for its providers.
    pub(super) fn variables<'a>(&'a self, host: &'a Environment) -> Variables<'a> {
        Variables { given: &self.given, host }
    }

    /// The text with the placeholder in place of any model key.
    pub(super) fn conceal(&self, text: &str) -> String {
        self.keys.distinctive.replace(text, &self.placeholder)
    }

    pub(super) fn conceal_in(&self, launch: &mut Launch) {
        launch
            .spawn
            .argv
            .iter_mut()
            .chain(launch.spawn.env.values_mut())
            .for_each(|text| *text = self.conceal(text));
        for file in launch
            .files
            .iter_mut()
            .chain(&mut launch.lent)
            .filter(|file| self.keys.distinctive.is_in(&file.bytes))
        {
            file.bytes = self.conceal(&String::from_utf8_lossy(&file.bytes)).into();
        }
        let (keys, placeholder) = (self.keys.distinctive.clone(), self.placeholder.clone());
        let stdin = std::mem::replace(&mut launch.stdin, stream::empty().boxed());
        launch.stdin = stdin.map(move |text| keys.replace(&text, &placeholder)).boxed();
    }

    /// The user's variables, as a process may see them.
    pub(super) fn for_sandbox(&self, has_model: bool) -> impl Iterator<Item = (String, String)> {
        let passed = self
            .given
            .iter()
            .filter(move |(name, _)| !(has_model && is_for_the_gateway_alone(name)));
        passed.map(|(name, value)| {
            let is_key = MODEL_KEY_VARIABLES.contains(&name.as_str());
            (
                name.clone(),
                if is_key { self.placeholder.clone() } else { self.conceal(value.expose()) },
            )
        })
    }
}
