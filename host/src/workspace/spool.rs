//! The changed files, held in one nameless file, which the system removes however we end.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use cofferdam_protocol::client;
use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

use super::WorkspaceError;
use super::changes::Change;
use super::filter::Action;
use super::path::RelPath;
use crate::context::blocking;
use crate::sandbox::Sandbox;

/// More than tar needs around one entry with the longest path and link target.
const ENTRY_OVERHEAD_BYTES: u64 = 16 << 10;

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

impl Spool {
    pub(super) async fn download(
        mut file: File,
        sandbox: &Sandbox,
        changes: &[Change],
    ) -> Result<Self, WorkspaceError> {
        let wanted = changes.iter().filter_map(|change| Some((&change.path, change.fetch?)));
        let limit: u64 = wanted.clone().map(|(_, size)| size + ENTRY_OVERHEAD_BYTES).sum();
        if limit == 0 {
            return Ok(Self { file, items: HashMap::new() });
        }
        let selection: Vec<u8> =
            wanted.flat_map(|(path, _)| path.as_bytes().iter().copied().chain([0])).collect();

        let (mut paths, download) = sandbox.client().read_selection(&sandbox.layout().workspace)?;
        let mut download = SyncIoBridge::new(download);
        let ask = async move {
            paths.write_all(&selection).await?;
            paths.shutdown().await
        };
        let receive = async {
            let (copied, download, file) = blocking(move || {
                let mut spool = BufWriter::with_capacity(256 << 10, &mut file);
                let copied = io::copy(&mut (&mut download).take(limit), &mut spool)
                    .and_then(|_| spool.flush());
                drop(spool);
                (copied, download.into_inner(), file)
            })
            .await;
            // Finishing also ends the request, so that `ask` cannot wait on it for ever.
            match (copied, download.finish().await) {
                (Err(error), _) if !is_from_bridge(&error) => Err(WorkspaceError::Cache(error)),
                (_, Err(error)) => Err(error.into()),
                (copied, Ok(())) => Ok(copied.map(|()| file).map_err(client::Error::from)?),
            }
        };
        let file = tokio::join!(ask, receive).1?;
        blocking(move || Ok(Self { items: index(&file)?, file }))
            .await
            .map_err(WorkspaceError::during("fetch"))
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

fn is_from_bridge(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionAborted)
}

/// The archive's paths only ever serve as keys. Nothing is unpacked by them.
fn index(mut file: &File) -> io::Result<HashMap<RelPath, Item>> {
    let length = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    let mut items = HashMap::new();
    for entry in tar::Archive::new(file).entries_with_seek()? {
        let entry = entry?;
        let (offset, size) = (entry.raw_file_position(), entry.size());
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
