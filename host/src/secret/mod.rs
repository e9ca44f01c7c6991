//! Values that must not be written down, and the scrubber that takes them out.

mod finder;
mod redactor;
mod scrubber;

use secrecy::{ExposeSecret, SecretString};

pub use redactor::Redactor;
pub(crate) use scrubber::{Scrubbed, Scrubber, blank_sensitive};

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

/// Whether a key is unlikely to occur by chance, unlike `test` or `not-needed`.
///
/// Only such keys are looked for in source files and model replies, where a false hit would change
/// what the agent works on.
pub(crate) fn is_distinctive(key: &str) -> bool {
    key.len() >= 20
        || (key.len() >= 7
            && key.contains(|c: char| c.is_ascii_digit())
            && key.contains(char::is_alphabetic))
}

pub(crate) fn url_password(value: &str) -> Option<&str> {
    let authority = value.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

/// Whether a variable's name says that it holds a credential.
pub(crate) fn is_sensitive_name(name: &str) -> bool {
    const WORDS: [&str; 9] =
        ["KEY", "PASS", "PWD", "AUTH", "PAT", "BEARER", "COOKIE", "MNEMONIC", "SRP"];
    const ENDINGS: [&str; 8] =
        ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PHRASE", "APIKEY", "CREDENTIAL", "CREDENTIALS"];
    const SETTINGS: [&str; 12] = [
        "_SOCK",
        "_FILE",
        "_PATH",
        "_DIR",
        "_URL",
        "_HOST",
        "_ENABLED",
        "_MODE",
        "_TYPE",
        "_METHOD",
        "_NAME",
        "_PROVIDER",
    ];
    let name = name.to_ascii_uppercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    name != "PWD"
        && !SETTINGS.iter().any(|ending| name.ends_with(ending))
        && words.any(|word| {
            WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending))
        })
}

/// Whether a key of a tool's input says so. `key` alone does not: it is also what is pressed or sorted by.
fn is_sensitive_key(key: &str) -> bool {
    const ENDINGS: [&str; 16] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "apikey",
        "privatekey",
        "secretkey",
        "accesskey",
        "mnemonic",
        "seedphrase",
        "srp",
        "credential",
        "credentials",
        "authorization",
        "cookie",
    ];
    let backwards =
        key.bytes().rev().filter(u8::is_ascii_alphabetic).map(|byte| byte.to_ascii_lowercase());
    let ends_in = |ending: &&str| backwards.clone().take(ending.len()).eq(ending.bytes().rev());
    let last = backwards.clone().next();
    ENDINGS.iter().filter(|ending| ending.bytes().next_back() == last).any(ends_in)
}

/// Whether a value has a long run of letters and digits, as a token has and a name or an address has not.
pub(crate) fn looks_random(value: &str) -> bool {
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| {
        word.len() >= 12
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(char::is_alphabetic)
    })
}

/// A run's secrets, from the fewest that are worth looking for to all.
#[derive(Clone)]
pub(crate) struct Keys {
    /// The model keys that would not occur by chance.
    pub(crate) distinctive: Scrubber,
    /// Every model key.
    pub(crate) any: Scrubber,
    /// Every secret of any length worth hiding, and the user's redactors, for all that the run writes.
    pub(crate) all: Scrubber,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        for name in [
            "GITHUB_TOKEN",
            "db_password",
            "PGPASSWORD",
            "AWS_SECRET_ACCESS_KEY",
            "SEED_PHRASE",
            "KEY2",
        ] {
            assert!(is_sensitive_name(name), "{name}");
        }
        for name in [
            "MAX_TOKENS",
            "GIT_AUTHOR_NAME",
            "SSH_AUTH_SOCK",
            "KEYBOARD",
            "PWD",
            "PATH",
            "TOKEN_FILE",
            "AUTH_ENABLED",
        ] {
            assert!(!is_sensitive_name(name), "{name}");
        }
    }

    #[test]
    fn a_secret_cannot_be_printed() {
        assert!(!format!("{:?}", Secret::from("canary")).contains("canary"));
    }
}
