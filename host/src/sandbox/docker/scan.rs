//! Reads through every file of an image, without running anything in it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};
use tar::EntryType;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::archive::{Content, Item};
use super::container::Container;
use super::engine::Engine;
use super::image::Image;
use super::{config, derive};
use crate::context::{Context, blocking};
use crate::package::Libc;
use crate::sandbox::{SandboxError, layout};
use crate::text;

const SETUID_OR_SETGID: u32 = 0o6000;

#[derive(Default)]
pub(super) struct Scan {
    pub(super) setuid: Vec<PathBuf>,
    /// The same files without those bits.
    pub(super) stripped: Vec<Item>,
    /// The SHA-256 of each file in our own folder, by its path there.
    pub(super) hashes: BTreeMap<String, String>,
    /// The names in the folders of its `PATH`, and in the usual ones.
    pub(super) programs: BTreeSet<String>,
    pub(super) libc: Option<Libc>,
}

pub(super) async fn scan(
    context: &Context,
    engine: &Engine,
    image: &Image,
) -> Result<Scan, SandboxError> {
    context.step(format!("Reading the files of {}", image.name));
    let helper = Container::create(engine, config::helper(&image.id, Vec::new())).await?;
    let export =
        Box::pin(engine.patient().export_container(helper.name()).map_err(io::Error::other));
    let (archive, spool_dir) =
        (SyncIoBridge::new(StreamReader::new(export)), context.cache("tmp")?);
    let path =
        image.config.env.iter().flatten().find_map(|variable| variable.strip_prefix("PATH="));
    let folders = format!("{}:/bin:/usr/bin", path.unwrap_or_default());
    let read = blocking(move || read(archive, &folders, &spool_dir)).await;
    let scan = read.map_err(|error| SandboxError::Engine {
        action: "export the image's files",
        reason: error.to_string(),
    })?;
    let libc = derive::libc(engine, &helper).await?;
    helper.remove().await?;
    Ok(Scan { libc, ..scan })
}

fn read(archive: impl Read, program_folders: &str, spool_dir: &Path) -> io::Result<Scan> {
    let mut scan = Scan::default();
    for entry in tar::Archive::new(BufReader::with_capacity(256 << 10, archive)).entries()? {
        let mut entry = entry?;
        let (path, header) = (Path::new("/").join(entry.path()?), entry.header().clone());
        let (kind, mode) = (header.entry_type(), header.mode()? & 0o7777);
        if program_folders.split(':').any(|folder| path.parent() == Some(Path::new(folder))) {
            scan.programs.extend(path.file_name().map(|name| name.to_string_lossy().into_owned()));
        }
        if mode & SETUID_OR_SETGID != 0 && matches!(kind, EntryType::Regular | EntryType::Link) {
            let content = match entry.link_name()? {
                Some(target) => Content::Link(kind, target.into_owned()),
                None => {
                    let mut copy = tempfile::tempfile_in(spool_dir)?;
                    io::copy(&mut entry, &mut copy)?;
                    Content::Spool(copy)
                }
            };
            scan.stripped.push(
                Item::new(&path, mode & !SETUID_OR_SETGID, content)
                    .owned_by(header.uid()?, header.gid()?),
            );
            scan.setuid.push(path);
        } else if let Ok(own) = path.strip_prefix(layout::OWN_DIR).map(Path::display)
            && kind.is_file()
        {
            scan.hashes.insert(own.to_string(), sha256(entry)?);
        }
    }
    Ok(scan)
}

pub(super) fn sha256(contents: impl Read) -> io::Result<String> {
    let mut hasher = Sha256::new();
    crate::chunks::each(contents, |chunk| hasher.update(chunk))?;
    Ok(text::hex(&hasher.finalize()))
}

impl Scan {
    /// What an agent needs and the image does not have, as a clause.
    pub(super) fn lacks(&self, agent: &crate::package::Package) -> Option<String> {
        let programs = agent.needs.iter().copied().filter(|&name| !self.programs.contains(name));
        let missing: Vec<_> = programs
            .chain((self.libc.is_none() && agent.needs_libc()).then_some("glibc or musl"))
            .collect();
        (!missing.is_empty()).then(|| format!("the image lacks {}", missing.join(", and ")))
    }
}
