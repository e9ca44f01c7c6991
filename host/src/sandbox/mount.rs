//! Files and folders of the host that a container sees directly.

use std::path::PathBuf;
use std::str::FromStr;

use crate::value::as_in_flags;

/// A file or folder of the host, mounted in the sandbox. As text it is `SOURCE:TARGET[:ro|rw]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    /// Its path on this machine.
    pub source: PathBuf,
    /// Its absolute path in the sandbox.
    pub target: String,
    /// Whether the sandbox cannot change it.
    pub read_only: bool,
}

as_in_flags!(text: Mount);

impl FromStr for Mount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (paths, read_only) = match text.rsplit_once(':') {
            Some((paths, mode)) if mode.eq_ignore_ascii_case("ro") => (paths, true),
            Some((paths, mode)) if mode.eq_ignore_ascii_case("rw") => (paths, false),
            _ => (text, false),
        };
        match paths.rsplit_once(':') {
            Some((source, target)) if !source.is_empty() && target.starts_with('/') => {
                Ok(Self { source: source.into(), target: target.into(), read_only })
            }
            _ => Err("expected SOURCE:TARGET or SOURCE:TARGET:ro, with an absolute TARGET"),
        }
    }
}
