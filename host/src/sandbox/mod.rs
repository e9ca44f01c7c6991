//! Where a bridge runs: a container that is sealed, checked from the inside and removed at the end,
//! or on request this machine.

mod audit;
mod bridge;
mod docker;
mod error;
mod fitness;
pub(crate) mod images;
pub mod layout;
mod local;
mod mount;
mod options;
mod owner;
mod registry;
mod spec;
mod user;

use std::time::Duration;

use cofferdam_protocol::client::{self, Client};
use cofferdam_protocol::{Report, capability};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::context::{Context, blocking};
use crate::package::Package;
use crate::result::SandboxReport;
pub use bridge::{BRIDGE, for_architecture as bridge_for};
use docker::Container;
pub(crate) use docker::sweep::containers;
pub(crate) use docker::{Bulk, ignore_files};
pub use error::SandboxError;
use layout::Layout;
use local::Local;
pub use mount::Mount;
pub use options::{Backend, Cleanup, Profile, SandboxOptions};
pub use owner::Owner;
pub use registry::{ContainerInfo, Removal, Removed};
pub(crate) use spec::{Bound, Spec};
use spec::{ContainerSpec, Place};
pub use user::User;

/// An older bridge, baked into an image, will do if it has these.
const NEEDED: [&str; 4] =
    [capability::PROCESS, capability::TREE, capability::TUNNEL, capability::INSPECT];

/// How long a bridge gets to say `bye`, and then to exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// From the bridge, and to it.
type Streams = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

/// A running sandbox and the connection to its bridge.
///
/// [`close`](Self::close) ends it. So does dropping it, which blocks until the container is gone.
/// If the process dies, the connection closes, the bridge exits and the engine removes it.
pub struct Sandbox {
    client: Client,
    holder: Holder,
    layout: Layout,
    report: Report,
    cleanup: Cleanup,
    facts: Facts,
}

enum Holder {
    Container(Box<Container>),
    Local(Box<Local>),
}

/// What is learnt while it starts.
#[derive(Default)]
struct Facts {
    image: Option<String>,
    has_agent_baked_in: bool,
    /// The engine cannot see into a tmpfs.
    engine_sees_workspace: bool,
    hidden: Vec<String>,
    warnings: Vec<String>,
    /// The host's variables that a local bridge has.
    passed_on: Vec<(String, String)>,
    /// Held for as long as a kept container is open.
    _lock: Option<std::fs::File>,
}

impl Sandbox {
    pub(crate) async fn start(
        context: &Context,
        spec: &Spec,
        agent: Option<&Package>,
    ) -> Result<Self, SandboxError> {
        let mut sandbox = match &spec.place {
            Place::Container(container) => {
                Self::in_container(context, container, agent, spec.heartbeat_timeout).await?
            }
            Place::Local(bound) => {
                let (local, streams, layout) =
                    Local::start(context, bound.as_deref(), agent).await?;
                context.sweep_once(|context| {
                    blocking(move || local::remove_abandoned(&context.environment))
                });
                let facts = Facts {
                    passed_on: local::passed_on(&context.environment).collect(),
                    ..Facts::default()
                };
                Self::greet(
                    Holder::Local(Box::new(local)),
                    streams,
                    layout,
                    facts,
                    spec.heartbeat_timeout,
                )
                .await?
            }
        };
        sandbox.layout.enter(&spec.workdir);
        Ok(sandbox)
    }

    async fn in_container(
        context: &Context,
        spec: &ContainerSpec,
        agent: Option<&Package>,
        heartbeat: Duration,
    ) -> Result<Self, SandboxError> {
        let docker::Started {
            container,
            streams,
            image,
            account,
            has_agent_baked_in,
            hidden,
            warnings,
        } = docker::start(context, spec, agent).await?;
        context.sweep_once(|context| async move { remove(&context, &Removal::default()).await });
        let agent_dir = agent.map(|agent| layout::agent_dir(agent.name)).unwrap_or_default();
        let layout = Layout::new(spec.workspace.clone(), account.home, agent_dir);
        let engine_sees_workspace = !spec.extra.has_any_tmpfs_in(&spec.workspace);
        let facts = Facts {
            image: Some(image),
            has_agent_baked_in,
            engine_sees_workspace,
            hidden,
            warnings,
            ..Facts::default()
        };
        let mut sandbox =
            Self::greet(Holder::Container(Box::new(container)), streams, layout, facts, heartbeat)
                .await?;
        if let Holder::Container(container) = &mut sandbox.holder {
            container.has_guest_kernel = audit::is_guest_kernel(spec, &sandbox.report);
            if container.has_guest_kernel {
                sandbox.report.limits = container.recorded_limits().await?;
            }
            audit::check(spec, account.uid, &sandbox.report)?;
            if spec.cleanup != Cleanup::Always {
                container.keep_if_dropped();
            }
        }
        sandbox.cleanup = spec.cleanup;
        Ok(sandbox)
    }

    pub(crate) async fn reopen(
        context: &Context,
        name: Option<&str>,
    ) -> Result<Self, SandboxError> {
        let kept = docker::reopen(context, name).await?;
        let layout = Layout::new(kept.workspace, kept.home, String::new());
        let facts = Facts { _lock: Some(kept.lock), ..Facts::default() };
        let heartbeat = client::Options::default().heartbeat_timeout;
        let sandbox = Self::greet(
            Holder::Container(Box::new(kept.container)),
            kept.streams,
            layout,
            facts,
            heartbeat,
        )
        .await?;
        Ok(Self { cleanup: Cleanup::Never, ..sandbox })
    }

