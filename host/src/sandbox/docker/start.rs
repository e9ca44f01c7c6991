//! From a spec to a started container, and from a kept container to a started one.

use std::fs::File;

use bollard::models::ContainerStateStatusEnum;
use bollard::query_parameters::InspectContainerOptions;
use cofferdam_protocol::Limits;

use super::container::Container;
use super::engine::{Engine, OLDEST_API};
use super::image::Image;
use super::volume::{self, Stock};
use super::{bake, binds, config, derive, dockerfile, pull, stash, sweep};
use crate::context::Context;
use crate::package::Package;
use crate::sandbox::spec::{ContainerSpec, ImageSource};
use crate::sandbox::user::Account;
use crate::sandbox::{SandboxError, Streams};

/// A started container whose bridge has not been greeted yet.
pub(in crate::sandbox) struct Started {
    pub(in crate::sandbox) container: Container,
    pub(in crate::sandbox) streams: Streams,
    pub(in crate::sandbox) image: String,
    pub(in crate::sandbox) account: Account,
    pub(in crate::sandbox) has_agent_baked_in: bool,
    pub(in crate::sandbox) hidden: Vec<String>,
    pub(in crate::sandbox) warnings: Vec<String>,
}

pub(in crate::sandbox) async fn start(
    context: &Context,
    spec: &ContainerSpec,
    agent: Option<&Package>,
) -> Result<Started, SandboxError> {
    let engine = Engine::connect(&context.environment)?;
    let base = base_image(context, &engine, spec, agent).await?;
    let (seen, hidden) =
        tokio::join!(binds::look(&engine, &base.id, &spec.mounts), binds::hidden(spec));
    let seen = seen?;
    let agent = agent.filter(|agent| base.agent_version(agent.name).is_none());
    let user = binds::user(spec, &seen);
    let (image, account) =
        derive::ready(context, &engine, base, &user, &spec.workspace, agent.is_some()).await?;

    let mut stocks = Vec::new();
    stocks.extend(config::skips_network_setup(spec).then_some(Stock::Hosts));
    stocks.extend((!hidden.is_empty()).then_some(Stock::Blank(&hidden)));
    if let Some(agent) = agent {
        let build = agent.build(image.platform()?)?;
        if context.fills_cache {
            agent.fetch(context, build).await?;
        }
        stocks.push(Stock::Agent(agent, build));
    }
    // Creating the container is also the test of the volumes, so a warm start pays for no other.
    let create = async || {
        let mut mounts = binds::mounts(spec, &hidden);
        for stock in &stocks {
            let Some(found) = stock.mounts(&engine).await? else { return Ok(None) };
            mounts.extend(found);
        }
        match Container::create(&engine, config::sandbox(&image.id, spec, &account, mounts)).await {
            Err(error) if volume::is_unfilled(&error) => Ok(None),
            created => created.map(Some),
        }
    };
    let mut container = match create().await? {
        Some(container) => container,
        None => {
            for stock in &stocks {
                stock.fill(context, &engine, &image.id).await?;
            }
            let reason = "it cannot bind a file from a volume's mount point".to_owned();
            create()
                .await?
                .ok_or(SandboxError::Engine { action: "create the container", reason })?
        }
    };
    let streams = container.attach_and_start().await?;
    let warnings = binds::warnings(spec, &seen, (account.uid, account.gid));
    Ok(Started {
        container,
        streams,
        image: image.name,
        account,
        has_agent_baked_in: agent.is_none(),
        hidden,
        warnings,
    })
}

async fn base_image(
    context: &Context,
    engine: &Engine,
    spec: &ContainerSpec,
    agent: Option<&Package>,
) -> Result<Image, SandboxError> {
    let image = match (&spec.image, agent) {
        (ImageSource::Named(name), _) => pull::named(context, engine, name).await?,
        (ImageSource::Dockerfile(file), _) => {
            dockerfile::image(context, engine, file, &spec.secrets).await?
        }
        (ImageSource::Default, Some(agent)) => bake::with_agent(context, engine, agent).await?,
        (ImageSource::Default, None) => bake::base(context, engine).await?,
    };
    if context.fills_cache {
        stash::save(context, engine, &image).await?;
    }
    Ok(image)
}

/// A kept container that runs again.
pub(in crate::sandbox) struct Reopened {
    pub(in crate::sandbox) container: Container,
    pub(in crate::sandbox) streams: Streams,
    pub(in crate::sandbox) workspace: String,
    pub(in crate::sandbox) home: String,
    /// A second client on the same stdin would corrupt the stream.
    pub(in crate::sandbox) lock: File,
}

/// Starts the kept container with this name, or the newest one.
pub(in crate::sandbox) async fn reopen(
    context: &Context,
    name: Option<&str>,
) -> Result<Reopened, SandboxError> {
    let engine = Engine::connect(&context.environment)?;
    let name = sweep::kept(&engine, name).await?.name;
    let lock = context.lock(&name).await?;
    let inspected = engine.docker.inspect_container(&name, None::<InspectContainerOptions>).await;
    let inspected = inspected.map_err(engine.failed("inspect the container"))?;
    if inspected.state.and_then(|state| state.status) == Some(ContainerStateStatusEnum::RUNNING) {
        return Err(sweep::in_use(&name));
    }
    let config = inspected.config.unwrap_or_default();
    let home = config.env.iter().flatten().find_map(|variable| variable.strip_prefix("HOME="));
    let (home, workspace) =
        (home.unwrap_or("/").to_owned(), config.working_dir.unwrap_or_default());
    let mut container = Container::kept(&engine, name);
    let streams = container.attach_and_start().await?;
    Ok(Reopened { container, streams, workspace, home, lock })
}

/// The engine in a line, or why it will not do.
pub(in crate::sandbox) async fn describe_engine(context: &Context) -> Result<String, SandboxError> {
    let engine = Engine::connect(&context.environment)?;
    let version = engine.docker.version().await.map_err(engine.failed("give its version"))?;
    let is_podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
    let [release, api, os, processor] =
        [version.version, version.api_version, version.os, version.arch]
            .map(Option::unwrap_or_default);
    let product = if is_podman { "Podman" } else { "Docker" };
    let line =
        format!("{product} {release}, API {api}, {os}/{processor}, at {}", engine.address.url);
    let numbers: Vec<usize> = api.split('.').filter_map(|number| number.parse().ok()).collect();
    let fault = if numbers < vec![OLDEST_API.major_version, OLDEST_API.minor_version] {
        "upgrade to Docker 20.10 or Podman 4.3, or later"
    } else if os != "linux" {
        "switch it to Linux containers"
    } else {
        return Ok(line);
    };
    Err(SandboxError::Engine { action: "serve", reason: format!("it is {line}; {fault}") })
}

impl Container {
    /// The limits by the engine's own record.
    pub(in crate::sandbox) async fn recorded_limits(&self) -> Result<Limits, SandboxError> {
        let inspected = self
            .engine()
            .docker
            .inspect_container(self.name(), None::<InspectContainerOptions>)
            .await;
        let host = inspected
            .map_err(self.engine().failed("inspect the container"))?
            .host_config
            .unwrap_or_default();
        let set =
            |limit: Option<i64>| limit.and_then(|it| u64::try_from(it).ok()).filter(|&it| it > 0);
        Ok(Limits {
            memory_bytes: set(host.memory),
            pids: set(host.pids_limit),
            cpus: set(host.nano_cpus).map(|nanos| nanos as f64 / 1e9),
        })
    }
}
