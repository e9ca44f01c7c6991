//! Named volumes that are filled once and then shared, read-only, by every sandbox.
//!
//! The last file put into a volume is bound into each sandbox from the volume's mount point. An
//! engine refuses to bind a file that is missing, so a half-filled volume is never used.

use bollard::models::{Mount, MountType, VolumeCreateRequest};

use super::archive::{self, Item};
use super::config::{self, mount};
use super::container::Container;
use super::engine::{Engine, optional};
use crate::context::Context;
use crate::package::{Build, Package};
use crate::sandbox::{SandboxError, layout};

const LAST_FILE: &str = "cofferdam-last";
const HELPER_MOUNT: &str = "/cofferdam-volume";

pub(super) enum Stock<'a> {
    /// `/etc/hosts`, which the engine leaves empty when it sets up no network.
    Hosts,
    /// An empty file, to cover each of these paths.
    Blank(&'a [String]),
    /// An agent, for an image that does not have it.
    Agent(&'a Package, &'a Build),
}

impl Stock<'_> {
    /// What to mount, or `None` if the volume does not exist.
    pub(super) async fn mounts(&self, engine: &Engine) -> Result<Option<Vec<Mount>>, SandboxError> {
        let volume = optional(engine.docker.inspect_volume(&self.name()).await)
            .map_err(engine.failed("inspect a volume"))?;
        Ok(volume.map(|volume| {
            let last_file = |target| {
                mount(MountType::BIND, format!("{}/{LAST_FILE}", volume.mountpoint), target, true)
            };
            match self {
                Self::Hosts => vec![last_file("/etc/hosts".into())],
                Self::Blank(paths) => paths.iter().cloned().map(last_file).collect(),
                Self::Agent(agent, _) => {
                    let directory = layout::agent_dir(agent.name);
                    vec![
                        last_file(format!("{directory}.ready")),
                        mount(MountType::VOLUME, self.name(), directory, true),
                    ]
                }
            }
        }))
    }

    /// Fills the volume, unless another run has done so meanwhile.
    pub(super) async fn fill(
        &self,
        context: &Context,
        engine: &Engine,
        image: &str,
    ) -> Result<(), SandboxError> {
        let name = self.name();
        let _lock = context.lock(&name).await?;
        let request = VolumeCreateRequest {
            name: Some(name.clone()),
            labels: Some(config::labels(config::STOCK_ROLE)),
            ..Default::default()
        };
        engine.docker.create_volume(request).await.map_err(engine.failed("create a volume"))?;
        // Before the helper exists: it has no lifeline, so its life must be short.
        let items = self.items(context).await?;
        let mounts = vec![mount(MountType::VOLUME, name, HELPER_MOUNT.into(), false)];
        let helper = Container::create(engine, config::helper(image, mounts)).await?;
        if archive::stat(engine, &helper, &format!("{HELPER_MOUNT}/{LAST_FILE}")).await?.is_none() {
            archive::put(context, engine, &helper, HELPER_MOUNT, items).await?;
        }
        helper.remove().await
    }

    async fn items(&self, context: &Context) -> Result<Vec<Item>, SandboxError> {
        match self {
            Self::Hosts => {
                let hosts = format!(
                    "127.0.0.1\tlocalhost {}\n::1\tlocalhost ip6-localhost\n",
                    layout::HOSTNAME
                );
                Ok(vec![Item::file(LAST_FILE, 0o644, hosts.into_bytes())])
            }
            Self::Blank(_) => Ok(vec![Item::file(LAST_FILE, 0o644, Vec::new())]),
            Self::Agent(agent, build) => {
                let mut items = Item::agent(build, &agent.fetch(context, build).await?, "")?;
                context
                    .step(format!("Copying {} {} to the engine, once", agent.name, agent.version));
                items.push(Item::file(LAST_FILE, 0o644, Vec::new()));
                Ok(items)
            }
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Hosts => "cofferdam-hosts-1".into(),
            Self::Blank(_) => "cofferdam-blank-1".into(),
            Self::Agent(agent, build) => format!("cofferdam-{}", agent.key(build)),
        }
    }
}

/// Whether the engine refused a container because a volume lacks its last file.
pub(super) fn is_unfilled(error: &SandboxError) -> bool {
    matches!(error, SandboxError::Engine { reason, .. } if reason.contains(LAST_FILE))
}
