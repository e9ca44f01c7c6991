//! What would tell a suite's agent the answers: one rule for its workspace, its plugins and the hashes of both.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::run_folder::MARKER;

/// What a case keeps for its judges.
pub(crate) const ANNOTATIONS: &str = "annotations.yaml";

/// Those of any suite, compiled judges, and the user's personal settings and other checkouts.
const NAMES: [&str; 6] = [
    ANNOTATIONS,
    "__pycache__",
    ".git",
    "node_modules",
    ".claude/settings.local.json",
    ".claude/worktrees",
];

/// How our reports, results, recordings and logs begin, without white space. They quote the judges, wherever they were put.
const OPENINGS: [&str; 8] = [
    "<!doctypehtml><!--cofferdam-->",
    "<!--cofferdam-->",
    r#"<?xmlversion="1.0"encoding="UTF-8"?><testsuitesname="cofferdam""#,
    r#"{"cofferdam_recording""#,
    r#"{"type":"suite_result""#,
    r#"[{"type":"suite_result""#,
    r#"{"type":"trial","case""#,
    "cofferdam:testing",
];

/// Real paths of the suite, its cases, its judges and its runs. It is cheap to clone.
#[derive(Debug, Clone)]
pub(crate) struct Answers(Arc<HashSet<PathBuf>>);

impl FromIterator<PathBuf> for Answers {
    fn from_iter<T: IntoIterator<Item = PathBuf>>(paths: T) -> Self {
        Self(Arc::new(paths.into_iter().collect()))
    }
}

impl Answers {
    /// A walk must ask of each folder too.
    pub(crate) fn has(&self, real: &Path) -> bool {
        real.ancestors().any(|path| self.0.contains(path))
            || NAMES.iter().any(|name| real.ends_with(name))
            || if real.is_file() { is_ours(real) } else { real.join(MARKER).exists() }
    }
}

fn is_ours(file: &Path) -> bool {
    let mut start = Vec::with_capacity(128);
    let _ = File::open(file).and_then(|file| file.take(128).read_to_end(&mut start));
    start.retain(|byte| !byte.is_ascii_whitespace());
    OPENINGS.iter().any(|opening| start.starts_with(opening.as_bytes()))
}
