//! The changed files, held in one nameless file, which the system removes however we end.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cofferdam_protocol::client;
use tokio::io::AsyncWriteExt;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::changes::Change;
use super::filter::Action;
use super::listing::Listing;
use super::path::RelPath;
use super::{WorkspaceError, route};
use crate::context::blocking;
use crate::sandbox::Sandbox;

/// More than tar needs around one entry with the longest path and link target.
pub(super) const ENTRY_OVERHEAD_BYTES: u64 = 16 << 10;

pub(super) struct Spool {
    file: File,
    items: HashMap<RelPath, Item>,
}

enum Item {
    File { offset: u64, size: u64, mode: u32 },
    Link(Vec<u8>),
}

/// The sandbox's version of a path.
#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    File(Slice<'a>),
    Link(&'a [u8]),
}

/// A file's bytes in the spool.
#[derive(Clone, Copy)]
pub(super) struct Slice<'a> {
    file: &'a File,
    offset: u64,
    pub(super) size: u64,
    pub(super) mode: u32,
}

/// What is to be fetched.
pub(super) struct Order {
    sizes: HashMap<RelPath, u64>,
    /// Files and folders that are quicker through the engine, each with the most that it may send.
    in_bulk: Vec<(RelPath, u64)>,
}

impl Order {
    pub(super) fn new(changes: &[Change], listing: &Listing) -> Self {
        let sizes = changes
            .iter()
            .filter_map(|change| Some((change.path.clone(), change.fetch?)))
            .collect();
        Self { in_bulk: route::coming_back(listing, &sizes), sizes }
    }
}

impl Spool {
    pub(super) async fn download(
        file: File,
        sandbox: &Sandbox,
        order: Order,
    ) -> Result<Self, WorkspaceError> {
        let (mut spool, Order { mut sizes, in_bulk }) =
            (Self { file, items: HashMap::new() }, order);
        let workspace = &sandbox.layout().workspace;
        if let Some(bulk) = sandbox.bulk() {
            for (path, limit) in in_bulk {
                let full = Path::new(workspace)
                    .join(path.as_path())
                    .components()
                    .as_path()
                    .display()
                    .to_string();
                let archive = SyncIoBridge::new(StreamReader::new(bulk.get(&full)));
                // Whatever this misses or fails on, such as a hard link's second name, the bridge is asked for.
                let added;
                (spool, added) = blocking(move || {
                    let added = spool.append(archive.take(limit), |name| {
                        path.names().chain(name.names().skip(1)).collect()
                    });
                    (spool, added)
                })
                .await;
                if added.is_err() {
                    break;
                }
            }
            sizes.retain(|path, size| !matches!(spool.items.get(path), Some(Item::File { size: got, .. }) if got == size));
        }
        if sizes.is_empty() {
            return Ok(spool);
        }

        let limit: u64 = sizes.values().map(|size| size + ENTRY_OVERHEAD_BYTES).sum();
        let mut wanted: Vec<_> = sizes.into_keys().collect();
        wanted.sort_unstable();
        wanted.iter().for_each(|path| drop(spool.items.remove(path)));
        let selection: Vec<u8> =
            wanted.iter().flat_map(|path| path.as_bytes().iter().copied().chain([0])).collect();
        let (mut paths, download) = sandbox.client().read_selection(workspace)?;
        let mut download = BufReader::with_capacity(256 << 10, SyncIoBridge::new(download));
        let ask = async move {
            paths.write_all(&selection).await?;
            paths.shutdown().await
        };
        let receive = async {
            let (added, download, spool) = blocking(move || {
                (
                    spool.append((&mut download).take(limit), |name| name),
                    download.into_inner().into_inner(),
                    spool,
                )
            })
            .await;
            // Finishing also ends the request, so that `ask` cannot wait on it for ever.
            match (added, download.finish().await) {
                (Err(error @ WorkspaceError::Cache(_)), _) => Err(error),
                (_, Err(error)) => Err(error.into()),
                (added, Ok(())) => added.map(|()| spool),
            }
        };
        tokio::join!(ask, receive).1
    }

    /// Stores a whole archive and notes where its entries are, under the keys that their names give.
    /// Nothing is ever unpacked by those names.
    fn append(
        &mut self,
        mut archive: impl BufRead,
        key: impl Fn(RelPath) -> RelPath,
    ) -> Result<(), WorkspaceError> {
        let start = self.file.seek(SeekFrom::End(0)).map_err(WorkspaceError::Cache)?;
        let mut spool = BufWriter::with_capacity(32 << 10, &self.file);
        while let chunk @ [_, ..] = archive.fill_buf().map_err(client::Error::from)? {
            spool.write_all(chunk).map_err(WorkspaceError::Cache)?;
            let count = chunk.len();
            archive.consume(count);
        }
        spool.flush().map_err(WorkspaceError::Cache)?;
        let entries = index(&self.file, start).map_err(WorkspaceError::during("fetch"))?;
        self.items.extend(entries.into_iter().map(|(name, item)| (key(name), item)));
        Ok(())
    }

    /// What was fetched for a change, if it is of the kind that the filter ruled on.
    pub(super) fn content(&self, change: &Change) -> Option<Content<'_>> {
        match (change.action, self.items.get(&change.path).filter(|_| change.fetch.is_some())?) {
            (Action::Write, &Item::File { offset, size, mode }) => {
                Some(Content::File(Slice { file: &self.file, offset, size, mode }))
            }
            (Action::Link, Item::Link(target)) => Some(Content::Link(target)),
            _ => None,
        }
    }
}

fn index(mut file: &File, start: u64) -> io::Result<Vec<(RelPath, Item)>> {
    let length = file.seek(SeekFrom::End(0))?;
    file.seek(SeekFrom::Start(start))?;
    let mut items = Vec::new();
    for entry in tar::Archive::new(Tail { file, start }).entries_with_seek()? {
        let entry = entry?;
        let (offset, size) = (start + entry.raw_file_position(), entry.size());
        let item = match entry.header().entry_type() {
            tar::EntryType::Regular if offset.saturating_add(size) <= length => {
                Item::File { offset, size, mode: entry.header().mode()? }
            }
            tar::EntryType::Symlink => {
                Item::Link(entry.link_name_bytes().unwrap_or_default().into_owned())
            }
            _ => continue,
        };
        items.extend(RelPath::parse(&entry.path_bytes()).map(|path| (path, item)));
    }
    Ok(items)
}

/// A file from some point on, since `tar` takes an archive to begin at position 0.
struct Tail<'a> {
    file: &'a File,
    start: u64,
}

impl Read for Tail<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for Tail<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let to = if let SeekFrom::Start(at) = to { SeekFrom::Start(self.start + at) } else { to };
        Ok(self.file.seek(to)?.saturating_sub(self.start))
    }
}

impl Slice<'_> {
    /// Copies inside the kernel, where it can.
    pub(super) fn copy_to(mut self, target: &mut File) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        io::copy(&mut self.file.take(self.size), target).map(drop)
    }
}

impl Read for Slice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len().min(usize::try_from(self.size).unwrap_or(usize::MAX));
        let count = self.file.read_at(&mut buffer[..room], self.offset)?;
        self.offset += count as u64;
        self.size -= count as u64;
        Ok(count)
    }
}
