//! Which of the user's files stay out of the sandbox.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::git;
use super::path::RelPath;
use crate::result::SkipReason;
use crate::withheld::Withheld;

/// What a run must keep from the sandbox, or keep the sandbox from changing.
pub(crate) struct Guarded {
    pub(crate) withheld: Withheld,
    /// What this run was configured from, in real folders. No change to them comes back.
    pub(crate) settings: Vec<PathBuf>,
}

impl Guarded {
    /// Why a file stays out, if it does. One that is too large to search has no `contents`.
    pub(super) fn withholds(
        &self,
        root: &Path,
        path: &RelPath,
        contents: &[u8],
    ) -> io::Result<Option<SkipReason>> {
        let reason = self.withheld.reason(&root.join(path.as_path()), contents);
        if reason == Some(SkipReason::ModelKey) {
            self.refuse_if_committed(root, path, contents)?;
        }
        Ok(reason)
    }

    /// Leaving a file out is no use if git's objects, which go in, hold it too.
    fn refuse_if_committed(&self, root: &Path, path: &RelPath, contents: &[u8]) -> io::Result<()> {
        let staged_size = |folder: &[u8]| {
            let folder = RelPath::parse(folder).unwrap_or_default();
            let index = fs::read(root.join(folder.as_path()).join(".git/index")).ok()?;
            git::index::staged_size(&index, path.below(&folder)?.as_bytes())
        };
        // A tracked template that was filled in since has another size.
        if self.withheld.distinctive_keys.is_in(contents)
            && path.ancestors().find_map(staged_size) == u32::try_from(contents.len()).ok()
        {
            return Err(io::Error::other(
                "your model key is committed in this file, so the sandbox could read it from git: revoke it and use another",
            ));
        }
        Ok(())
    }
}
