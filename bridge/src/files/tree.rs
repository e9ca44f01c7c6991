//! Walks a directory into a listing or a tar archive, following no link.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cofferdam_protocol::{Entry, EntryKind};
use nix::libc;
use tar::{Builder, Header};

use super::open_regular;
use super::unlock::Unlocker;

/// Leaves room for the longest name within the 4096 bytes of a path.
const MAX_DIRECTORY_BYTES: usize = 3800;

pub(super) fn list(root: &Path, out: &mut impl Write) -> io::Result<()> {
    walk(root, |_, path, kind, metadata| {
        let stamp = format!(
            "{:x}-{:x}-{:x}.{:x}-{:x}.{:x}",
            metadata.ino(),
            metadata.size(),
            metadata.mtime(),
            metadata.mtime_nsec(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        );
        let path = path.as_os_str().as_bytes().into();
        let entry =
            Entry { path, kind, size: metadata.size(), mode: metadata.mode() & 0o7777, stamp };
        serde_json::to_writer(&mut *out, &entry)?;
        out.write_all(b"\n")
    })
}

pub(super) fn pack(root: &Path, out: &mut impl Write) -> io::Result<()> {
    let mut archive = Builder::new(out);
    walk(root, |unlocker, path, kind, metadata| match kind {
        EntryKind::Unreadable => {
            Err(io::Error::other(format!("{} cannot be listed", path.display())))
        }
        _ => append(&mut archive, unlocker, path, metadata),
    })?;
    archive.finish()
}

pub(super) fn pack_selection(
    root: &Path,
    paths: impl BufRead,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut archive = Builder::new(out);
    let mut unlocker = Unlocker::new(root);
    let mut checked = PathBuf::new();
    for path in paths.split(0) {
        let path = PathBuf::from(OsStr::from_bytes(&path?));
        let parent = path.parent().unwrap_or(&path);
        // Paths mostly come folder by folder, so most need no second look at their way.
        let mut way = parent.ancestors().take_while(|step| !checked.starts_with(step));
        if way.any(|step| {
            !unlocker.with(step, |step| fs::symlink_metadata(step)).is_ok_and(|it| it.is_dir())
        }) {
            continue;
        }
        parent.clone_into(&mut checked);
        if let Some(metadata) =
            unless_gone(unlocker.with(&path, |path| fs::symlink_metadata(path)))?
        {
            append(&mut archive, &mut unlocker, &path, &metadata)?;
        }
    }
    archive.finish()
}

/// Visits each directory before what is in it. It holds no directory in memory, which the sandbox's
/// limit might not have room for.
fn walk(
    root: &Path,
    mut visit: impl FnMut(&mut Unlocker<'_>, &Path, EntryKind, &Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let mut unlocker = Unlocker::new(root);
    let mut open = vec![(PathBuf::new(), unlocker.with(Path::new(""), children)?)];
    while let Some((directory, entries)) = open.last_mut() {
        let Some(entry) = entries.next().transpose()? else {
            open.pop();
            continue;
        };
        let Some(metadata) = unless_gone(entry.metadata())? else { continue };
        let path = directory.join(entry.file_name());
        let kind = match metadata.file_type() {
            kind if kind.is_file() => EntryKind::File,
            kind if kind.is_symlink() => EntryKind::Symlink,
            kind if kind.is_dir() => match unlocker.with(&path, children) {
                Ok(entries) => {
                    open.push((path.clone(), entries));
                    EntryKind::Directory
                }
                Err(_) => EntryKind::Unreadable,
            },
            _ => EntryKind::Other,
        };
        visit(&mut unlocker, &path, kind, &metadata)?;
    }
    Ok(())
}

/// Fails unless every entry of the directory can be looked at too.
fn children(directory: &Path) -> io::Result<fs::ReadDir> {
    if directory.as_os_str().len() > MAX_DIRECTORY_BYTES {
        return Err(io::ErrorKind::InvalidFilename.into());
    }
    fs::read_dir(directory.join("."))
}

fn append(
    archive: &mut Builder<impl Write>,
    unlocker: &mut Unlocker<'_>,
    path: &Path,
    metadata: &Metadata,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    let appended = if metadata.is_file() {
        unlocker.with(path, |path| open_regular(path, libc::O_NOFOLLOW)).and_then(|file| {
            // The header has promised this size, whatever a running process does to the file.
            archive.append_data(&mut header, path, file.chain(Shrunk).take(metadata.size()))
        })
    } else if metadata.is_symlink() {
        unlocker.with(path, |path| fs::read_link(path)).and_then(|target| {
            // `append_link` tidies a target that fits in the header, which would change the link.
            match header.set_link_name_literal(target.as_os_str().as_bytes()) {
                Ok(()) => archive.append_data(&mut header, path, io::empty()),
                Err(_) => archive.append_link(&mut header, path, target),
            }
        })
    } else if metadata.is_dir() {
        archive.append_data(&mut header, path, io::empty())
    } else {
        Ok(())
    };
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    unless_gone(appended).map(drop).map_err(named)
}

struct Shrunk;

impl Read for Shrunk {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::Error::other("the file shrank while it was read"))
    }
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
