//! The connection to the engine, and its errors in our words.

use std::thread::JoinHandle;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;

use crate::Environment;
use crate::error::with_causes;
use crate::sandbox::SandboxError;

/// For calls that move hundreds of megabytes before the engine answers.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(super) struct Engine {
    pub(super) docker: Docker,
    address: String,
}

impl Engine {
    /// Makes no request. Calls carry no API version, so the engine uses its own and none is negotiated.
    pub(super) fn connect(environment: &Environment) -> Result<Self, SandboxError> {
        Self::at(super::address::find(environment)?)
    }

    fn at(address: String) -> Result<Self, SandboxError> {
        match Docker::connect_with_host(&address) {
            Ok(docker) => Ok(Self { docker, address }),
            Err(Error::SocketNotFoundError(_)) => {
                Err(SandboxError::NoEngine { address, reason: "there is no such socket".into() })
            }
            Err(error) => Err(SandboxError::NoEngine { address, reason: reason(&error) }),
        }
    }

    pub(super) fn patient(&self) -> Docker {
        self.docker.clone().with_timeout(UPLOAD_TIMEOUT)
    }

    /// For `map_err`.
    pub(super) fn failed(&self, action: &'static str) -> impl Fn(Error) -> SandboxError {
        move |error| match &error {
            Error::HyperLegacyError { err } if err.is_connect() => {
                let cause =
                    std::iter::successors(Some(err as &dyn std::error::Error), |it| it.source())
                        .last();
                SandboxError::NoEngine {
                    address: self.address.clone(),
                    reason: cause.map(ToString::to_string).unwrap_or_default(),
                }
            }
            _ => SandboxError::Engine { action, reason: reason(&error) },
        }
    }

    /// Runs calls on a thread, runtime and connection of their own, where neither a dropped future
    /// nor a runtime that is shutting down can cut them short.
    pub(super) fn detached(
        &self,
        work: impl AsyncFnOnce(Result<Self, SandboxError>) + Send + 'static,
    ) -> std::io::Result<JoinHandle<()>> {
        let address = self.address.clone();
        std::thread::Builder::new().spawn(move || {
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build()
            {
                runtime.block_on(async { work(Self::at(address)).await });
            }
        })
    }
}

/// The engine's own words, without bollard's around them.
pub(super) fn reason(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => message.trim().to_owned(),
        _ => with_causes(error),
    }
}

pub(super) fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Turns "not found" into `None`.
pub(super) fn optional<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if status(&error) == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}
