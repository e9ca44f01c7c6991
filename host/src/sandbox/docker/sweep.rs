//! Lists our containers, and removes what dead owners left.

use std::collections::HashMap;
use std::sync::Arc;

use bollard::query_parameters::{
    InspectContainerOptions, ListContainersOptionsBuilder, ListImagesOptions,
    ListVolumesOptionsBuilder, RemoveImageOptions, RemoveVolumeOptions,
};

use super::config::{KEEP_LABEL, NAME_LABEL, ROLE_LABEL, SCRATCH_ROLE, STOCK_ROLE};
use super::container::force_removal;
use super::engine::{Engine, optional, status};
use super::image::is_content_tag;
use crate::sandbox::{ContainerInfo, Owner, Removal, Removed, SandboxError, owner};
use crate::{ConfigError, Environment};

pub(crate) async fn containers(
    environment: &Arc<Environment>,
) -> Result<Vec<ContainerInfo>, SandboxError> {
    list(&Engine::connect(environment)?).await
}

pub(in crate::sandbox) async fn remove(
    environment: &Arc<Environment>,
    removal: &Removal,
) -> Result<Removed, SandboxError> {
    let engine = Engine::connect(environment)?;
    for name in &removal.named {
        kept(&engine, Some(name)).await?;
    }
    let mut removed = Removed::default();
    for container in list(&engine).await?.into_iter().filter(|it| removal.takes(it)) {
        force_removal(&engine, &container.name).await?;
        removed.containers.push(container.name);
    }
    removed.volumes = remove_volumes(&engine, SCRATCH_ROLE, |owner| owner == Owner::Dead).await?;
    if removal.cache {
        removed
            .volumes
            .extend(remove_volumes(&engine, STOCK_ROLE, |owner| owner != Owner::Alive).await?);
        removed.images = remove_images(&engine).await?;
    }
    Ok(removed)
}

/// The kept container with this name, or this machine's newest.
pub(super) async fn kept(
    engine: &Engine,
    name: Option<&str>,
) -> Result<ContainerInfo, SandboxError> {
    let is_meant = |it: &ContainerInfo| {
        name.map_or(it.is_kept() && it.owner != Owner::Unknown, |name| it.name == name)
    };
    match list(engine).await?.into_iter().filter(is_meant).min_by_key(|it| it.age_s) {
        Some(found) if found.is_kept() => Ok(found),
        Some(found) if found.has_stopped() => {
            Err(no_container(format!("{} was not kept", found.name)))
        }
        Some(found) => Err(in_use(&found.name)),
        None => {
            let missing = name.map_or("this machine has kept none".into(), |name| {
                format!("none is named {name:?}")
            });
            Err(no_container(format!(
                "{missing}; `cofferdam ps` lists them, and --cleanup never keeps one"
            )))
        }
    }
}

pub(super) fn in_use(name: &str) -> SandboxError {
    no_container(format!("{name} is in use"))
}

fn no_container(reason: String) -> SandboxError {
    ConfigError::Option { option: "a kept container", reason }.into()
}

/// Of those that no container uses.
async fn remove_volumes(
    engine: &Engine,
    role: &str,
    goes: fn(Owner) -> bool,
) -> Result<Vec<String>, SandboxError> {
    let filters = HashMap::from([("dangling", vec!["true"])]);
    let listed = engine
        .docker
        .list_volumes(Some(ListVolumesOptionsBuilder::new().filters(&filters).build()))
        .await;
    let mut removed = Vec::new();
    for volume in listed.map_err(engine.failed("list volumes"))?.volumes.unwrap_or_default() {
        // Not a second filter: Podman lists what matches either.
        if volume.labels.get(ROLE_LABEL).is_some_and(|its| its == role)
            && goes(owner::of(&volume.labels))
        {
            let outcome =
                engine.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await;
            removed.extend(
                unless_taken(outcome)
                    .map_err(engine.failed("remove a volume"))?
                    .map(|()| volume.name),
            );
        }
    }
    Ok(removed)
}

async fn remove_images(engine: &Engine) -> Result<Vec<String>, SandboxError> {
    let listed = engine.docker.list_images(None::<ListImagesOptions>).await;
    let tags =
        listed.map_err(engine.failed("list images"))?.into_iter().flat_map(|image| image.repo_tags);
    let mut removed = Vec::new();
    for tag in tags.filter(|tag| is_content_tag(tag)) {
        let outcome = engine.docker.remove_image(&tag, None::<RemoveImageOptions>, None).await;
        removed
            .extend(unless_taken(outcome).map_err(engine.failed("remove an image"))?.map(|_| tag));
    }
    Ok(removed)
}

/// Passes over what someone else has removed meanwhile, or has a use for.
fn unless_taken<T>(
    outcome: Result<T, bollard::errors::Error>,
) -> Result<Option<T>, bollard::errors::Error> {
    match outcome {
        Err(error) if matches!(status(&error), Some(404 | 409)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn list(engine: &Engine) -> Result<Vec<ContainerInfo>, SandboxError> {
    let options = ListContainersOptionsBuilder::new()
        .all(true)
        .filters(&HashMap::from([("label", vec![NAME_LABEL])]))
        .build();
    let listed = engine
        .docker
        .list_containers(Some(options))
        .await
        .map_err(engine.failed("list containers"))?;
    let ours = listed.into_iter().filter_map(|container| {
        let labels = container.labels?;
        // Labels pass from a committed image to anyone's container. A name does not.
        let name = labels.get(NAME_LABEL).filter(|&name| {
            container.names.iter().flatten().any(|it| it.trim_start_matches('/') == name)
        })?;
        Some(ContainerInfo {
            name: name.clone(),
            role: labels.get(ROLE_LABEL)?.clone(),
            state: container.state.map(|state| state.to_string()).unwrap_or_default(),
            age_s: ContainerInfo::age_s(container.created?),
            pid: owner::pid(&labels),
            owner: owner::of(&labels),
            may_be_kept: labels.get(KEEP_LABEL).is_some_and(|keep| keep == "true"),
        })
    });
    let mut ours: Vec<_> = ours.collect();
    // Podman calls a stopped container new again once it is attached to.
    for container in ours.iter_mut().filter(|it| it.may_be_kept && it.state == "created") {
        if has_run(engine, &container.name).await? {
            container.state = "exited".into();
        }
    }
    Ok(ours)
}

async fn has_run(engine: &Engine, name: &str) -> Result<bool, SandboxError> {
    let inspected = engine.docker.inspect_container(name, None::<InspectContainerOptions>).await;
    let inspected = optional(inspected).map_err(engine.failed("inspect a container"))?;
    let started = inspected.and_then(|it| it.state?.started_at);
    Ok(started.is_some_and(|time| !time.starts_with("0001-")))
}
