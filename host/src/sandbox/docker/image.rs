//! From the image that was asked for to one that has the bridge.

use std::collections::HashMap;

use bollard::query_parameters::{CreateImageOptionsBuilder, InspectImageOptions};
use futures_util::TryStreamExt;

use super::engine::{Engine, optional, reason};
use super::{bake, derive};
use crate::context::Context;
use crate::package::{Libc, Package, Platform};
use crate::sandbox::{BRIDGE_ARCHITECTURE, SandboxError};
use crate::text;

/// Says that the bridge, the agent's user and its folders are in the image.
pub(super) const BAKED_LABEL: &str = "cofferdam.protocol";
pub(super) const LIBC_LABEL: &str = "cofferdam.libc";

pub(super) struct Image {
    /// As the user knows it.
    pub(super) name: String,
    pub(super) id: String,
    /// As in `linux/amd64`.
    system: String,
    labels: HashMap<String, String>,
}

impl Image {
    pub(super) async fn find(engine: &Engine, name: &str) -> Result<Option<Self>, SandboxError> {
        let found = optional(engine.docker.inspect_image(name, None::<InspectImageOptions>).await)
            .map_err(engine.failed("inspect the image"))?;
        Ok(found.map(|image| Self {
            name: name.to_owned(),
            id: image.id.unwrap_or_else(|| name.to_owned()),
            system: format!(
                "{}/{}",
                image.os.unwrap_or_default(),
                image.architecture.unwrap_or_default()
            ),
            labels: image.config.and_then(|config| config.labels).unwrap_or_default(),
        }))
    }

    /// The image with this tag. If there is none, `make` makes it while other runs wait.
    pub(super) async fn find_or_make(
        context: &Context,
        engine: &Engine,
        tag: &str,
        make: impl Future<Output = Result<(), SandboxError>>,
    ) -> Result<Self, SandboxError> {
        if let Some(image) = Self::find(engine, tag).await? {
            return Ok(image);
        }
        let _lock = context.lock(tag).await?;
        if let Some(image) = Self::find(engine, tag).await? {
            return Ok(image);
        }
        make.await?;
        let vanished = || SandboxError::Engine {
            action: "keep an image",
            reason: format!("{tag} is gone again"),
        };
        Self::find(engine, tag).await?.ok_or_else(vanished)
    }

    pub(super) fn has_agent(&self, name: &str) -> bool {
        self.labels.contains_key(&format!("cofferdam.agent.{name}"))
    }

    /// What programs must be built for. Fails where the embedded bridge could not run.
    pub(super) fn platform(&self) -> Result<Platform, SandboxError> {
        let needed = BRIDGE_ARCHITECTURE.name();
        if self.system != format!("linux/{needed}") {
            return Err(SandboxError::Platform {
                image: self.name.clone(),
                found: self.system.clone(),
                needed,
            });
        }
        let libc = if self.labels.get(LIBC_LABEL).is_some_and(|libc| libc == "musl") {
            Libc::Musl
        } else {
            Libc::Glibc
        };
        Ok(Platform { architecture: BRIDGE_ARCHITECTURE, libc })
    }
}

pub(super) async fn resolve(
    context: &Context,
    engine: &Engine,
    name: Option<&str>,
    agent: Option<&Package>,
) -> Result<Image, SandboxError> {
    let image = match (name, agent) {
        (Some(name), _) => {
            Image::find_or_make(context, engine, name, pull(context, engine, name)).await?
        }
        (None, Some(agent)) => bake::with_agent(context, engine, agent).await?,
        (None, None) => bake::base(context, engine).await?,
    };
    if image.labels.contains_key(BAKED_LABEL) {
        return Ok(image);
    }
    let derived = derive::with_bridge(context, engine, &image).await?;
    Ok(Image { name: image.name, ..derived })
}

async fn pull(context: &Context, engine: &Engine, image: &str) -> Result<(), SandboxError> {
    // Without a tag the engine would pull every one.
    let tagged = image.rsplit('/').next().is_some_and(|last| last.contains(':'));
    let options = CreateImageOptionsBuilder::new()
        .from_image(image)
        .tag(if tagged { "" } else { "latest" })
        .build();
    let mut updates = engine.docker.create_image(Some(options), None, None);
    let missing =
        |error| SandboxError::MissingImage { image: image.to_owned(), reason: reason(&error) };
    let mut announced = false;
    while let Some(update) = updates.try_next().await.map_err(missing)? {
        // Only now, so that an image that does not exist gives one line.
        if !std::mem::replace(&mut announced, true) {
            context.step(format!("Pulling {image}"));
        }
        let so_far = update
            .progress_detail
            .and_then(|detail| detail.current)
            .map(|bytes| text::size(bytes.unsigned_abs()));
        context.detail(
            [update.id, update.status, so_far].into_iter().flatten().collect::<Vec<_>>().join(" "),
        );
    }
    Ok(())
}

/// A tag that changes whenever any of the parts does.
pub(super) fn content_tag(repository: &str, parts: &[&str]) -> String {
    format!(
        "{repository}:{:016x}",
        twox_hash::XxHash3_128::oneshot(parts.join("\0").as_bytes()) >> 64
    )
}
