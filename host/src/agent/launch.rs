//! What is put into a sandbox for an agent, and what is started there.

use std::io;
use std::time::SystemTime;

use cofferdam_protocol::Spawn;
use cofferdam_protocol::client::Client;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::io::DuplexStream;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::gateway::{Account, Direct};

/// How to start an agent. In all of it, a model key is replaced by its placeholder.
#[non_exhaustive]
pub struct Launch {
    /// The process. It starts in the working directory unless it says otherwise. Its `env` is the
    /// agent's defaults, which the user's variables override.
    pub spawn: Spawn,
    /// Written to its standard input, which is closed when this ends.
    pub stdin: BoxStream<'static, String>,
    /// Put below [`Layout::state`](crate::sandbox::layout::Layout::state) first.
    pub files: Vec<File>,
    /// Put into the workspace first. They do not come back, and what they cover stays as it was.
    pub lent: Vec<File>,
    /// A file in the workspace to hand to [`Session::read_report`](super::Session::read_report).
    pub report_file: Option<String>,
    /// Runs on the host, in the process's place.
    pub(crate) hosted: Option<Box<dyn FnOnce(Hosting) -> BoxFuture<'static, ()> + Send>>,
}

impl Launch {
    /// A process that is given this text. On stdin a prompt has no size limit, and cannot be taken
    /// for a flag.
    pub fn new(spawn: Spawn, stdin: impl Into<String>) -> Self {
        let stdin = stream::iter([stdin.into()]).boxed();
        Self { spawn, stdin, files: Vec::new(), lent: Vec::new(), report_file: None, hosted: None }
    }
}

/// A file to put into a sandbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    /// A relative path. One that ends in `/` is a folder.
    pub path: String,
    /// Its contents.
    pub bytes: Vec<u8>,
    /// Whether it can be run.
    pub is_executable: bool,
}

impl File {
    /// One that cannot be run.
    pub fn new(path: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), bytes: bytes.into(), is_executable: false }
    }
}

/// These files as a tar archive.
pub(crate) fn archive(files: &[File]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for File { path, bytes, is_executable } in files {
        let (mut header, is_folder) = (tar::Header::new_gnu(), path.ends_with('/'));
        header.set_entry_type(if is_folder {
            tar::EntryType::Directory
        } else {
            tar::EntryType::Regular
        });
        header.set_mode(if is_folder || *is_executable { 0o755 } else { 0o644 });
        header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, path, bytes.as_slice())?;
    }
    archive.into_inner()
}

/// What an agent that runs at a provider is driven with.
pub(crate) struct Hosting {
    pub(crate) context: Context,
    pub(crate) account: Account,
    pub(crate) gateway: Direct,
    /// The sandbox only holds the copy of the workspace, at this path.
    pub(crate) client: Client,
    pub(crate) workspace: String,
    /// Read as a process's stdout is.
    pub(crate) output: DuplexStream,
    /// Stands for SIGTERM.
    pub(crate) stop: CancellationToken,
}
