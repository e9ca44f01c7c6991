//! Adds the bridge, a user and its folders to any image, once, without running anything in it.

use std::collections::HashMap;
use std::io::Read;

use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    CommitContainerOptionsBuilder, ContainerArchiveInfoOptionsBuilder,
    DownloadFromContainerOptionsBuilder,
};
use futures_util::TryStreamExt;

use super::archive::{self, Item};
use super::config;
use super::container::Container;
use super::engine::{Engine, optional};
use super::image::{BAKED_LABEL, Image, LIBC_LABEL, content_tag};
use crate::context::Context;
use crate::sandbox::layout::{self, AGENT_ID};
use crate::sandbox::{BRIDGE, BRIDGE_HASH, SandboxError};

/// Alpine has the first and neither of the others. Debian with its `musl` package has both kinds.
const MUSL_LOADERS: [&str; 2] = ["/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1"];
const GLIBC_LOADERS: [&str; 2] = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];

pub(super) async fn with_bridge(
    context: &Context,
    engine: &Engine,
    base: &Image,
) -> Result<Image, SandboxError> {
    base.platform()?;
    let tag = content_tag("cofferdam-derived", &[&base.id, BRIDGE_HASH, env!("CARGO_PKG_VERSION")]);
    Image::find_or_make(context, engine, &tag, derive(context, engine, base, &tag)).await
}

async fn derive(
    context: &Context,
    engine: &Engine,
    base: &Image,
    tag: &str,
) -> Result<(), SandboxError> {
    let helper = Container::create(engine, config::helper(&base.id, Vec::new())).await?;
    let has_any = async |paths: &[&str]| {
        for path in paths {
            if exists(engine, &helper, path).await? {
                return Ok(true);
            }
        }
        Ok::<_, SandboxError>(false)
    };
    // Alpine's `gcompat` adds glibc's loader and not glibc.
    let is_musl = has_any(&MUSL_LOADERS).await?
        && (has_any(&["/etc/alpine-release"]).await? || !has_any(&GLIBC_LOADERS).await?);

    let user = format!("agent:x:{AGENT_ID}:{AGENT_ID}:Cofferdam agent:{}:/bin/sh", layout::HOME);
    let passwd = read(engine, &helper, "/etc/passwd")
        .await?
        .unwrap_or_else(|| b"root:x:0:0:root:/root:/bin/sh".into());
    let group = read(engine, &helper, "/etc/group").await?.unwrap_or_else(|| b"root:x:0:".into());
    let items = vec![
        Item::file(layout::BRIDGE, 0o755, BRIDGE),
        Item::file("/etc/passwd", 0o644, with_entry(&passwd, &user)),
        Item::file("/etc/group", 0o644, with_entry(&group, &format!("agent:x:{AGENT_ID}:"))),
        Item::directory(layout::HOME, 0o755, AGENT_ID),
        // A file first, which takes away a folder that the image has there, with all that is in it.
        Item::file(layout::WORKSPACE, 0o644, Vec::new()),
        Item::directory(layout::WORKSPACE, 0o755, AGENT_ID),
        Item::directory("/tmp", 0o1777, 0),
    ];
    archive::put(context, engine, &helper, "/", items).await?;

    let (repository, version) = tag.split_once(':').unwrap_or((tag, ""));
    let options = CommitContainerOptionsBuilder::new()
        .container(helper.name())
        .repo(repository)
        .tag(version)
        .build();
    let labels = HashMap::from([
        (BAKED_LABEL.to_owned(), cofferdam_protocol::VERSION.to_string()),
        (LIBC_LABEL.to_owned(), if is_musl { "musl" } else { "glibc" }.to_owned()),
    ]);
    let committed = engine
        .patient()
        .commit_container(options, ContainerConfig { labels: Some(labels), ..Default::default() })
        .await;
    committed.map_err(engine.failed("add the bridge to the image"))?;
    helper.remove().await
}

/// Adds a line to `passwd` or `group`, ahead of any other with the agent's id, since the first wins.
fn with_entry(file: &[u8], entry: &str) -> Vec<u8> {
    let id = AGENT_ID.to_string();
    let lines = file
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty() && !line.starts_with(b"agent:"));
    let (rivals, others): (Vec<_>, Vec<_>) =
        lines.partition(|line| line.split(|&byte| byte == b':').nth(2) == Some(id.as_bytes()));
    [others, vec![entry.as_bytes()], rivals, vec![b""]].concat().join(&b'\n')
}

pub(super) async fn exists(
    engine: &Engine,
    container: &Container,
    path: &str,
) -> Result<bool, SandboxError> {
    let options = ContainerArchiveInfoOptionsBuilder::new().path(path).build();
    let found =
        optional(engine.docker.get_container_archive_info(container.name(), Some(options)).await);
    Ok(found.map_err(engine.failed("look into a container"))?.is_some())
}

/// A regular file's contents.
async fn read(
    engine: &Engine,
    container: &Container,
    path: &str,
) -> Result<Option<Vec<u8>>, SandboxError> {
    let options = DownloadFromContainerOptionsBuilder::new().path(path).build();
    let download = engine
        .docker
        .download_from_container(container.name(), Some(options))
        .map_ok(Vec::from)
        .try_concat();
    let archive = optional(download.await)
        .map_err(engine.failed("read a file of the image"))?
        .unwrap_or_default();
    let contents = || {
        let mut archive = tar::Archive::new(archive.as_slice());
        let mut entry = archive
            .entries()
            .ok()?
            .next()?
            .ok()
            .filter(|entry| entry.header().entry_type().is_file())?;
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).ok().map(|_| bytes)
    };
    Ok(contents())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_comes_before_an_images_own_user_1000() {
        let passwd = with_entry(
            b"root:x:0:0\nnode:x:1000:1000\nagent:x:7:7\nnobody:x:65534:1000",
            "agent:x:1000:1000",
        );
        assert_eq!(
            passwd,
            b"root:x:0:0\nnobody:x:65534:1000\nagent:x:1000:1000\nnode:x:1000:1000\n"
        );
    }
}
