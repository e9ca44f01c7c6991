//! Which of the user's files stay out of the sandbox.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::git;
use super::path::RelPath;
use crate::result::SkipReason;
use crate::run_folder::MARKER;
use crate::secret_files::SecretFiles;

/// What a run must keep from the sandbox, or keep the sandbox from changing.
pub(crate) struct Guarded {
    pub(crate) secrets: SecretFiles,
    /// Real paths of Cofferdam's own folders, which are left out.
    pub(crate) own_folders: Vec<PathBuf>,
    /// Files that this run was configured from, in real folders. No change to them comes back.
    pub(crate) settings: Vec<PathBuf>,
}

impl Guarded {
    pub(super) fn is_own_folder(&self, directory: &Path) -> bool {
        self.own_folders.iter().any(|own| own == directory) || directory.join(MARKER).exists()
    }

    /// Why a file stays out, if it does. One that is too large to search has no `contents`.
    pub(super) fn withholds(
        &self,
        root: &Path,
        path: &RelPath,
        contents: &[u8],
    ) -> io::Result<Option<SkipReason>> {
        let reason = self.secrets.reason(&root.join(path.as_path()), contents);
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
        if self.secrets.distinctive_keys.is_in(contents)
            && path.ancestors().find_map(staged_size) == u32::try_from(contents.len()).ok()
        {
            return Err(io::Error::other(
                "your model key is committed in this file, so the sandbox could read it from git: revoke it and use another",
            ));
        }
        Ok(())
    }
}
