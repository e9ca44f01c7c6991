//! Tar archives for the engine: build contexts, and files to put into a container.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use bollard::body_try_stream;
use bollard::query_parameters::UploadToContainerOptionsBuilder;
use tar::{Builder, EntryType, Header};
use tokio_util::io::ReaderStream;

use super::container::Container;
use super::engine::Engine;
use crate::context::{Context, blocking};
use crate::package::Build;
use crate::sandbox::SandboxError;

pub(super) struct Item {
    path: String,
    mode: u32,
    owner: u32,
    content: Content,
}

enum Content {
    Directory,
    Bytes(Cow<'static, [u8]>),
    File(PathBuf),
}

impl Item {
    pub(super) fn directory(path: &str, mode: u32, owner: u32) -> Self {
        Self { path: path.into(), mode, owner, content: Content::Directory }
    }

    pub(super) fn file(path: &str, mode: u32, bytes: impl Into<Cow<'static, [u8]>>) -> Self {
        Self { path: path.into(), mode, owner: 0, content: Content::Bytes(bytes.into()) }
    }

    /// An agent's programs, from their folder in the cache.
    pub(super) fn programs(build: &Build, folder: &Path) -> Vec<Self> {
        let program = |&file: &&str| Self {
            path: file.into(),
            mode: 0o755,
            owner: 0,
            content: Content::File(folder.join(file)),
        };
        build.files.iter().map(program).collect()
    }
}

/// An archive of these items, in order.
pub(super) async fn stream(
    context: &Context,
    items: Vec<Item>,
) -> io::Result<ReaderStream<tokio::fs::File>> {
    let mut spool = tempfile::tempfile_in(context.cache("tmp")?)?;
    let spool =
        blocking(move || write(&mut spool, items).and_then(|()| spool.rewind()).map(|()| spool))
            .await?;
    Ok(ReaderStream::with_capacity(spool.into(), 1 << 20))
}

pub(super) async fn put(
    context: &Context,
    engine: &Engine,
    container: &Container,
    directory: &str,
    items: Vec<Item>,
) -> Result<(), SandboxError> {
    let options = UploadToContainerOptionsBuilder::new().path(directory).build();
    let uploaded = engine
        .patient()
        .upload_to_container(
            container.name(),
            Some(options),
            body_try_stream(stream(context, items).await?),
        )
        .await;
    uploaded.map_err(engine.failed("copy files into a container"))
}

fn write(spool: &mut File, items: Vec<Item>) -> io::Result<()> {
    let mut archive = Builder::new(spool);
    for Item { path, mode, owner, content } in items {
        let path = path.trim_start_matches('/');
        let mut header = Header::new_gnu();
        header.set_mode(mode);
        header.set_uid(owner.into());
        header.set_gid(owner.into());
        let (kind, size, data): (_, _, Box<dyn io::Read>) = match content {
            Content::Directory => (EntryType::Directory, 0, Box::new(io::empty())),
            Content::Bytes(bytes) => {
                (EntryType::Regular, bytes.len() as u64, Box::new(io::Cursor::new(bytes)))
            }
            Content::File(source) => {
                (EntryType::Regular, source.metadata()?.len(), Box::new(File::open(source)?))
            }
        };
        header.set_entry_type(kind);
        header.set_size(size);
        archive.append_data(&mut header, path, data)?;
    }
    archive.finish()
}
