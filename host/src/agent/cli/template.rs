//! A command with placeholders. A value never becomes more than the text that it is.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text;

/// The most that Linux passes in one argument, less room for a variable's name.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 256;

const SHELLS: [&str; 6] = ["sh", "ash", "bash", "dash", "ksh", "zsh"];

/// `{name}`. A shell's `${name}` is none, and `{{name}}` stands for the text `{name}`.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)\$\{[\w-]+\}|\{(\{[\w-]+\})\}|\{([A-Za-z_][\w-]*)\}")
        .expect("the pattern is fixed")
});

pub(super) struct Template(Vec<String>);

impl Template {
    pub(super) fn new(words: Vec<String>) -> Self {
        Self(words)
    }

    pub(super) fn uses(&self, name: &str) -> bool {
        self.names().any(|it| it == name)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0
            .iter()
            .flat_map(|word| PLACEHOLDER.captures_iter(word))
            .filter_map(|found| Some(found.get(2)?.as_str()))
    }

    pub(super) fn check(&self, values: &BTreeMap<String, String>) -> Result<(), String> {
        if let Some(name) = self.names().find(|&name| !values.contains_key(name)) {
            return Err(format!(
                "{{{name}}} has no value: give one with --field {name}=VALUE, or write {{{{{name}}}}} for the text itself"
            ));
        }
        let (argv, env) = self.fill(values);
        match argv
            .iter()
            .chain(env.values())
            .find(|word| word.len() > MAX_ARGUMENT_BYTES || word.contains('\0'))
        {
            Some(word) if word.contains('\0') => Err("an argument can hold no NUL".into()),
            Some(word) => Err(format!(
                "an argument would have {}, over Linux's limit of 128 KiB; the prompt is on stdin too",
                text::size(word.len() as u64)
            )),
            None => Ok(()),
        }
    }

    /// The arguments, and the variables through which a shell's script gets its values.
    pub(super) fn fill(
        &self,
        values: &BTreeMap<String, String>,
    ) -> (Vec<String>, BTreeMap<String, String>) {
        let (script, mut env) = (self.script(), BTreeMap::new());
        let mut fill = |(index, word): (usize, &String)| {
            let value = |found: &Captures<'_>| {
                let Some(name) = found.get(2) else {
                    return found.get(1).map_or(&found[0], |it| it.as_str()).to_owned();
                };
                let value = values.get(name.as_str()).cloned().unwrap_or_default();
                if script != Some(index) {
                    return value;
                }
                let variable = format!("COFFERDAM_VALUE_{}", env.len());
                env.insert(variable.clone(), value);
                match open_quote(&word[..name.start()]) {
                    Some('"') => format!("${{{variable}}}"),
                    Some(_) => format!("'\"${variable}\"'"),
                    None => format!("\"${variable}\""),
                }
            };
            PLACEHOLDER.replace_all(word, value).into_owned()
        };
        (self.0.iter().enumerate().map(&mut fill).collect(), env)
    }

    /// The place of the script in `sh -c SCRIPT`, wherever in the command that is.
    fn script(&self) -> Option<usize> {
        let shell = self
            .0
            .iter()
            .position(|word| word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name)))?;
        let has_c =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        let flag = shell + self.0[shell..].iter().position(has_c)?;
        Some(flag + self.0[flag..].iter().position(|word| !word.starts_with('-'))?)
    }
}

/// The quote that is open at the end of a piece of a script.
fn open_quote(script: &str) -> Option<char> {
    let (mut open, mut characters) = (None, script.chars());
    while let Some(character) = characters.next() {
        match (open, character) {
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '"' | '\'') => open = Some(character),
            (Some(quote), _) if quote == character => open = None,
            _ => {}
        }
    }
    open
}
