//! The engine's own way into and out of a running container. For each byte it is twice as fast as
//! the attached stream, and for each file and each call it is slower.

use std::io::{self, Write};

use bollard::query_parameters::{
    DownloadFromContainerOptionsBuilder, UploadToContainerOptionsBuilder,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use super::container::Container;
use super::engine::{Engine, reason};

const CHUNK_BYTES: usize = 512 << 10;
const QUEUED_CHUNKS: usize = 4;

pub(crate) struct Bulk {
    engine: Engine,
    container: String,
}

impl Bulk {
    pub(in crate::sandbox) fn new(container: &Container) -> Self {
        Self { engine: container.engine().clone(), container: container.name().to_owned() }
    }

    /// A blocking writer for a tar archive, and the call that unpacks it with the owners that it names.
    pub(crate) fn put(
        &self,
        directory: &str,
    ) -> (BulkWriter, impl Future<Output = io::Result<()>>) {
        let (sender, mut chunks) = mpsc::channel(QUEUED_CHUNKS);
        let body = bollard::body_stream(stream::poll_fn(move |cx| chunks.poll_recv(cx)));
        let options = UploadToContainerOptionsBuilder::new().path(directory).build();
        let call = async move {
            let uploaded = self
                .engine
                .patient()
                .upload_to_container(&self.container, Some(options), body)
                .await;
            uploaded.map_err(|error| io::Error::other(reason(&error)))
        };
        (BulkWriter { sender, chunk: Vec::with_capacity(CHUNK_BYTES) }, call)
    }

    /// A tar archive of a file or folder, whose paths all start with its name.
    pub(crate) fn get(
        &self,
        path: &str,
    ) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin + use<> {
        let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
        self.engine
            .patient()
            .download_from_container(&self.container, Some(options))
            .map_err(io::Error::other)
            .boxed()
    }
}

pub(crate) struct BulkWriter {
    sender: mpsc::Sender<Bytes>,
    chunk: Vec<u8>,
}

impl Write for BulkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.chunk.len() + bytes.len() > CHUNK_BYTES {
            self.flush()?;
        }
        self.chunk.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let full = std::mem::replace(&mut self.chunk, Vec::with_capacity(CHUNK_BYTES));
        self.sender.blocking_send(full.into()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
