//! One container of ours, from before it exists until it is gone.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{
    AttachContainerOptionsBuilder, CreateContainerOptionsBuilder, RemoveContainerOptionsBuilder,
    WaitContainerOptionsBuilder,
};
use cofferdam_protocol::client;
use cofferdam_protocol::link::Disconnect;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::config::NAME_LABEL;
use super::engine::{Engine, optional, status};
use crate::sandbox::SandboxError;

/// How long a bridge gets to say `bye`.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the engine gets to remove a container, with volumes that may be large.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);

/// How long to wait for the exit code of a container whose stream has closed.
const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(2);

const STDERR_BYTES: usize = 1000;

type Streams = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

/// Owns a container: however this value ends, the container is removed.
pub(crate) struct Container {
    engine: Engine,
    name: String,
    /// Joined before a removal, so that a create still in flight cannot land after it.
    creating: Option<JoinHandle<()>>,
    /// Holds the exit code once the engine has removed a container that ran.
    removed: watch::Sender<Option<i64>>,
    watcher: Option<AbortOnDropHandle<()>>,
    stderr: Arc<Mutex<Vec<u8>>>,
    gone: bool,
}

impl Container {
    pub(super) async fn create(
        engine: &Engine,
        mut body: ContainerCreateBody,
    ) -> Result<Self, SandboxError> {
        const ACTION: &str = "create the container";
        let name = format!("cofferdam-{}", crate::secret::random_hex::<6>());
        body.labels.get_or_insert_default().insert(NAME_LABEL.into(), name.clone());
        let options = CreateContainerOptionsBuilder::new().name(&name).build();
        let (sender, created) = oneshot::channel();
        let creating = engine.detached(async move |engine| {
            let outcome = async {
                let engine = engine?;
                engine
                    .docker
                    .create_container(Some(options), body)
                    .await
                    .map_err(engine.failed(ACTION))
            };
            let _ = sender.send(outcome.await);
        });
        let broken = |reason: String| SandboxError::Engine { action: ACTION, reason };
        let container = Self {
            engine: engine.clone(),
            name,
            creating: Some(creating.map_err(|error| broken(error.to_string()))?),
            removed: watch::Sender::new(None),
            watcher: None,
            stderr: Arc::default(),
            gone: false,
        };
        created
            .await
            .map_err(|_| broken("this process is out of threads or descriptors".into()))??;
        Ok(container)
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Attaches first, so that the lifeline holds from the container's first instant.
    pub(super) async fn attach_and_start(&mut self) -> Result<Streams, SandboxError> {
        let (engine, name, removed) =
            (self.engine.clone(), self.name.clone(), self.removed.clone());
        self.watcher = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Ok(code) = wait_until_removed(&engine, &name).await {
                removed.send_replace(Some(code));
            }
        })));

        let docker = &self.engine.docker;
        let options = AttachContainerOptionsBuilder::new()
            .stream(true)
            .stdin(true)
            .stdout(true)
            .stderr(true)
            .build();
        let attached = docker.attach_container(&self.name, Some(options)).await;
        let attached = attached.map_err(self.engine.failed("attach to the container"))?;
        docker
            .start_container(&self.name, None)
            .await
            .map_err(self.engine.failed("start the container"))?;

        let stderr = self.stderr.clone();
        let stdout = attached.output.map_err(io::Error::other).map_ok(move |chunk| match chunk {
            LogOutput::StdErr { message } => {
                let mut kept = stderr.lock().unwrap_or_else(PoisonError::into_inner);
                let room = STDERR_BYTES - kept.len();
                kept.extend(message.iter().take(room));
                bytes::Bytes::new()
            }
            stdout => stdout.into_bytes(),
        });
        Ok((Box::new(StreamReader::new(stdout)), Box::new(attached.input)))
    }

    pub(crate) async fn explain(&self, error: client::Error) -> SandboxError {
        let mut message = error.to_string();
        if matches!(error, client::Error::Disconnected(Disconnect::Closed | Disconnect::Io(_)))
            && let Ok(Some(code)) = timeout(EXPLAIN_TIMEOUT, self.exit_code()).await
        {
            let hint = if code == 137 { ": it was killed or removed from outside" } else { "" };
            message.push_str(&format!("; the container ended with code {code}{hint}"));
        }
        let stderr = self.stderr.lock().unwrap_or_else(PoisonError::into_inner);
        if !stderr.is_empty() {
            message.push_str(&format!("; it said: {}", String::from_utf8_lossy(&stderr).trim()));
        }
        SandboxError::Bridge(message)
    }

    /// Lets a bridge that shuts down in good order be removed by the engine, and forces any other.
    pub(crate) async fn remove_after(
        mut self,
        shutdown: impl Future<Output = bool>,
    ) -> Result<(), SandboxError> {
        let in_good_order = timeout(SHUTDOWN_TIMEOUT, shutdown).await == Ok(true);
        if in_good_order && timeout(SHUTDOWN_TIMEOUT, self.exit_code()).await.is_ok() {
            self.gone = true;
            return Ok(());
        }
        self.remove().await
    }

    pub(super) async fn remove(mut self) -> Result<(), SandboxError> {
        let outcome = force_removal(&self.engine, &self.name).await;
        self.gone = true;
        // The engine forgets a container before it has deleted the volumes, which can take a while.
        if let Some(watcher) = self.watcher.take().filter(|_| outcome.is_ok()) {
            let _ = timeout(REMOVAL_TIMEOUT, watcher).await;
        }
        outcome
    }

    async fn exit_code(&self) -> Option<i64> {
        *self.removed.subscribe().wait_for(Option::is_some).await.ok()?
    }
}

/// Blocks until the container is gone, since the process may be about to exit. This is the path of
/// a panic or a dropped future; an orderly end has nothing left to do here.
impl Drop for Container {
    fn drop(&mut self) {
        if self.gone {
            return;
        }
        let _ = self.creating.take().map(JoinHandle::join);
        let name = self.name.clone();
        let removing = self.engine.detached(async move |engine| {
            if let Ok(engine) = engine {
                let _ = force_removal(&engine, &name).await;
            }
        });
        let _ = removing.map(JoinHandle::join);
    }
}

pub(super) async fn force_removal(engine: &Engine, name: &str) -> Result<(), SandboxError> {
    let removal = async {
        let options = RemoveContainerOptionsBuilder::new().force(true).v(true).build();
        match engine.docker.remove_container(name, Some(options)).await {
            // The engine has begun to remove it already.
            Err(error) if status(&error) == Some(409) => {
                wait_until_removed(engine, name).await.map(drop)
            }
            outcome => outcome,
        }
    };
    let outcome =
        timeout(REMOVAL_TIMEOUT, removal).await.unwrap_or(Err(Error::RequestTimeoutError));
    optional(outcome).map(drop).map_err(engine.failed("remove the container"))
}

async fn wait_until_removed(engine: &Engine, name: &str) -> Result<i64, Error> {
    let options = WaitContainerOptionsBuilder::new().condition("removed").build();
    match engine.docker.wait_container(name, Some(options)).next().await {
        Some(Ok(response)) => Ok(response.status_code),
        Some(Err(Error::DockerContainerWaitError { code, error })) if error.is_empty() => Ok(code),
        Some(Err(error)) => Err(error),
        None => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
    }
}
