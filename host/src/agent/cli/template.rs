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
        for script in self.scripts().map(|index| &self.0[index]) {
            let mut names = PLACEHOLDER.captures_iter(script).filter_map(|found| found.get(2));
            if let Some(name) = names.find(|name| quoting(&script[..name.start()]).is_none()) {
                return Err(format!(
                    "{{{0}}} cannot stay text after a here-document or in backquotes or arithmetic: set a variable first, as in value={{{0}}}",
                    name.as_str()
                ));
            }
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
        let (scripts, mut env) = (self.scripts().collect::<Vec<_>>(), BTreeMap::new());
        let mut fill = |(index, word): (usize, &String)| {
            let value = |found: &Captures<'_>| {
                let Some(name) = found.get(2) else {
                    return found.get(1).map_or(&found[0], |it| it.as_str()).to_owned();
                };
                let value = values.get(name.as_str()).cloned().unwrap_or_default();
                if !scripts.contains(&index) {
                    return value;
                }
                let variable = format!("COFFERDAM_VALUE_{}", env.len());
                env.insert(variable.clone(), value);
                match quoting(&word[..name.start()]) {
                    Some(Within::Double) => format!("${{{variable}}}"),
                    Some(Within::Single) => format!("'\"${variable}\"'"),
                    _ => format!("\"${variable}\""),
                }
            };
            PLACEHOLDER.replace_all(word, value).into_owned()
        };
        (self.0.iter().enumerate().map(&mut fill).collect(), env)
    }

    /// The place of each script in `sh -c SCRIPT`, wherever in the command that is.
    fn scripts(&self) -> impl Iterator<Item = usize> {
        let is_shell =
            |word: &str| word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
        (0..self.0.len()).filter(move |&at| is_shell(&self.0[at])).filter_map(|shell| {
            let (mut words, mut has_c) = (self.0.iter().enumerate().skip(shell + 1), false);
            loop {
                let (at, word) = words.next()?;
                let operands = match word.strip_prefix(['-', '+']) {
                    None => return has_c.then_some(at),
                    Some(long) if long.starts_with('-') => {
                        usize::from(matches!(long, "-rcfile" | "-init-file"))
                    }
                    Some(letters) => {
                        has_c |= letters.contains('c');
                        letters.matches(['o', 'O']).count()
                    }
                };
                words.by_ref().take(operands).for_each(drop);
            }
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Within {
    Code,
    Single,
    Double,
    Comment,
    /// Backquotes and arithmetic, which read their text again.
    Reread,
}

/// What is open at the end of a piece of a script, if a variable there keeps its value.
fn quoting(script: &str) -> Option<Within> {
    use Within::*;
    let (mut open, mut characters) = (Vec::new(), script.char_indices());
    while let Some((at, character)) = characters.next() {
        let (before, rest) = script.split_at(at);
        match (open.last().copied().unwrap_or(Code), character) {
            (Single, '\'')
            | (Double, '"')
            | (Comment, '\n')
            | (Code, ')')
            | (Reread, '`' | ')') => drop(open.pop()),
            (Single | Comment, _) => {}
            (_, '\\') => drop(characters.next()),
            (_, '`') => open.push(Reread),
            (Double, '(') if !before.ends_with('$') => {}
            (_, '(') => open.push(if rest.starts_with("((") { Reread } else { Code }),
            (Code, '\'') => open.push(Single),
            (Code, '"') => open.push(Double),
            (Code, '#') if before.is_empty() || before.ends_with([' ', '\t', '\n', ';']) => {
                open.push(Comment)
            }
            (Code, '<')
                if rest.starts_with("<<") && !rest.starts_with("<<<") && !before.ends_with('<') =>
            {
                return None;
            }
            _ => {}
        }
    }
    (!open.contains(&Reread)).then(|| open.pop().unwrap_or(Code))
}
