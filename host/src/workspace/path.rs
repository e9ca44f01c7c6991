//! Paths below the workspace, as bytes that are known not to leave it.

use std::borrow::{Borrow, Cow};
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Names joined by `/`, none of them empty, `.` or `..`. The root is the empty path.
///
/// A folder sorts before all that is in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RelPath(Vec<u8>);

impl RelPath {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        bytes.split(|&byte| byte == b'/').all(is_name).then(|| Self(bytes.to_vec()))
    }

    /// Where `path` leads from here, by its spelling alone. `None` if that is outside `root`.
    pub(super) fn resolve(&self, root: &Path, path: &Path) -> Option<Self> {
        let (mut names, relative) = if path.is_absolute() {
            (Vec::new(), path.strip_prefix(root).ok()?)
        } else {
            (self.names().collect(), path)
        };
        for name in relative.iter().map(OsStr::as_bytes) {
            match name {
                b"." => {}
                b".." => drop(names.pop()?),
                name => names.push(name),
            }
        }
        Some(Self(names.join(&b'/')))
    }

    /// `name` comes from a directory listing, or is a literal.
    pub(super) fn join(&self, name: &[u8]) -> Self {
        Self(if self.0.is_empty() { name.to_vec() } else { [&self.0, name].join(&b'/') })
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub(super) fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    pub(super) fn name(&self) -> &[u8] {
        self.names().next_back().unwrap_or_default()
    }

    pub(super) fn parent(&self) -> Self {
        Self(self.ancestors().next().unwrap_or_default().to_vec())
    }

    /// The folders above it, from the nearest to the root.
    pub(super) fn ancestors(&self) -> impl Iterator<Item = &[u8]> {
        memchr::memrchr_iter(b'/', &self.0).map(|end| &self.0[..end]).chain([b"".as_slice()])
    }

    /// The rest of it, if it is `folder` or lies below it.
    pub(super) fn below(&self, folder: &Self) -> Option<Self> {
        match self.0.strip_prefix(folder.as_bytes())? {
            [b'/', rest @ ..] => Some(Self(rest.to_vec())),
            rest => (rest.is_empty() || folder.0.is_empty()).then(|| Self(rest.to_vec())),
        }
    }

    pub(super) fn is_in_dot_git(&self) -> bool {
        self.names().any(|name| name == b".git")
    }

    /// Itself, then the folders above it.
    pub(super) fn lineage(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.as_bytes()).chain(self.ancestors())
    }

    /// The same for every spelling that a Mac or a Windows drive takes for one path.
    ///
    /// It is for comparing, never for opening.
    pub(super) fn folded(&self) -> Self {
        Self(self.names().map(fold).collect::<Vec<_>>().join(&b'/'))
    }
}

fn fold(name: &[u8]) -> Cow<'_, [u8]> {
    let is_trimmed = |byte: &u8| matches!(byte, b'.' | b' ');
    if name.iter().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase() && *byte != b'~')
        && !name.last().is_some_and(is_trimmed)
    {
        return name.into();
    }
    let is_ignored = |c: char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    // Through upper case, which also splits ligatures.
    let folded =
        String::from_utf8_lossy(name).replace(is_ignored, "").to_uppercase().to_lowercase();
    match folded.trim_end_matches(['.', ' ']) {
        "" => name.into(),
        "git~1" => b".git".into(),
        trimmed => trimmed.as_bytes().to_vec().into(),
    }
}

/// From the names of other paths.
impl<'a> FromIterator<&'a [u8]> for RelPath {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(names: I) -> Self {
        Self(names.into_iter().collect::<Vec<_>>().join(&b'/'))
    }
}

impl Borrow<[u8]> for RelPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_path().display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_could_leave_is_no_path() {
        for path in ["", "/a", "a/", "a//b", "..", "a/../b", "./a", "a\0b"] {
            assert_eq!(RelPath::parse(path.as_bytes()), None, "{path:?}");
        }
    }

    #[test]
    fn other_spellings_fold_to_one() {
        for spelling in [".GIT", ".g\u{200c}it", ".git. ", "GIT~1"] {
            assert_eq!(RelPath::parse(spelling.as_bytes()).unwrap().folded().as_bytes(), b".git");
        }
        assert_eq!(
            RelPath::parse("A/co\u{fb00}erdam.toml".as_bytes()).unwrap().folded().to_string(),
            "a/cofferdam.toml"
        );
    }
}
