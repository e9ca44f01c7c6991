//! Why a sandbox could not start, or was lost.

use std::io;

use crate::ConfigError;
use crate::package::PackageError;
use crate::result::{ErrorKind, RunError};

/// A fault of the infrastructure, never of the agent.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SandboxError {
    /// The options cannot be honoured.
    #[error(transparent)]
    Options(#[from] ConfigError),
    /// Nothing answers at the engine's address.
    #[error(
        "cannot reach a Docker engine at {address}: {reason}; start Docker, or set DOCKER_HOST"
    )]
    NoEngine {
        /// Where it was looked for.
        address: String,
        /// What the system said.
        reason: String,
    },
    /// The engine refused or failed.
    #[error("the engine could not {action}: {reason}")]
    Engine {
        /// What it was asked to do.
        action: &'static str,
        /// What it said.
        reason: String,
    },
    /// The image is not on the engine and could not be pulled.
    #[error(
        "the image {image} is not on the engine and cannot be pulled: {reason}; check its name, or pull or build it first"
    )]
    MissingImage {
        /// The image.
        image: String,
        /// What the engine said.
        reason: String,
    },
    /// A default image could not be built.
    #[error("cannot build the image {image}: {reason}; fix that, or pass --image")]
    Build {
        /// The image.
        image: String,
        /// The failing step and its last words.
        reason: String,
    },
    /// The embedded bridge cannot run in the image.
    #[error(
        "the image {image} is for {found}, and this cofferdam carries a bridge for linux/{needed} only"
    )]
    Platform {
        /// The image.
        image: String,
        /// Its system and processor.
        found: String,
        /// The bridge's processor.
        needed: &'static str,
    },
    /// The agent could not be fetched.
    #[error(transparent)]
    Package(#[from] PackageError),
    /// The bridge baked into the image is too old or too new.
    #[error("cannot use the image {image}: {reason}; rebuild it with this release's bridge")]
    Incompatible {
        /// The image.
        image: String,
        /// How they differ.
        reason: String,
    },
    /// The container is less confined than was asked for. Nothing was run in it.
    #[error(
        "the engine did not seal the container: {0}; check `docker info` for what it cannot enforce"
    )]
    NotSealed(String),
    /// The bridge went away, fell silent or broke the protocol.
    #[error("{0}")]
    Bridge(String),
    /// The cache could not be used.
    #[error("cannot use the cache: {0}; set COFFERDAM_CACHE_DIR to a folder with room")]
    Cache(#[from] io::Error),
}

impl From<SandboxError> for RunError {
    fn from(error: SandboxError) -> Self {
        let kind = match error {
            SandboxError::NoEngine { .. }
            | SandboxError::Engine { .. }
            | SandboxError::NotSealed(_) => ErrorKind::Engine,
            SandboxError::MissingImage { .. }
            | SandboxError::Build { .. }
            | SandboxError::Platform { .. } => ErrorKind::Image,
            SandboxError::Package(_) => ErrorKind::Package,
            SandboxError::Incompatible { .. } | SandboxError::Bridge(_) => ErrorKind::Bridge,
            SandboxError::Options(_) | SandboxError::Cache(_) => ErrorKind::Host,
        };
        Self::new(kind, error)
    }
}
