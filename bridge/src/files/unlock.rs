//! Reads files that their owner, the bridge's own user, has made unreadable.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Grants access below one directory as it is needed, and takes it back when dropped.
pub(super) struct Unlocker<'a> {
    root: &'a Path,
    original: Vec<(PathBuf, Permissions)>,
}

impl<'a> Unlocker<'a> {
    pub(super) fn new(root: &'a Path) -> Self {
        Self { root, original: Vec::new() }
    }

    /// Runs `access` on a path below the root; when it is denied, once more with the way opened.
    pub(super) fn with<T>(
        &mut self,
        relative: &Path,
        access: impl Fn(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.root.join(relative);
        match access(&path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let way: Vec<_> = relative.ancestors().collect();
                for step in way.into_iter().rev() {
                    // What is not ours to open shows in the second try.
                    let _ = self.open_up(self.root.join(step));
                }
                access(&path)
            }
            outcome => outcome,
        }
    }

    fn open_up(&mut self, path: PathBuf) -> io::Result<()> {
        let metadata = fs::symlink_metadata(&path)?;
        let (mode, needed) =
            (metadata.permissions().mode(), if metadata.is_dir() { 0o500 } else { 0o400 });
        if mode & needed != needed {
            fs::set_permissions(&path, Permissions::from_mode(mode | needed))?;
            self.original.push((path, metadata.permissions()));
        }
        Ok(())
    }
}

impl Drop for Unlocker<'_> {
    fn drop(&mut self) {
        for (path, permissions) in self.original.drain(..).rev() {
            let _ = fs::set_permissions(path, permissions);
        }
    }
}
