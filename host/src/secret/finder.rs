//! Finds secrets in bytes: as they are, with any of their characters escaped for JSON, a URL, a shell or a page, or
//! inside base64. One automaton finds where a secret may start, and the rest is compared there.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

/// How much of a secret's start the automaton knows.
const HEAD_BYTES: usize = 6;

/// Base64 is wrapped only between groups of this many characters.
const GROUP: usize = 4;

/// A shorter secret would leave too little base64 to tell from chance.
const MIN_ENCODED_BYTES: usize = 8;

/// One line of a longer secret is looked for by itself from this length on.
const MIN_LINE_BYTES: usize = 32;

pub(super) struct Finder {
    forms: Vec<Form>,
    /// Sorted, each with the forms that can start with it.
    heads: Vec<(Vec<u8>, Vec<usize>)>,
    automaton: AhoCorasick,
}

pub(super) enum Found {
    Secret(Range<usize>),
    /// Up to here. What follows may be the start of one.
    Nothing(usize),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Exact(String),
    Escaped(String),
    Wrapped(String),
}

/// How some bytes begin, against a form or one character of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    Whole(usize),
    /// They end before it can be told.
    Begun,
}

impl Finder {
    pub(super) fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut forms: Vec<_> =
            secrets.into_iter().filter(|it| !it.is_empty()).flat_map(forms).collect();
        forms.sort();
        forms.dedup();
        let mut own = BTreeMap::<Vec<u8>, Vec<usize>>::new();
        for (index, form) in forms.iter().enumerate() {
            form.heads().into_iter().for_each(|head| own.entry(head).or_default().push(index));
        }
        // The automaton gives only the longest head at a place.
        let with_shorter = |head: &Vec<u8>| {
            (
                head.clone(),
                (1..=head.len())
                    .filter_map(|end| own.get(&head[..end]))
                    .flatten()
                    .copied()
                    .collect(),
            )
        };
        let automaton =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(own.keys());
        Self {
            heads: own.keys().map(with_shorter).collect(),
            automaton: automaton.expect("variables are far smaller than the automaton's limits"),
            forms,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// The first secret from this place on. Unless `is_end`, more bytes may follow.
    pub(super) fn next(&self, bytes: &[u8], mut from: usize, is_end: bool) -> Found {
        if self.is_empty() {
            return Found::Nothing(bytes.len());
        }
        loop {
            let tail =
                if is_end { bytes.len() } else { bytes.len().saturating_sub(HEAD_BYTES).max(from) };
            let open = (tail..bytes.len())
                .find(|&at| self.begins_a_head(&bytes[at..]))
                .unwrap_or(bytes.len());
            let Some(head) =
                self.automaton.find(Input::new(bytes).range(from..)).filter(|it| it.start() < open)
            else {
                return Found::Nothing(open);
            };
            let (start, forms) = (head.start(), &self.heads[head.pattern()].1);
            match forms.iter().map(|&form| self.forms[form].fit(&bytes[start..], is_end)).max() {
                Some(Fit::Whole(length)) => return Found::Secret(start..start + length),
                Some(Fit::Begun) => return Found::Nothing(start),
                _ => from = start + 1,
            }
        }
    }

    fn begins_a_head(&self, tail: &[u8]) -> bool {
        let after = self.heads.partition_point(|(head, _)| head.as_slice() <= tail);
        self.heads.get(after).is_some_and(|(head, _)| head.starts_with(tail))
    }
}

fn forms(secret: &str) -> Vec<Form> {
    // A diff or a numbered listing puts its own text between the lines of a PEM key.
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
    let mut forms: Vec<_> = lines.chain([secret]).map(|text| Form::Escaped(text.into())).collect();
    // Its own characters could be taken for escapes.
    if secret.contains(['\\', '%', '&', '\'']) {
        let once = json_escaped(secret);
        forms.extend([secret.into(), json_escaped(&once), once].map(Form::Exact));
    }
    // For each place in a longer text, the groups that hold nothing but the secret.
    let texts = [secret.to_owned(), json_escaped(secret)];
    for bytes in texts
        .iter()
        .filter(|_| secret.len() >= MIN_ENCODED_BYTES)
        .flat_map(|text| [0, 1, 2].map(|skipped| &text.as_bytes()[skipped..]))
    {
        forms.extend(
            [STANDARD, URL_SAFE]
                .map(|code| Form::Wrapped(code.encode(&bytes[..bytes.len() / 3 * 3]))),
        );
    }
    forms
}

impl Form {
    fn heads(&self) -> Vec<Vec<u8>> {
        let text = match self {
            Self::Exact(text) => return vec![text.bytes().take(HEAD_BYTES).collect()],
            Self::Escaped(text) => text,
            Self::Wrapped(text) => &text[..GROUP],
        };
        let mut heads = vec![Vec::new()];
        for spellings in text.chars().take(HEAD_BYTES).map(spellings) {
            let longer = |head: &Vec<u8>| {
                spellings
                    .iter()
                    .map(|it| head.iter().copied().chain(it.bytes()).take(HEAD_BYTES).collect())
                    .collect::<Vec<_>>()
            };
            heads = heads.iter().flat_map(longer).collect();
            heads.sort();
            heads.dedup();
        }
        heads
    }

