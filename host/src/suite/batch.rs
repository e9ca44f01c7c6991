//! Batch mode: one run of the agent for all cases, whose files are then dealt out to them.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use regex::Regex;
use serde_json::{Value, json};

use super::case::Case;
use super::file::Output;
use super::template::python_text;

static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{n(?::(0?)(\d{0,2})d?)?\}").expect("the pattern is fixed"));
static NUMBERED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[A-Za-z]+-(\d+)").expect("the pattern is fixed"));

/// An input that is a list is several.
fn entries(input: Value) -> Vec<Value> {
    if let Value::Array(entries) = input { entries } else { vec![input] }
}

fn entries_of(cases: &[Case]) -> io::Result<Vec<Vec<Value>>> {
    cases.iter().map(|case| case.input().map(entries).map_err(io::Error::other)).collect()
}

pub(super) fn lay_out(cases: &[Case], root: &Path) -> io::Result<()> {
    let entries = entries_of(cases)?;
    let order = cases
        .iter()
        .zip(&entries)
        .map(|(case, own)| json!({"case_id": case.id, "entry_count": own.len()}))
        .collect();
    let files = [("case_order.yaml", order), ("batch.yaml", entries.concat())];
    files.into_iter().try_for_each(|(name, list)| {
        fs::write(root.join(name), serde_saphyr::to_string(&list).map_err(io::Error::other)?)
    })
}

/// Only `{prompt}` is filled in, from the first entry.
pub(super) fn prompt(template: &str, first_input: &Value) -> String {
    let first = entries(first_input.clone()).into_iter().next().unwrap_or_default();
    template
        .replace("{prompt}", first.get("prompt").map(python_text).unwrap_or_default().trim())
        .trim()
        .into()
}

/// How the names of an entry's files begin.
pub(super) fn prefix(pattern: &str, number: usize) -> Result<String, String> {
    let found = NUMBER.captures(pattern).ok_or_else(|| {
        format!(
            "the batch_pattern {pattern} must be * or hold the entry's number, as in RFE-{{n:03d}}"
        )
    })?;
    let width = found.get(2).and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
    let written = if found.get(1).is_some_and(|zero| !zero.is_empty()) {
        format!("{number:0width$}")
    } else {
        format!("{number:width$}")
    };
    Ok(pattern.replace(&found[0], &written))
}

pub(super) struct Dealer {
    /// For each entry, the place of its case.
    owners: Vec<usize>,
    cases: usize,
}

impl Dealer {
    pub(super) fn new(cases: &[Case]) -> io::Result<Self> {
        let owners = entries_of(cases)?
            .iter()
            .enumerate()
            .flat_map(|(case, own)| vec![case; own.len()])
            .collect();
        Ok(Self { owners, cases: cases.len() })
    }

    /// Each case's share of an output's files, which are sorted.
    pub(super) fn deal<'a>(
        &self,
        output: &Output,
        files: &'a [PathBuf],
    ) -> Result<Vec<Vec<&'a PathBuf>>, String> {
        let name =
            |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let is_one_file = matches!(files, [only] if output.path.as_ref().is_some_and(|path| only.components().eq(path.components().filter(|it| it.as_os_str() != "."))));
        let owner_of = |number: usize| self.owners.get(number.checked_sub(1)?).copied();
        let owners: Vec<Option<usize>> = match output.batch_pattern.as_deref() {
            Some("*") => return Ok(vec![files.iter().collect(); self.cases]),
            None if is_one_file => return Ok(vec![files.iter().collect(); self.cases]),
            Some(pattern) => {
                let start = NUMBER.find(pattern).map_or(0, |it| it.start());
                // By the whole number, so that entry 1 does not take the files of entry 10.
                let number = |name: &str| {
                    name.get(start..)?
                        .trim_start()
                        .split(|c: char| !c.is_ascii_digit())
                        .next()?
                        .parse()
                        .ok()
                };
                let owner = |name: String| {
                    number(&name)
                        .filter(|&number| {
                            prefix(pattern, number).is_ok_and(|it| name.starts_with(&it))
                        })
                        .and_then(owner_of)
                };
                files.iter().map(|file| owner(name(file))).collect()
            }
            None => {
                let by_number = files
                    .iter()
                    .map(|file| NUMBERED.captures(&name(file))?[1].parse().ok().and_then(owner_of));
                match by_number.collect::<Vec<_>>() {
                    owners if owners.iter().any(Option::is_some) || files.is_empty() => owners,
                    _ if files.len() == self.owners.len() => {
                        self.owners.iter().copied().map(Some).collect()
                    }
                    // In order, one missing file would give every later case another's.
                    _ => {
                        return Err(format!(
                            "there are {} files for {} entries, and their names do not say which is whose; a batch_pattern would",
                            files.len(),
                            self.owners.len()
                        ));
                    }
                }
            }
        };
        let mut shares = vec![Vec::new(); self.cases];
        files
            .iter()
            .zip(owners)
            .filter_map(|(file, owner)| Some((file, owner?)))
            .for_each(|(file, owner)| shares[owner].push(file));
        Ok(shares)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_goes_to_its_own_case_or_to_none() {
        let deal = |pattern: Option<&str>, names: &str| {
            let output = Output {
                path: Some("out".into()),
                tool: None,
                batch_pattern: pattern.map(String::from),
            };
            let files: Vec<_> = names.split(' ').map(PathBuf::from).collect();
            let shares = Dealer { owners: vec![0, 0, 1], cases: 2 }.deal(&output, &files).ok()?;
            Some(shares.iter().map(Vec::len).collect::<Vec<_>>())
        };
        assert_eq!(deal(Some("R-{n}"), "R-1.md R-10.md R-2-b.md R-3 S-3"), Some(vec![2, 1]));
        assert_eq!(deal(Some("R-{n:03d}"), "R-1 R-003.md"), Some(vec![0, 1]));
        assert_eq!(deal(None, "T-3.md index.md"), Some(vec![0, 1]));
        assert_eq!(
            [deal(None, "a b c"), deal(None, "a c"), deal(None, "out")],
            [Some(vec![2, 1]), None, Some(vec![1, 1])]
        );
    }
}
