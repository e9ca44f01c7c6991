//! The Docker backend: the only code that knows bollard.

mod address;
mod archive;
mod bake;
mod config;
mod container;
mod derive;
mod engine;
mod image;
pub(super) mod sweep;
mod volume;

use tokio::io::{AsyncRead, AsyncWrite};

use super::{SandboxError, SandboxOptions};
use crate::context::Context;
use crate::package::Package;
pub(super) use container::Container;
use engine::Engine;
use volume::Stock;

/// A started container whose bridge has not been greeted yet.
pub(super) struct Started {
    pub(super) container: Container,
    pub(super) image: String,
    pub(super) from_bridge: Box<dyn AsyncRead + Send + Unpin>,
    pub(super) to_bridge: Box<dyn AsyncWrite + Send + Unpin>,
}

pub(super) async fn start(
    context: &Context,
    options: &SandboxOptions,
    agent: Option<&Package>,
) -> Result<Started, SandboxError> {
    let engine = Engine::connect(&context.environment)?;
    let image = image::resolve(context, &engine, options.image.as_deref(), agent).await?;
    let mut stocks = vec![Stock::Hosts];
    if let Some(agent) = agent.filter(|agent| !image.has_agent(agent.name)) {
        stocks.push(Stock::Agent(agent, agent.build(image.platform()?)?));
    }

    // Creating the container is also the test of the volumes, so a warm start pays for no other.
    let create = async || {
        let mut mounts = Vec::new();
        for stock in &stocks {
            let Some(found) = stock.mounts(&engine).await? else { return Ok(None) };
            mounts.extend(found);
        }
        match Container::create(&engine, config::sandbox(&image.id, options, mounts)).await {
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
    let (from_bridge, to_bridge) = container.attach_and_start().await?;
    Ok(Started { container, image: image.name, from_bridge, to_bridge })
}
