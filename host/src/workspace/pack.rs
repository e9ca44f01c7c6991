//! Going in: the folder as a tar stream, less what is withheld, and a record of what was sent.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use tar::{Builder, Header};

use super::path::RelPath;
use super::steering::Steering;
use super::version::{Hashing, Version};
use super::{Guarded, MAX_ENTRIES, git};
use crate::result::{SkipReason, Skipped};
use crate::secret_files::SEARCHED_BYTES;

#[derive(Default)]
pub(super) struct Packed {
    pub(super) versions: HashMap<RelPath, Version>,
    pub(super) git_dirs: Vec<RelPath>,
    pub(super) left_out: Vec<Skipped>,
    /// Folded paths at or below which nothing may come back.
    pub(super) protected: HashMap<RelPath, SkipReason>,
}

pub(super) fn pack(root: &Path, guarded: &Guarded, out: impl Write) -> io::Result<Packed> {
    let archive = Builder::new(BufWriter::with_capacity(64 << 10, out));
    let mut packer = Packer {
        root,
        guarded,
        archive,
        steering: Steering::new(root, &guarded.settings),
        packed: Packed::default(),
    };
    let named = |path: &RelPath, error: io::Error| {
        io::Error::new(error.kind(), format!("{}: {error}", root.join(path.as_path()).display()))
    };
    let mut folders = vec![RelPath::default()];
    while let Some(folder) = folders.pop() {
        for name in packer.enter(&folder).map_err(|error| named(&folder, error))? {
            let path = folder.join(name.as_bytes());
            match packer.add(&path).map_err(|error| named(&path, error))? {
                Added::Sent(version) => {
                    folders.extend((version == Version::Directory).then(|| path.clone()));
                    packer.packed.versions.insert(path, version);
                }
                Added::LeftOut(reason) => {
                    packer.packed.protected.insert(path.folded(), SkipReason::LeftOut);
                    packer.packed.left_out.push(Skipped {
                        path: path.to_string(),
                        reason,
                        kept_as: None,
                    });
                }
                Added::Gone => {}
            }
            if packer.packed.versions.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it has more than {MAX_ENTRIES} entries: pass a smaller --workspace"
                )));
            }
        }
    }
    let Packer { archive, steering, mut packed, .. } = packer;
    archive.into_inner()?.flush()?;
    packed.protected.extend(steering.protected(&packed.versions));
    Ok(packed)
}

enum Added {
    Sent(Version),
    LeftOut(SkipReason),
    Gone,
}

enum Source {
    Directory,
    File(File),
    Link(PathBuf),
    LeftOut(SkipReason),
}

struct Packer<'a, W: Write> {
    root: &'a Path,
    guarded: &'a Guarded,
    archive: Builder<W>,
    steering: Steering<'a>,
    packed: Packed,
}

impl<W: Write> Packer<'_, W> {
    /// The names in a folder, once what it means to git has been noted.
    fn enter(&mut self, folder: &RelPath) -> io::Result<Vec<OsString>> {
        let full = self.root.join(folder.as_path());
        let mut names = fs::read_dir(&full)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        let is_folder =
            |name: &str| names.binary_search(&name.into()).ok().map(|_| full.join(name).is_dir());
        match is_folder(".git") {
            Some(true) => self.steering.survey(&folder.join(b".git")),
            // A worktree's or submodule's pointer to its history.
            Some(false) => drop(
                self.packed.protected.insert(folder.join(b".git").folded(), SkipReason::SteersGit),
            ),
            None => {}
        }
        if git::is_git_dir(is_folder) {
            self.steering.survey(folder);
            self.packed.git_dirs.push(folder.clone());
            // Elsewhere it would show as a new file of the project.
            if folder.is_in_dot_git() {
                let mut header = Header::new_gnu();
                header.set_size(0);
                header.set_mode(0o644);
                self.archive.append_data(
                    &mut header,
                    folder.join(git::SENTINEL).as_path(),
                    io::empty(),
                )?;
            }
        }
        Ok(names)
    }

    fn add(&mut self, path: &RelPath) -> io::Result<Added> {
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
                if self.steering.is_git_config(path) {
                    contents = git::config::without_credentials(&contents);
                }
                if let Some(reason) = self.guarded.withholds(self.root, path, &contents)? {
                    return Ok(Added::LeftOut(reason));
                }
                header.set_size(contents.len() as u64);
                self.add_file(path, header, contents.as_slice(), metadata.mode())
            }
            Source::File(file) => {
                if let Some(reason) = self.guarded.withholds(self.root, path, &[])? {
                    return Ok(Added::LeftOut(reason));
                }
                let mut promised = file.take(metadata.len());
                let added = self.add_file(path, header, &mut promised, metadata.mode())?;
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
        let mut hashing = Hashing::new(path, contents);
        self.archive.append_data(&mut header, path.as_path(), &mut hashing)?;
        Ok(Added::Sent(hashing.version(mode)))
    }

    /// A link goes in as a link, so one that points outside leads to nothing of the host's.
    fn add_link(&mut self, path: &RelPath, mut header: Header, target: &Path) -> io::Result<Added> {
        let bytes = target.as_os_str().as_bytes();
        // `append_link` tidies a target that fits in the header, which git would see as a change.
        match header.set_link_name_literal(bytes) {
            Ok(()) => self.archive.append_data(&mut header, path.as_path(), io::empty())?,
            Err(_) => self.archive.append_link(&mut header, path.as_path(), target)?,
        }
        Ok(Added::Sent(Version::Link(bytes.to_vec())))
    }
}
