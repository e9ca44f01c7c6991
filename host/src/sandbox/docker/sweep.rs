//! Lists our containers, and removes what dead owners left.

use std::collections::HashMap;

use bollard::query_parameters::{
    ListContainersOptionsBuilder, ListVolumesOptionsBuilder, RemoveVolumeOptions,
};

use super::config::{NAME_LABEL, ROLE_LABEL, SCRATCH_ROLE};
use super::container::force_removal;
use super::engine::{Engine, status};
use crate::Environment;
use crate::sandbox::{ContainerInfo, Owner, Removed, SandboxError, owner};

pub(crate) async fn containers(
    environment: &Environment,
) -> Result<Vec<ContainerInfo>, SandboxError> {
    list(&Engine::connect(environment)?).await
}

pub(crate) async fn remove_abandoned(environment: &Environment) -> Result<Removed, SandboxError> {
    let engine = Engine::connect(environment)?;
    let mut removed = Removed::default();
    for container in list(&engine).await?.into_iter().filter(ContainerInfo::is_abandoned) {
        force_removal(&engine, &container.name).await?;
        removed.containers.push(container.name);
    }

    let role = format!("{ROLE_LABEL}={SCRATCH_ROLE}");
    let filters = HashMap::from([("label", vec![role.as_str()]), ("dangling", vec!["true"])]);
    let listed = engine
        .docker
        .list_volumes(Some(ListVolumesOptionsBuilder::new().filters(&filters).build()))
        .await;
    let volumes = listed.map_err(engine.failed("list volumes"))?.volumes.unwrap_or_default();
    for volume in volumes.into_iter().filter(|volume| owner::of(&volume.labels) == Owner::Dead) {
        match engine.docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await {
            Ok(()) => removed.volumes.push(volume.name),
            // Someone else has removed it meanwhile, or has a use for it.
            Err(error) if matches!(status(&error), Some(404 | 409)) => {}
            Err(error) => return Err(engine.failed("remove a volume")(error)),
        }
    }
    Ok(removed)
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
        })
    });
    Ok(ours.collect())
}
