//! The default images, built on first use from the Dockerfiles in `images/`.

use std::collections::{HashMap, VecDeque};

use bollard::query_parameters::BuildImageOptionsBuilder;
use futures_util::TryStreamExt;

use super::archive::{self, Item};
use super::engine::{Engine, reason};
use super::image::{Image, content_tag};
use crate::context::Context;
use crate::package::Package;
use crate::sandbox::{BRIDGE, BRIDGE_HASH, SandboxError};

const BASE_DOCKERFILE: &str = include_str!("../../../../images/base/Dockerfile");

/// The engine passes these to `RUN` steps, and keeps them out of the image and its history.
const PROXY_ARGUMENTS: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

/// How much of a failed step's output its error quotes.
const LAST_LINES: usize = 3;

fn base_tag() -> String {
    content_tag("cofferdam-base", &[BASE_DOCKERFILE, BRIDGE_HASH])
}

pub(super) async fn base(context: &Context, engine: &Engine) -> Result<Image, SandboxError> {
    let tag = base_tag();
    let make = async {
        build(
            context,
            engine,
            &tag,
            BASE_DOCKERFILE,
            vec![Item::file("bridge", 0o755, BRIDGE)],
            &[],
        )
        .await
    };
    let image = Image::find_or_make(context, engine, &tag, make).await?;
    image.platform()?;
    Ok(image)
}

pub(super) async fn with_agent(
    context: &Context,
    engine: &Engine,
    agent: &Package,
) -> Result<Image, SandboxError> {
    let base_tag = base_tag();
    let tag = content_tag(
        &format!("cofferdam-{}", agent.name),
        &[&base_tag, agent.dockerfile, agent.version],
    );
    let make = async {
        let agent_build = agent.build(base(context, engine).await?.platform()?)?;
        let programs = Item::programs(agent_build, &agent.fetch(context, agent_build).await?);
        build(
            context,
            engine,
            &tag,
            agent.dockerfile,
            programs,
            &[("BASE", &base_tag), ("VERSION", agent.version)],
        )
        .await
    };
    Image::find_or_make(context, engine, &tag, make).await
}

async fn build(
    context: &Context,
    engine: &Engine,
    tag: &str,
    dockerfile: &'static str,
    mut items: Vec<Item>,
    arguments: &[(&str, &str)],
) -> Result<(), SandboxError> {
    context.step(format!("Building the image {tag}, once"));
    items.push(Item::file("Dockerfile", 0o644, dockerfile.as_bytes()));
    let proxies =
        PROXY_ARGUMENTS.into_iter().filter_map(|name| Some((name, context.environment.get(name)?)));
    let arguments: HashMap<_, _> = proxies.chain(arguments.iter().copied()).collect();
    let options =
        BuildImageOptionsBuilder::new().t(tag).rm(true).forcerm(true).buildargs(&arguments).build();

    let docker = engine.patient();
    let mut updates = docker.build_image(
        options,
        None,
        Some(bollard::body_try_stream(archive::stream(context, items).await?)),
    );
    let mut last_lines = VecDeque::new();
    loop {
        let update = match updates.try_next().await {
            Ok(Some(update)) => update,
            Ok(None) => return Ok(()),
            Err(error) => {
                last_lines.push_back(reason(&error));
                return Err(SandboxError::Build {
                    image: tag.to_owned(),
                    reason: Vec::from(last_lines).join("; "),
                });
            }
        };
        // The engine colours a step's error output.
        let text = update
            .stream
            .or(update.status)
            .unwrap_or_default()
            .replace("\x1b[91m", "")
            .replace("\x1b[0m", "");
        for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()) {
            context.detail(line);
            if last_lines.len() == LAST_LINES {
                last_lines.pop_front();
            }
            last_lines.push_back(line.to_owned());
        }
    }
}
