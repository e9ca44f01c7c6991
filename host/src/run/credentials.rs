//! Sorts a run's secrets: model keys go to the gateway, and the rest to the one process.

use std::collections::BTreeMap;

use futures_util::stream::{self, StreamExt};

use super::RunOptions;
use super::variables::{self, Gathered};
use crate::agent::Launch;
use crate::environment::Variables;
use crate::gateway::is_for_the_gateway_alone;
use crate::secret::{
    Keys, MODEL_KEY_VARIABLES, Scrubber, in_variable, is_distinctive, is_word, looks_random,
    random_hex,
};
use crate::telemetry::{self, Destination};
use crate::{ConfigError, Environment, Redactor, Secret};

/// A shorter value would be found in ordinary text.
const MIN_SECRET_CHARS: usize = 8;

pub(super) struct Credentials {
    /// Stands for every model key inside the sandbox.
    pub(super) placeholder: String,
    pub(super) keys: Keys,
    given: BTreeMap<String, Secret>,
    passes_variables: bool,
}

impl Credentials {
    pub(super) fn gather(
        environment: &Environment,
        options: &RunOptions,
        destinations: &[Destination],
    ) -> Result<Self, ConfigError> {
        let Gathered { given, from_files } = variables::gather(options, environment)?;
        let in_both = |name: &&str| [given.get(*name).map(Secret::expose), environment.get(name)];
        let keys: Vec<_> =
            MODEL_KEY_VARIABLES.iter().flat_map(in_both).flatten().map(str::trim).collect();
        let distinctive = || keys.iter().copied().filter(|key| is_distinctive(key));

        let of_given = given.iter().flat_map(|(name, value)| in_variable(name, value.expose()));
        let filed = from_files
            .iter()
            .map(|it| it.expose().trim())
            .filter(|value| looks_random(value) && !value.starts_with('/'));
        let passed: Vec<_> = of_given.chain(filed.map(String::from)).collect();
        let ambient: Vec<_> =
            environment.variables().flat_map(|(name, value)| in_variable(name, value)).collect();
        let of_telemetry =
            telemetry::secrets(&Variables { given: &given, host: environment }, destinations);

        let others = passed
            .iter()
            .chain(&ambient)
            .map(String::as_str)
            .chain(of_telemetry.iter().map(Secret::expose));
        let long_enough =
            keys.iter().copied().chain(others).filter(|secret| secret.len() >= MIN_SECRET_CHARS);
        let (words, rest): (Vec<_>, Vec<_>) = long_enough.partition(|secret| is_word(secret));
        let redactors: Vec<_> =
            Redactor::of_words(words).into_iter().chain(options.redactors.clone()).collect();
        let keys = Keys {
            any: Scrubber::new(keys.iter().copied()),
            distinctive: Scrubber::new(distinctive()),
            passed: Scrubber::new(
                passed
                    .iter()
                    .map(String::as_str)
                    .filter(|it| it.len() >= MIN_SECRET_CHARS && !is_word(it)),
            ),
            all: Scrubber::new(rest.into_iter().chain(distinctive())).with(&redactors),
        };
        Ok(Self {
            placeholder: format!("cofferdam-placeholder-{}", random_hex::<16>()),
            keys,
            given,
            passes_variables: options.exhibit.is_none(),
        })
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
        let passed = self.given.iter().filter(move |(name, _)| {
            self.passes_variables && !(has_model && is_for_the_gateway_alone(name))
        });
        passed.map(|(name, value)| {
            let is_key = MODEL_KEY_VARIABLES.contains(&name.as_str());
            (
                name.clone(),
                if is_key { self.placeholder.clone() } else { self.conceal(value.expose()) },
            )
        })
    }
}
