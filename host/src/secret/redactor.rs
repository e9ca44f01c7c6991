//! The user's own ways to take text out.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use regex::Regex;

use super::{MARK, Scrubber};

/// Takes text out of all that a run tells, after the secrets that Cofferdam knows. As text it is a
/// regular expression, whose matches become `[REDACTED]`.
#[derive(Clone)]
pub struct Redactor(Kind);

#[derive(Clone)]
enum Kind {
    Words(Scrubber),
    Pattern(Regex),
    Function(Arc<dyn Fn(&str) -> String + Send + Sync>),
}

impl Redactor {
    /// It is given each text of a message and each line of a log, and may be given its own output again.
    pub fn new(function: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        Self(Kind::Function(Arc::new(function)))
    }

    /// For secrets that are also words, which must change neither what an event means nor the agent's work.
    pub(crate) fn of_words<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        Some(Scrubber::new(words)).filter(|it| !it.is_empty()).map(|it| Self(Kind::Words(it)))
    }

    /// The new text, if it differs.
    pub(super) fn apply(&self, text: &str) -> Option<String> {
        let redacted = match &self.0 {
            Kind::Words(words) if words.is_in(text.as_bytes()) => Cow::Owned(words.text(text)),
            Kind::Words(_) => return None,
            Kind::Pattern(pattern) => pattern.replace_all(text, MARK),
            Kind::Function(function) => Cow::Owned(function(text)),
        };
        (redacted != text).then(|| redacted.into_owned())
    }
}

impl From<Scrubber> for Redactor {
    fn from(scrubber: Scrubber) -> Self {
        Self::new(move |text| scrubber.text(text))
    }
}

impl FromStr for Redactor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Its last line, since those before quote the pattern.
        let reason = |error: regex::Error| {
            error
                .to_string()
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .to_owned()
        };
        let pattern = Regex::new(text).map_err(reason)?;
        if pattern.is_match("") {
            return Err("it matches the empty text, and so everywhere".into());
        }
        Ok(Self(Kind::Pattern(pattern)))
    }
}

crate::value::as_in_flags!(text: Redactor);

/// A pattern may spell a secret out.
impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redactor")
    }
}
