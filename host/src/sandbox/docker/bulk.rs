//! The engine's own way into and out of a running container. For each byte it is twice as fast as
//! the attached stream, and for each file and each call it is slower.

use std::io::{self, Write};
use std::time::Duration;

use bollard::query_parameters::{
    DownloadFromContainerOptionsBuilder, UploadToContainerOptionsBuilder,
};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::io::{AsyncWriteExt, BufWriter, DuplexStream, duplex};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::container::Container;
use super::engine::{Engine, reason};

const CHUNK_BYTES: usize = 512 << 10;
const QUEUED_CHUNKS: usize = 4;

pub(crate) struct Bulk {
    engine: Engine,
    container: String,
    /// How long the engine may stand still.
    patience: Duration,
}

impl Bulk {
    pub(in crate::sandbox) fn new(container: &Container, patience: Duration) -> Self {
        Self {
            engine: container.engine().clone(),
            container: container.name().to_owned(),
            patience,
        }
    }

    /// Whether a path means only itself to every engine. Podman takes it for a pattern.
    pub(crate) fn can_name(path: &[u8]) -> bool {
        str::from_utf8(path).is_ok_and(|path| !path.contains(['*', '?', '[', '\\']))
    }

    /// A blocking writer for a tar archive, and the call that unpacks it with the owners that it names.
    pub(crate) fn put(
        &self,
        directory: &str,
    ) -> (BulkWriter, impl Future<Output = io::Result<()>>) {
        let ((sender, mut chunks), (_writing, written)) =
            (mpsc::channel(QUEUED_CHUNKS), oneshot::channel());
        let body = bollard::body_stream(stream::poll_fn(move |cx| chunks.poll_recv(cx)));
        let options = UploadToContainerOptionsBuilder::new().path(directory).build();
        let call = async move {
            let docker = self.engine.patient();
            tokio::select! {
                uploaded = docker.upload_to_container(&self.container, Some(options), body) => {
                    uploaded.map_err(|error| io::Error::other(reason(&error)))
                }
                () = written.then(|_| sleep(self.patience)) => Err(stalled()),
            }
        };
        let chunk = Vec::with_capacity(CHUNK_BYTES);
        (
            BulkWriter {
                sender,
                chunk,
                runtime: Handle::current(),
                patience: self.patience,
                _writing,
            },
            call,
        )
    }

    /// A tar archive of a file or folder, whose paths all start with its name. It ends early if the
    /// engine fails or stalls.
    pub(crate) fn get(&self, path: &str) -> DuplexStream {
        let (options, patience) =
            (DownloadFromContainerOptionsBuilder::new().path(path).build(), self.patience);
        let mut pieces =
            self.engine.docker.download_from_container(&self.container, Some(options)).boxed();
        // A buffer between the two, so that the engine goes on while the reader writes to its disk.
        let (sender, archive) = duplex(4 * CHUNK_BYTES);
        // Its pieces are small, and waking the reader for each costs more than copying them.
        let mut sender = BufWriter::with_capacity(CHUNK_BYTES, sender);
        tokio::spawn(async move {
            while let Ok(Some(Ok(piece))) = timeout(patience, pieces.next()).await
                && sender.write_all(&piece).await.is_ok()
            {}
            sender.flush().await
        });
        archive
    }
}

fn stalled() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the engine has stopped answering")
}

pub(crate) struct BulkWriter {
    sender: mpsc::Sender<Bytes>,
    chunk: Vec<u8>,
    runtime: Handle,
    patience: Duration,
    /// Its drop starts the wait for the engine's answer.
    _writing: oneshot::Sender<()>,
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
        let sent = self
            .runtime
            .block_on(async { timeout(self.patience, self.sender.send(full.into())).await });
        sent.map_err(|_| stalled())?.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}
