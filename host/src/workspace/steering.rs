//! Finds the ordinary files of a workspace that steer git or the next run, since some configuration
//! or link points to them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::path::RelPath;
use super::version::Version;
use crate::result::SkipReason;

pub(super) const PROJECT_CONFIG: &[u8] = b"cofferdam.toml";

/// As many as Linux follows.
const MAX_LINK_HOPS: usize = 40;

pub(super) struct Steering {
    root: PathBuf,
    /// Git's configuration files, with those that they include.
    configs: HashSet<RelPath>,
    found: Vec<(RelPath, SkipReason)>,
}

impl Steering {
    pub(super) fn new(root: &Path, settings: &[impl AsRef<Path>]) -> Self {
        let inside =
            settings.iter().filter_map(|path| RelPath::default().resolve(root, path.as_ref()));
        Self {
            root: root.to_owned(),
            configs: HashSet::new(),
            found: inside.map(|path| (path, SkipReason::SteersRun)).collect(),
        }
    }

    pub(super) fn is_git_config(&self, path: &RelPath) -> bool {
        self.configs.contains(path)
    }

    /// Reads a git directory's configuration. Call it before packing the files that this may include.
    pub(super) fn survey(&mut self, git_dir: &RelPath) {
        let (mut work_tree, mut programs) = (Some(git_dir.parent()), Vec::new());
        let mut unread = vec![git_dir.join(b"config"), git_dir.join(b"config.worktree")];
        while let Some(config) = unread.pop() {
            let full = self.root.join(config.as_path());
            if !self.configs.insert(config.clone()) {
                continue;
            }
            let references = crate::git_config::references(
                &full.is_file().then(|| fs::read(full).ok()).flatten().unwrap_or_default(),
            );
            unread.extend(
                references
                    .includes
                    .iter()
                    .filter_map(|path| config.parent().resolve(&self.root, path)),
            );
            work_tree =
                references.work_tree.map_or(work_tree, |path| git_dir.resolve(&self.root, &path));
            programs.extend(references.programs);
            self.found.push((config, SkipReason::SteersGit));
        }
        let programs =
            programs.iter().filter_map(|path| work_tree.as_ref()?.resolve(&self.root, path));
        self.found.extend(
            programs.chain([git_dir.join(b"hooks")]).map(|path| (path, SkipReason::SteersGit)),
        );
    }

    /// All that was found and all that it links to, folded.
    pub(super) fn protected(
        self,
        versions: &HashMap<RelPath, Version>,
    ) -> HashMap<RelPath, SkipReason> {
        let links = versions.iter().filter_map(|(path, version)| match version {
            Version::Link(target) => Some((
                path,
                path.parent()
                    .resolve(&self.root, Path::new(std::ffi::OsStr::from_bytes(target)))?,
            )),
            _ => None,
        });
        let links: Vec<_> = links.collect();
        let linked_configs =
            links.iter().filter(|(link, _)| link.folded().name() == PROJECT_CONFIG);
        let mut reached = self.found;
        reached.extend(linked_configs.map(|&(link, _)| (link.clone(), SkipReason::SteersRun)));

        let mut protected = HashMap::new();
        for _ in 0..MAX_LINK_HOPS {
            reached.retain(|(path, reason)| {
                !path.as_bytes().is_empty() && protected.insert(path.folded(), *reason).is_none()
            });
            let onward = |(path, reason): &(RelPath, SkipReason)| {
                let through = |(link, target): &(&RelPath, RelPath)| match path.below(link) {
                    Some(rest) => Some(target.names().chain(rest.names()).collect()),
                    None => link.below(path).map(|_| target.clone()),
                };
                links.iter().filter_map(through).map(|path| (path, *reason)).collect::<Vec<_>>()
            };
            reached = reached.iter().flat_map(onward).collect();
        }
        protected
    }
}
