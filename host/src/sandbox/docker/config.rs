//! What the engine is asked to create. No variable of the user's is here: those travel in frames.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
    MountVolumeOptions, ResourcesUlimits,
};

use crate::sandbox::{Profile, SandboxOptions, layout, owner};

pub(super) const ROLE_LABEL: &str = "cofferdam.role";
pub(super) const SCRATCH_ROLE: &str = "scratch";

/// Repeats a container's name, which proves that the labels are its own and not its image's.
pub(super) const NAME_LABEL: &str = "cofferdam.name";

/// Says what a container or volume of ours is for, and which process made it.
pub(super) fn labels(role: &str) -> HashMap<String, String> {
    owner::labels().into_iter().chain([(ROLE_LABEL.into(), role.into())]).collect()
}

pub(super) fn sandbox(
    image: &str,
    options: &SandboxOptions,
    mut mounts: Vec<Mount>,
) -> ContainerCreateBody {
    let hardened = options.profile == Profile::Hardened;
    let id = if hardened { layout::AGENT_ID } else { 0 };
    // Volumes and not tmpfs: they allow exec and do not count as memory.
    let scratch: &[&str] =
        if hardened { &[layout::WORKSPACE, layout::HOME, "/tmp"] } else { &[layout::WORKSPACE] };
    mounts.extend(scratch.iter().map(|&target| Mount {
        typ: Some(MountType::VOLUME),
        target: Some(target.into()),
        // A volume takes its owner from the image's folder. Root's must be root's, or git objects.
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(!hardened),
            labels: Some(labels(SCRATCH_ROLE)),
            ..Default::default()
        }),
        ..Default::default()
    }));
    let memory = Some(options.memory_bytes.cast_signed());
    #[allow(clippy::cast_possible_truncation, reason = "the options have bounded it")]
    let nano_cpus = options.cpus.map(|cpus| (cpus * 1e9) as i64);
    ContainerCreateBody {
        user: Some(format!("{id}:{id}")),
        hostname: Some(layout::HOSTNAME.into()),
        working_dir: Some(layout::WORKSPACE.into()),
        env: Some(vec![format!("HOME={}", layout::HOME)]),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        // The lifeline: when the host's end of stdin closes, the bridge exits and the engine removes it.
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        host_config: Some(HostConfig {
            auto_remove: Some(true),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            network_mode: Some("none".into()),
            // The bridge must be PID 1, even where the engine adds an init by default.
            init: Some(false),
            security_opt: Some(vec!["no-new-privileges".into()]),
            cap_drop: hardened.then(|| vec!["ALL".into()]),
            readonly_rootfs: Some(hardened),
            memory,
            memory_swap: memory,
            pids_limit: Some(options.pids.into()),
            nano_cpus,
            // A core file would be written back as the agent's work.
            ulimits: Some(vec![ResourcesUlimits {
                name: Some("core".into()),
                soft: Some(0),
                hard: Some(0),
            }]),
            mounts: Some(mounts),
            ..Default::default()
        }),
        ..common(image, "sandbox")
    }
}

/// A container that is never started, and only lets files be put into an image or a volume.
pub(super) fn helper(image: &str, mounts: Vec<Mount>) -> ContainerCreateBody {
    ContainerCreateBody {
        host_config: Some(HostConfig { mounts: Some(mounts), ..Default::default() }),
        ..common(image, "helper")
    }
}

fn common(image: &str, role: &str) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.into()),
        entrypoint: Some(vec![layout::BRIDGE.into()]),
        cmd: Some(Vec::new()),
        labels: Some(labels(role)),
        // Skips the engine's network set-up, which is half the time of a `docker run`.
        network_disabled: Some(true),
        ..Default::default()
    }
}
