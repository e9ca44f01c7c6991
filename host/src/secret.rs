//! Values that must not be written down, and the scrubber that takes them out.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

const MARK: &str = "[REDACTED]";

/// One line of a longer secret is looked for by itself from this length on.
const MIN_LINE_CHARS: usize = 32;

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

/// A run's secrets, from the fewest that are worth looking for to all.
#[derive(Clone)]
pub(crate) struct Keys {
    /// The model keys that would not occur by chance.
    pub(crate) distinctive: Scrubber,
    /// Every model key.
    pub(crate) any: Scrubber,
    /// Every secret of any length worth hiding, for all that the run writes.
    pub(crate) all: Scrubber,
}

/// Replaces a set of values, as they are and as JSON escapes them.
#[derive(Clone)]
pub(crate) struct Scrubber {
    patterns: Arc<[String]>,
    finder: AhoCorasick,
}

impl Scrubber {
    pub(crate) fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut patterns = Vec::new();
        for secret in secrets.into_iter().filter(|secret| !secret.is_empty()) {
            // Twice, for JSON that a tool printed and an agent then quoted.
            let once = json_escaped(secret);
            patterns.extend([secret.to_owned(), json_escaped(&once), once]);
            // A diff or a numbered listing puts its own text between the lines of a PEM key.
            patterns.extend(
                secret
                    .lines()
                    .map(str::trim)
                    .filter(|line| line.len() >= MIN_LINE_CHARS)
                    .map(str::to_owned),
            );
        }
        patterns.sort();
        patterns.dedup();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&patterns);
        Self {
            finder: finder.expect("variables are far smaller than the automaton's limits"),
            patterns: patterns.into(),
        }
    }

    pub(crate) fn is_in(&self, bytes: &[u8]) -> bool {
        !self.patterns.is_empty() && self.finder.is_match(bytes)
    }

    pub(crate) fn text(&self, text: &str) -> String {
        self.replace(text, MARK)
    }

    pub(crate) fn replace(&self, text: &str, with: &str) -> String {
        self.finder.replace_all(text, &vec![with; self.patterns.len()])
    }

    pub(crate) fn in_place(&self, text: &mut String) {
        if self.is_in(text.as_bytes()) {
            *text = self.text(text);
        }
    }

    /// Scrubs every string and key. The parser that made the value has bounded its depth.
    pub(crate) fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.in_place(text),
            Value::Number(number) if self.is_in(number.to_string().as_bytes()) => {
                *value = MARK.into()
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                if fields.keys().any(|key| self.is_in(key.as_bytes())) {
                    *fields = std::mem::take(fields)
                        .into_iter()
                        .map(|(key, item)| (self.text(&key), item))
                        .collect();
                }
                fields.values_mut().for_each(|item| self.json(item));
            }
            _ => {}
        }
    }

    pub(crate) fn writer<W: Write>(&self, inner: W) -> Scrubbed<W> {
        Scrubbed { scrubber: self.clone(), inner, held: Vec::new() }
    }

    /// Where the end of `bytes` starts to look like the beginning of a secret.
    fn undecided_from(&self, bytes: &[u8]) -> usize {
        let longest = self.patterns.iter().map(String::len).max().unwrap_or(0);
        let begins = |tail: &[u8]| {
            self.patterns.iter().any(|it| it.len() > tail.len() && it.as_bytes().starts_with(tail))
        };
        (bytes.len().saturating_sub(longest)..bytes.len())
            .find(|&at| begins(&bytes[at..]))
            .unwrap_or(bytes.len())
    }
}

impl fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrubber")
    }
}

fn json_escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// A writer that scrubs, wherever its input is cut. It holds back only what may be the start of a
/// secret, until [`finish`](Self::finish).
pub(crate) struct Scrubbed<W> {
    scrubber: Scrubber,
    inner: W,
    held: Vec<u8>,
}

impl<W: Write> Scrubbed<W> {
    pub(crate) fn get_ref(&self) -> &W {
        &self.inner
    }

    pub(crate) fn get_mut(&mut self) -> &mut W {
        &mut self.inner
    }

    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.release(self.held.len())?;
        self.inner.flush()
    }

    fn release(&mut self, undecided: usize) -> io::Result<()> {
        let mut done = 0;
        for found in
            self.scrubber.finder.find_iter(&self.held).take_while(|found| found.start() < undecided)
        {
            self.inner.write_all(&self.held[done..found.start()])?;
            self.inner.write_all(MARK.as_bytes())?;
            done = found.end();
        }
        let end = undecided.max(done);
        self.inner.write_all(&self.held[done..end])?;
        self.held.drain(..end);
        Ok(())
    }
}

impl<W: Write> Write for Scrubbed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.scrubber.patterns.is_empty() {
            return self.inner.write(bytes);
        }
        self.held.extend_from_slice(bytes);
        self.release(self.scrubber.undecided_from(&self.held))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_found_as_json_writes_it() {
        let secret = "pa\"ss\nword";
        let scrubber = Scrubber::new([secret, "12345678"]);
        let mut value = json!({secret: [format!("a {secret} b"), json!({"k": secret}).to_string(), 12_345_678, 1]});
        assert!(!scrubber.text(&value.to_string()).contains("word"));
        scrubber.json(&mut value);
        assert_eq!(
            value,
            json!({"[REDACTED]": ["a [REDACTED] b", "{\"k\":\"[REDACTED]\"}", "[REDACTED]", 1]})
        );
    }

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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn cuts_do_not_change_what_is_scrubbed(
            secrets in prop::collection::vec("[ab]{2,6}", 0..3), text in "[abc]{0,40}", size in 1usize..9,
        ) {
            let scrubber = Scrubber::new(secrets.iter().map(String::as_str));
            let mut writer = scrubber.writer(Vec::new());
            text.as_bytes().chunks(size).try_for_each(|chunk| writer.write_all(chunk)).unwrap();
            writer.finish().unwrap();
            prop_assert_eq!(String::from_utf8(writer.inner).unwrap(), scrubber.text(&text));
        }
    }
}