    async fn greet(
        holder: Holder,
        (from_bridge, to_bridge): Streams,
        layout: Layout,
        facts: Facts,
        heartbeat: Duration,
    ) -> Result<Self, SandboxError> {
        let mut timeouts = client::Options::default();
        timeouts.heartbeat_timeout = heartbeat;
        let greeting = async {
            let client = Client::connect(from_bridge, to_bridge, timeouts).await?;
            if let Some(missing) = NEEDED.iter().find(|needed| !client.supports(needed)) {
                return Ok(Err(format!("the bridge lacks the capability {missing:?}")));
            }
            Ok(Ok((holder.inspect(&client).await?, client)))
        };
        let incompatible = |reason| SandboxError::Incompatible {
            image: facts.image.clone().unwrap_or_default(),
            reason,
        };
        let (report, client) = match greeting.await {
            Ok(Ok(greeted)) => greeted,
            Ok(Err(reason)) => return Err(incompatible(reason)),
            Err(error @ client::Error::Incompatible(_)) => {
                return Err(incompatible(error.to_string()));
            }
            Err(error) => return Err(holder.explain(error).await),
        };
        Ok(Self { client, holder, layout, report, cleanup: Cleanup::Always, facts })
    }

    /// Runs processes, moves files and opens tunnels.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The container's name on the engine, or the local folder's.
    pub fn name(&self) -> &str {
        match &self.holder {
            Holder::Container(container) => container.name(),
            Holder::Local(local) => local.name(),
        }
    }

    /// Where things are inside it.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// What the bridge saw of its confinement when it started.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// What the user should know of how it was set up.
    pub fn warnings(&self) -> &[String] {
        &self.facts.warnings
    }

    /// A second way to the workspace, for large files. Use it only while no process runs.
    pub(crate) fn bulk(&self) -> Option<Bulk> {
        match &self.holder {
            Holder::Container(container) if self.facts.engine_sees_workspace => {
                Some(Bulk::new(container))
            }
            _ => None,
        }
    }

    pub(crate) fn passed_on(&self) -> &[(String, String)] {
        &self.facts.passed_on
    }

    pub(crate) fn summary(&self) -> SandboxReport {
        SandboxReport {
            backend: if matches!(self.holder, Holder::Local(_)) {
                Backend::Local
            } else {
                Backend::Docker
            },
            image: self.facts.image.clone(),
            uid: self.report.uid,
            has_network: matches!(self.holder, Holder::Local(_))
                || !self.report.interfaces.is_empty(),
            hidden: self.facts.hidden.clone(),
            kept: None,
            limits: self.report.limits,
            usage: Default::default(),
        }
    }

    /// Its limits and use so far.
    pub(crate) async fn inspect(&self) -> Result<Report, client::Error> {
        self.holder.inspect(&self.client).await
    }

    /// A client's error, with what the engine knows of why the bridge went.
    pub async fn explain(&self, error: client::Error) -> SandboxError {
        self.holder.explain(error).await
    }

    /// Kills every process, and returns once the container and its volumes are gone, or with
    /// [`Cleanup::Never`] once it has stopped.
    pub async fn close(self) -> Result<(), SandboxError> {
        self.end(true).await.map(drop)
    }

    /// Applies the cleanup policy. Gives the container's name if it is kept.
    pub(crate) async fn end(self, succeeded: bool) -> Result<Option<String>, SandboxError> {
        let keeps =
            self.cleanup == Cleanup::Never || (self.cleanup == Cleanup::OnSuccess && !succeeded);
        let name = self.name().to_owned();
        let said_bye = matches!(
            tokio::time::timeout(SHUTDOWN_TIMEOUT, self.client.shutdown()).await,
            Ok(Ok(()))
        );
        match self.holder {
            Holder::Container(container) if keeps => {
                container.stop_after(said_bye).await.map(|()| Some(name))
            }
            Holder::Container(container) => container.remove_after(said_bye).await.map(|()| None),
            Holder::Local(local) => local.end().await.map(|()| None),
        }
    }
}

impl Holder {
    async fn inspect(&self, client: &Client) -> Result<Report, client::Error> {
        let report = client.inspect().await?;
        Ok(match self {
            Self::Container(_) => report,
            // A local bridge's cgroup is the user's, with whatever else runs in it.
            Self::Local(_) => {
                Report { limits: Default::default(), usage: Default::default(), ..report }
            }
        })
    }

    async fn explain(&self, error: client::Error) -> SandboxError {
        match self {
            Self::Container(container) => container.explain(error).await,
            Self::Local(_) => SandboxError::Bridge(error.to_string()),
        }
    }
}

/// Removes what dead processes left, and whatever else is asked for.
pub(crate) async fn remove(context: &Context, removal: &Removal) -> Result<Removed, SandboxError> {
    let environment = context.environment.clone();
    let folders = blocking(move || local::remove_abandoned(&environment)).await;
    Ok(Removed { folders, ..docker::sweep::remove(&context.environment, removal).await? })
}

/// The engine in a line, or why it will not do.
pub(crate) async fn describe_engine(context: &Context) -> Result<String, SandboxError> {
    docker::describe_engine(context).await
}
