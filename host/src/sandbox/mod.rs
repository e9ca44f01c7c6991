//! Where a bridge runs: a container that is sealed, checked from the inside, and always removed.

mod audit;
mod docker;
mod error;
pub mod layout;
mod options;
mod owner;
mod registry;

use cofferdam_protocol::client::{self, Client};
use cofferdam_protocol::{Report, capability};

use crate::context::Context;
use crate::package::{Architecture, Package};
use docker::Container;
pub(crate) use docker::sweep::{containers, remove_abandoned};
pub use error::SandboxError;
pub use options::{Profile, SandboxOptions};
pub use owner::Owner;
pub use registry::{ContainerInfo, Removed};

/// The static bridge that this build of the host carries, for images and tools of your own.
pub const BRIDGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bridge"));

const BRIDGE_HASH: &str = env!("COFFERDAM_BRIDGE_HASH");
const BRIDGE_ARCHITECTURE: Architecture =
    if cfg!(target_arch = "aarch64") { Architecture::Arm64 } else { Architecture::Amd64 };

/// An older bridge, baked into an image, will do if it has these.
const NEEDED: [&str; 4] =
    [capability::PROCESS, capability::TREE, capability::TUNNEL, capability::INSPECT];

/// A running container and the connection to its bridge.
///
/// [`close`](Self::close) removes it. So does dropping it, which blocks until it is gone. If the
/// process dies, the connection closes, the bridge exits and the engine removes it.
pub struct Sandbox {
    client: Client,
    container: Container,
    image: String,
    report: Report,
}

impl Sandbox {
    pub(crate) async fn start(
        context: &Context,
        options: &SandboxOptions,
        agent: Option<&Package>,
    ) -> Result<Self, SandboxError> {
        let docker::Started { container, image, from_bridge, to_bridge } =
            docker::start(context, options, agent).await?;
        // Beside the run, which never waits for it. What it misses is for the next run, or `gc`.
        context.swept.call_once(|| {
            let environment = context.environment.clone();
            tokio::spawn(async move { remove_abandoned(&environment).await });
        });
        let mut timeouts = client::Options::default();
        timeouts.heartbeat_timeout = options.heartbeat_timeout;
        let greeting = async {
            let client = Client::connect(from_bridge, to_bridge, timeouts).await?;
            if let Some(missing) = NEEDED.iter().find(|needed| !client.supports(needed)) {
                return Ok(Err(format!("the bridge lacks the capability {missing:?}")));
            }
            Ok(Ok((client.inspect().await?, client)))
        };
        let (report, client) = match greeting.await {
            Ok(Ok(greeted)) => greeted,
            Ok(Err(reason)) => return Err(SandboxError::Incompatible { image, reason }),
            Err(error @ client::Error::Incompatible(_)) => {
                return Err(SandboxError::Incompatible { image, reason: error.to_string() });
            }
            Err(error) => return Err(container.explain(error).await),
        };
        audit::check(options, &report)?;
        Ok(Self { client, container, image, report })
    }

    /// Runs processes, moves files and opens tunnels.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The container's name on the engine.
    pub fn name(&self) -> &str {
        self.container.name()
    }

    /// The image that was asked for, or the default one.
    pub fn image(&self) -> &str {
        &self.image
    }

    /// What the bridge saw of its confinement when it started.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// A client's error, with what the engine knows of why the bridge went.
    pub async fn explain(&self, error: client::Error) -> SandboxError {
        self.container.explain(error).await
    }

    /// Kills every process, and returns once the container and its volumes are gone.
    pub async fn close(self) -> Result<(), SandboxError> {
        self.container.remove_after(async { self.client.shutdown().await.is_ok() }).await
    }
}
