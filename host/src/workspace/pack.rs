//! Going in: the folder as a tar stream, less what is withheld, and a record of what was sent.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::libc;
use tar::{Builder, Header};

use super::path::RelPath;
use super::version::{Hashing, Version};
use super::{Guarded, MAX_ENTRIES, git_config};
use crate::result::{SkipReason, Skipped};

/// Files up to this size are searched for model keys. Keys are kept in small text files.
const SEARCHED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Packed {
    pub(super) versions: HashMap<RelPath, Version>,
    pub(super) left_out: Vec<Skipped>,
    /// Folded paths at or below which nothing may come back.
    pub(super) protected: HashMap<RelPath, SkipReason>,
}

pub(super) fn pack(root: &Path, guarded: &Guarded, out: impl Write) -> io::Result<Packed> {
    let archive = Builder::new(BufWriter::with_capacity(64 << 10, out));
    let mut packer = Packer { root, guarded, archive, packed: Packed::default() };
    for setting in &guarded.settings {
        packer.protect(&RelPath::default(), setting, SkipReason::SteersRun);
    }
    let mut folders = vec![RelPath::default()];
    while let Some(folder) = folders.pop() {
        let named = |path: &RelPath, error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("{}: {error}", root.join(path.as_path()).display()),
            )
        };
        let mut names = fs::read_dir(root.join(folder.as_path()))
            .and_then(|entries| {
                entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
            })
            .map_err(|error| named(&folder, error))?;
        names.sort_unstable();
        let is_git = names.iter().any(|name| name == "HEAD");
        for name in names {
            let path = folder.join(name.as_bytes());
            match packer.add(&path, is_git).map_err(|error| named(&path, error))? {
                Added::Sent(version) => {
                    folders.extend((version == Version::Directory).then(|| path.clone()));
                    packer.packed.versions.insert(path, version);
                }
                Added::LeftOut(reason) => packer.leave_out(&path, reason),
                Added::Gone => {}
            }
            if packer.packed.versions.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_ENTRIES} entries: pass a smaller --workspace"
                )));
            }
        }
    }
    packer.archive.into_inner()?.flush()?;
    Ok(packer.packed)
}

enum Added {
    Sent(Version),
    LeftOut(SkipReason),
    Gone,
}

enum Source {
    Directory,
    File(File),
    Link(std::path::PathBuf),
    LeftOut(SkipReason),
}

struct Packer<'a, W: Write> {
    root: &'a Path,
    guarded: &'a Guarded,
    archive: Builder<W>,
    packed: Packed,
}

impl<W: Write> Packer<'_, W> {
    fn add(&mut self, path: &RelPath, in_git_dir: bool) -> io::Result<Added> {
        let (source, metadata) = match self.open(&self.root.join(path.as_path())) {
            Ok(opened) => opened,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Added::Gone),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Ok(Added::LeftOut(SkipReason::Unreadable));
            }
            Err(error) => return Err(error),
        };
        let mut header = Header::new_gnu();
        header.set_metadata(&metadata);
        match source {
            Source::LeftOut(reason) => Ok(Added::LeftOut(reason)),
            Source::Directory => {
                self.archive.append_data(&mut header, path.as_path(), io::empty())?;
                Ok(Added::Sent(Version::Directory))
            }
            Source::Link(target) => self.add_link(path, header, &target),
            Source::File(file) if metadata.len() <= SEARCHED_BYTES => {
                let mut contents =
                    Vec::with_capacity(usize::try_from(metadata.len()).unwrap_or(0) + 1);
                file.take(metadata.len()).read_to_end(&mut contents)?;
                if in_git_dir && matches!(path.name(), b"config" | b"config.worktree") {
                    self.protect_references(path, &contents);
                    contents = git_config::without_credentials(&contents);
                }
                if self.guarded.holds_model_key(path, &contents) {
                    return Ok(Added::LeftOut(SkipReason::ModelKey));
                }
                header.set_size(contents.len() as u64);
                self.add_file(path, header, contents.as_slice(), metadata.mode())
            }
            Source::File(file) => {
                let mut promised = file.take(metadata.len());
                let added = self.add_file(
                    path,
                    header,
                    io::BufReader::with_capacity(256 << 10, &mut promised),
                    metadata.mode(),
                )?;
                if promised.limit() == 0 {
                    Ok(added)
                } else {
                    Err(io::Error::other("it shrank while it was copied"))
                }
            }
        }
    }

    fn open(&self, full: &Path) -> io::Result<(Source, Metadata)> {
        let metadata = fs::symlink_metadata(full)?;
        let source = if metadata.is_file() {
            Source::File(
                File::options()
                    .read(true)
                    .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                    .open(full)?,
            )
        } else if metadata.is_symlink() {
            Source::Link(fs::read_link(full)?)
        } else if !metadata.is_dir() {
            Source::LeftOut(SkipReason::SpecialFile)
        } else if self.guarded.is_own_folder(full) {
            Source::LeftOut(SkipReason::OwnFolder)
        } else {
            fs::read_dir(full).map(|_| Source::Directory)?
        };
        Ok((source, metadata))
    }

    fn add_file(
        &mut self,
        path: &RelPath,
        mut header: Header,
        contents: impl Read,
        mode: u32,
    ) -> io::Result<Added> {
        let mut hashing = Hashing::new(contents);
        self.archive.append_data(&mut header, path.as_path(), &mut hashing)?;
        Ok(Added::Sent(hashing.version(mode)))
    }

    /// A link goes in as a link, so one that points outside leads to nothing of the host's.
    fn add_link(&mut self, path: &RelPath, mut header: Header, target: &Path) -> io::Result<Added> {
        // Git runs whatever a hook links to.
        if path.parent().name() == b"hooks" && path.names().any(|name| name == b".git")
            || path.as_path().ends_with(".git/hooks")
        {
            self.protect(&path.parent(), target, SkipReason::SteersGit);
        }
        let bytes = target.as_os_str().as_bytes();
        // `append_link` tidies a target that fits in the header, which git would see as a change.
        match header.set_link_name_literal(bytes) {
            Ok(()) => self.archive.append_data(&mut header, path.as_path(), io::empty())?,
            Err(_) => self.archive.append_link(&mut header, path.as_path(), target)?,
        }
        Ok(Added::Sent(Version::Link(bytes.to_vec())))
    }

    fn protect_references(&mut self, config: &RelPath, contents: &[u8]) {
        let (references, git_dir) = (git_config::references(contents), config.parent());
        for path in &references.from_work_tree {
            self.protect(&git_dir.parent(), path, SkipReason::SteersGit);
        }
        for path in &references.includes {
            self.protect(&git_dir, path, SkipReason::SteersGit);
        }
    }

    fn protect(&mut self, from: &RelPath, path: &Path, reason: SkipReason) {
        if let Some(inside) =
            from.resolve(self.root, path).filter(|inside| !inside.as_bytes().is_empty())
        {
            self.packed.protected.insert(inside.folded(), reason);
        }
    }

    fn leave_out(&mut self, path: &RelPath, reason: SkipReason) {
        self.packed.protected.insert(path.folded(), SkipReason::LeftOut);
        self.packed.left_out.push(Skipped { path: path.to_string(), reason, kept_as: None });
    }
}
