//! The env files under the user's mounts that an empty file covers.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walkdir::WalkDir;

use super::binds::below;
use crate::context::blocking;
use crate::sandbox::spec::ContainerSpec;

pub(in crate::sandbox) struct Hidden {
    pub(in crate::sandbox) target: String,
    source: PathBuf,
    identity: Option<(u64, Option<SystemTime>)>,
}

impl Hidden {
    /// The kernel drops a mount whose file is replaced from outside, as many editors save.
    pub(in crate::sandbox) fn warning(&self) -> Option<String> {
        identity(&self.source).filter(|&now| Some(now) != self.identity).map(|_| {
            format!("{} was replaced during the run, and the sandbox could read the new file: revoke its secrets", self.source.display())
        })
    }
}

fn identity(file: &Path) -> Option<(u64, Option<SystemTime>)> {
    file.metadata().ok().map(|it| (it.ino(), it.created().ok()))
}

/// Reads only the files whose names are suspect, since a mounted tree may be huge.
pub(super) async fn find(spec: &ContainerSpec) -> Vec<Hidden> {
    let (mounts, withheld) = (spec.mounts.clone(), spec.withheld.clone());
    blocking(move || {
        let mut hidden = Vec::new();
        for mount in &mounts {
            for entry in WalkDir::new(&mount.source)
                .into_iter()
                .flatten()
                .filter(|it| withheld.is_likely(it.path()))
            {
                // A link is judged by its own name, and what it points to is covered.
                let Ok(file) = entry.path().canonicalize() else { continue };
                let Ok(inside) = file.strip_prefix(&mount.source) else { continue };
                if file.is_file() && withheld.reason_on_disk(entry.path()).is_some() {
                    hidden.push(Hidden {
                        target: below(&mount.target, inside),
                        identity: identity(&file),
                        source: file,
                    });
                }
            }
        }
        hidden.sort_by(|a, b| a.target.cmp(&b.target));
        hidden.dedup_by(|a, b| a.target == b.target);
        hidden
    })
    .await
}
