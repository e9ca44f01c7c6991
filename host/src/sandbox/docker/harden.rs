//! `image build`: any base with the bridge, agents and a user baked in, and no setuid file.

use std::fs::File;

use bollard::query_parameters::{RemoveImageOptions, TagImageOptionsBuilder};

use super::archive::Item;
use super::derive::Layer;
use super::engine::Engine;
use super::image::{AGENT_LABEL, content_tag};
use super::pull;
use super::scan::{scan, sha256};
use crate::context::{Context, blocking};
use crate::package::{Package, Platform};
use crate::sandbox::layout::{self, AGENT_ID, BRIDGE, WORKSPACE};
use crate::sandbox::{SandboxError, User};

/// With a path below our own folder after it, gives that file's hash.
pub(super) const HASH_LABEL: &str = "cofferdam.sha256.";

/// Builds it under a name of ours, which it returns.
pub(in crate::sandbox) async fn draft(
    context: &Context,
    from: &str,
    agents: &[Package],
) -> Result<String, SandboxError> {
    let engine = Engine::connect(&context.environment)?;
    let base = pull::named(context, &engine, from).await?;
    let scan = scan(context, &engine, &base).await?;
    let mut layer = Layer::new(&engine, &base, &User::Agent, WORKSPACE).await?;
    layer.labels.extend([
        ("cofferdam.version".into(), env!("CARGO_PKG_VERSION").into()),
        (format!("{HASH_LABEL}bridge"), sha256(base.bridge()?)?),
        ("org.opencontainers.image.base.name".into(), from.into()),
        ("cofferdam.base.id".into(), base.id.clone()),
    ]);
    for agent in agents {
        let (Some(libc), None) = (layer.libc, scan.lacks(agent)) else {
            return Err(SandboxError::Unfit {
                agent: agent.name,
                reason: scan.lacks(agent).unwrap_or_default(),
            });
        };
        let build = agent.build(Platform { libc, ..base.platform()? })?;
        let folder = agent.fetch(context, build).await?;
        layer.items.extend(Item::programs(build, &folder, &layout::agent_dir(agent.name)));
        layer.labels.push((format!("{AGENT_LABEL}{}", agent.name), agent.version.into()));
        for file in build.files {
            let contents = File::open(folder.join(file))?;
            layer.labels.push((
                format!("{HASH_LABEL}agents/{}/{file}", agent.name),
                blocking(|| sha256(contents)).await?,
            ));
        }
    }
    // First, so that what is ours goes over them.
    layer.items.splice(..0, scan.stripped);

    let draft = content_tag("cofferdam-draft", &[&crate::secret::random_hex::<8>()]);
    context.step(format!(
        "Adding to {from}, and stripping the setuid and setgid bits of {} files",
        scan.setuid.len()
    ));
    let last_lines = format!(
        "ENV HOME={}\nUSER {AGENT_ID}:{AGENT_ID}\nWORKDIR {WORKSPACE}\nENTRYPOINT [\"{BRIDGE}\"]\nCMD []\n",
        layout::HOME
    );
    layer.build(context, &engine, &base, &draft, &last_lines).await?;
    Ok(draft)
}

/// Gives a draft its name, or with `None` removes it.
pub(in crate::sandbox) async fn conclude(
    context: &Context,
    draft: &str,
    name: Option<&str>,
) -> Result<(), SandboxError> {
    let engine = Engine::connect(&context.environment)?;
    let mut named = Ok(());
    if let Some(name) = name {
        let (repository, tag) =
            name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, "latest"));
        let options = TagImageOptionsBuilder::new().repo(repository).tag(tag).build();
        named = engine
            .docker
            .tag_image(draft, Some(options))
            .await
            .map_err(engine.failed("name the image"));
    }
    let removed = engine.docker.remove_image(draft, None::<RemoveImageOptions>, None).await;
    named.and(removed.map(drop).map_err(engine.failed("remove a draft of the image")))
}