    fn fit(&self, bytes: &[u8], is_end: bool) -> Fit {
        let (text, wraps) = match self {
            Self::Exact(text) => return first_fit(bytes, &[text], is_end),
            Self::Escaped(text) => (text, false),
            Self::Wrapped(text) => (text, true),
        };
        let mut at = 0;
        for (index, character) in text.char_indices() {
            let may_break = wraps
                && index > 0
                && index % GROUP == 0
                && !bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);
            for line_end in ['\r', '\n'].into_iter().filter(|_| may_break) {
                match character_fit(&bytes[at..], line_end, is_end) {
                    Fit::Whole(length) => at += length,
                    Fit::Begun => return Fit::Begun,
                    Fit::No => {}
                }
            }
            match character_fit(&bytes[at..], character, is_end) {
                Fit::Whole(length) => at += length,
                other => return other,
            }
        }
        Fit::Whole(at)
    }
}

fn character_fit(bytes: &[u8], character: char, is_end: bool) -> Fit {
    match bytes.first() {
        Some(b'\\' | b'%' | b'+' | b'&' | b'\'') => first_fit(bytes, &spellings(character), is_end),
        _ => first_fit(bytes, &[character.encode_utf8(&mut [0; 4])], is_end),
    }
}

fn first_fit(bytes: &[u8], texts: &[impl AsRef<str>], is_end: bool) -> Fit {
    let fit = |text: &[u8]| match bytes.starts_with(text) {
        true => Some(Fit::Whole(text.len())),
        false => (!is_end && text.starts_with(bytes)).then_some(Fit::Begun),
    };
    texts.iter().find_map(|text| fit(text.as_ref().as_bytes())).unwrap_or(Fit::No)
}

/// The longest first. Each may be escaped again, as when a tool printed it and an agent quoted that in JSON.
fn spellings(character: char) -> Vec<String> {
    let plain = character.to_string();
    if character.is_ascii_alphanumeric() || "-_.".contains(character) {
        return vec![plain];
    }
    let url: String = plain.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let unicode: String = plain.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
    let quoted: &[&str] = match character {
        '\'' => &[r"'\''", r#"'"'"'"#, "&#39;", "&#x27;", "&apos;"],
        '"' => &["&quot;", "&#34;"],
        '&' => &["&amp;"],
        '<' => &["&lt;"],
        '>' => &["&gt;"],
        ' ' => &["+"],
        _ => &[],
    };
    let short = if character.is_ascii_graphic() || character == ' ' {
        format!("\\{character}")
    } else {
        json_escaped(&plain)
    };
    let once =
        [unicode.to_uppercase().replace('U', "u"), unicode, short, url.to_uppercase(), url, plain];
    let once = once.into_iter().chain(quoted.iter().map(ToString::to_string));
    let mut all: Vec<_> = once.flat_map(|text| [json_escaped(&text), text]).collect();
    all.dedup();
    all.sort_by_key(|text| std::cmp::Reverse(text.len()));
    all
}

fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
