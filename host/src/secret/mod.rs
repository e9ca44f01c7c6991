//! Values that must not be written down, and the scrubber that takes them out.

mod finder;
mod redactor;
mod scrubber;
mod signs;

use secrecy::{ExposeSecret, SecretString};

pub use redactor::Redactor;
pub(crate) use scrubber::{Scrubbed, Scrubber, blank_sensitive};
pub(crate) use signs::{
    in_variable, is_distinctive, is_sensitive_key, is_sensitive_name, is_word, looks_random,
    url_password,
};

pub(crate) const MARK: &str = "[REDACTED]";

/// The variables that hold a model key. The sandbox only ever gets a placeholder in them.
pub(crate) const MODEL_KEY_VARIABLES: [&str; 7] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "LITELLM_API_KEY",
    "OPENAI_API_KEY",
    "OPENROUTER_API_KEY",
];

/// Text that cannot be printed or serialized.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(value: String) -> Self {
        Self(value.into())
    }
}

impl From<&str> for Secret {
    fn from(value: &str) -> Self {
        Self(value.into())
    }
}

/// `BYTES` bytes from the system's generator, in hexadecimal.
pub(crate) fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("every supported system has a random source");
    crate::text::hex(&bytes)
}

/// A run's secrets, from the fewest that are worth looking for to all.
#[derive(Clone)]
pub(crate) struct Keys {
    /// The model keys that would not occur by chance.
    pub(crate) distinctive: Scrubber,
    /// Every model key.
    pub(crate) any: Scrubber,
    /// The secrets in the variables that enter the sandbox, apart from mere words.
    pub(crate) passed: Scrubber,
    /// Every secret of any length worth hiding, and the user's redactors, for all that the run writes.
    pub(crate) all: Scrubber,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_cannot_be_printed() {
        assert!(!format!("{:?}", Secret::from("canary")).contains("canary"));
    }
}
