//! Mounts of the user's files: whether the engine sees them, whose they are there, and what in them
//! must be hidden.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bollard::models::{Mount as EngineMount, MountType};
use walkdir::WalkDir;

use super::container::Container;
use super::engine::Engine;
use super::{archive, config};
use crate::context::blocking;
use crate::sandbox::spec::ContainerSpec;
use crate::sandbox::{Mount, Profile, SandboxError, User};

/// A mount's source as a container sees it. A rootless engine shows its user's files as root's.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    uid: u32,
    gid: u32,
    mode: u32,
    /// The owner on this machine.
    host_uid: u32,
}

/// Looks at each source through the engine. A remote engine has other files at those paths, or none.
pub(super) async fn look(
    engine: &Engine,
    image: &str,
    mounts: &[Mount],
) -> Result<Vec<Seen>, SandboxError> {
    let mut seen = Vec::new();
    for mount in mounts {
        const TARGET: &str = "/cofferdam-probe";
        let unseen = || SandboxError::Unseen(mount.source.clone());
        let before = fs::metadata(&mount.source).map_err(|_| unseen())?;
        let probe =
            config::mount(MountType::BIND, mount.source.display().to_string(), TARGET.into(), true);
        let helper = match Container::create(engine, config::helper(image, vec![probe])).await {
            Err(SandboxError::Engine { reason, .. })
                if reason.contains(&*mount.source.to_string_lossy()) =>
            {
                return Err(unseen());
            }
            created => created?,
        };
        let stat = archive::stat(engine, &helper, TARGET).await?.ok_or_else(unseen)?;
        helper.remove().await?;

        let after = fs::metadata(&mount.source).map_err(|_| unseen())?;
        let [before_at, after_at] = [&before, &after].map(|it| (it.mtime(), it.mtime_nsec()));
        let is_ours = |at: (i64, i64)| {
            // Some shared folders keep whole seconds only.
            (before_at..=after_at).contains(&at) || at == (before_at.0, 0)
        };
        let at = stat.modification_time.and_then(|time| time.parse::<jiff::Timestamp>().ok());
        if !at.is_some_and(|at| is_ours((at.as_second(), at.subsec_nanosecond().into()))) {
            return Err(unseen());
        }
        let is_mapped = engine.rootless_user() == Some(after.uid());
        let (uid, gid) = if is_mapped { (0, 0) } else { (after.uid(), after.gid()) };
        seen.push(Seen { uid, gid, mode: after.mode(), host_uid: after.uid() });
    }
    Ok(seen)
}

/// Who runs, with `current` and the default made definite.
pub(super) fn user(spec: &ContainerSpec, seen: &[Seen]) -> User {
    let (uid, gid) = (nix::unistd::getuid().as_raw(), nix::unistd::getgid().as_raw());
    let workspace = seen.first().copied().filter(|_| spec.binds_workspace());
    match (&spec.user, spec.profile, workspace) {
        (Some(User::Current), ..) => {
            match seen.iter().find(|it| it.host_uid == uid && it.uid != uid) {
                Some(mapped) => User::with_ids(mapped.uid, mapped.gid),
                None => User::with_ids(uid, gid),
            }
        }
        (Some(user), ..) => user.clone(),
        (None, Profile::Root, _) => User::with_ids(0, 0),
        (None, Profile::Hardened, Some(owner)) => User::with_ids(owner.uid, owner.gid),
        (None, Profile::Hardened, None) => User::Agent,
    }
}

/// What would surprise the user about running as `uid` and `gid` over these mounts.
pub(super) fn warnings(spec: &ContainerSpec, seen: &[Seen], (uid, gid): (u32, u32)) -> Vec<String> {
    let mut warnings = Vec::new();
    let hardened = spec.profile == Profile::Hardened;
    if hardened
        && spec.user.is_none()
        && seen.first().copied().is_some_and(|it| uid == 0 && it.host_uid == 0)
    {
        warnings.push(
            "the bound workspace is root's, so the process runs as root, with no capabilities"
                .into(),
        );
    }
    for (mount, seen) in spec.mounts.iter().zip(seen) {
        let can_write = |it: Seen| {
            let bit = if it.uid == uid {
                0o200
            } else if it.gid == gid {
                0o020
            } else {
                0o002
            };
            it.mode & bit != 0 || (uid == 0 && !hardened)
        };
        if !mount.read_only && !can_write(*seen) {
            warnings.push(format!(
                "user {uid} cannot write to {}: pass --user current, or mount it read-only",
                mount.target
            ));
        }
    }
    warnings
}

/// The paths in the sandbox of the env files that it must not read. Only names are walked.
pub(super) async fn hidden(spec: &ContainerSpec) -> Vec<String> {
    let (mounts, secrets) = (spec.mounts.clone(), spec.secrets.clone());
    blocking(move || {
        let mut hidden = Vec::new();
        for mount in &mounts {
            for entry in WalkDir::new(&mount.source).into_iter().flatten() {
                if !secrets.is_likely(entry.path()) {
                    continue;
                }
                // A link is judged by its own name, and what it points to is covered.
                let Ok(file) = entry.path().canonicalize() else { continue };
                let Ok(inside) = file.strip_prefix(&mount.source) else { continue };
                if file.is_file() && secrets.reason_on_disk(entry.path()).is_some() {
                    hidden.push(
                        Path::new(&mount.target)
                            .join(inside)
                            .components()
                            .as_path()
                            .display()
                            .to_string(),
                    );
                }
            }
        }
        hidden.sort();
        hidden.dedup();
        hidden
    })
    .await
}

pub(super) fn mounts(spec: &ContainerSpec, hidden: &[String]) -> Vec<EngineMount> {
    let shown = spec.mounts.iter().filter(|mount| !hidden.contains(&mount.target));
    shown
        .map(|it| {
            config::mount(
                MountType::BIND,
                it.source.display().to_string(),
                it.target.clone(),
                it.read_only,
            )
        })
        .collect()
}
