//! Coming back: which changes may touch the host. Plain functions of paths, with no I/O.

use std::collections::{HashMap, HashSet};

use cofferdam_protocol::EntryKind;

use super::git;
use super::listing::Listing;
use super::pack::Packed;
use super::path::RelPath;
use super::steering::PROJECT_CONFIG;
use super::version::Version;
use crate::result::SkipReason;
use crate::run_folder::MARKER;

/// What is being done to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Write,
    Link,
    MakeDirectory,
    Delete,
}

/// What a path is to git, which decides when it is written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Role {
    /// An ordinary file of the project.
    Work,
    /// Objects. They go first.
    Object,
    /// The refs, logs and index of this git directory. They go after the objects, all or none.
    History(RelPath),
    /// The plan of a rebase or the like that is under way there. It can hold commands, so it never comes back,
    /// and that history makes no sense without it.
    Unfinished(RelPath),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Ruling {
    Allow(Role),
    Refuse(SkipReason),
    /// Leave the host as it is, with nothing worth telling.
    Ignore,
}

/// Its paths are all folded.
pub(super) struct Filter<'a> {
    protected: &'a HashMap<RelPath, SkipReason>,
    /// Git directories, under any name, that were there going in, and their new submodules.
    existing: HashSet<RelPath>,
    /// Folders that the changes would turn into a bare repository, which git obeys too.
    planted: HashSet<RelPath>,
    /// Git directories that were deleted, gutted or made anew.
    destroyed: HashSet<RelPath>,
}

impl<'a> Filter<'a> {
    pub(super) fn new(packed: &'a Packed, after: &Listing) -> Self {
        let mut existing: HashSet<_> = packed.git_dirs.iter().map(RelPath::folded).collect();
        let before =
            packed.versions.iter().map(|(path, version)| (path, *version == Version::Directory));
        // Both together, since a deletion that is refused leaves its file in place.
        let mut planted = look_alikes(
            before.chain(after.iter().map(|(path, it)| (path, it.kind == EntryKind::Directory))),
        );
        planted.retain(|folder| !existing.contains(folder) && folder.name() != b".git");
        // A new submodule's history comes back like any other, and with no more than that.
        let is_submodule = |folder: &RelPath| {
            let owner =
                folder.ancestors().find(|at| existing.contains(*at)).and_then(RelPath::parse);
            owner
                .and_then(|owner| folder.below(&owner))
                .is_some_and(|inside| inside.as_bytes().starts_with(b"modules/"))
        };
        let submodules: Vec<_> = planted.extract_if(is_submodule).collect();
        existing.extend(submodules);

        let is_intact = |folder: &RelPath| {
            let is_folder = |name: &str| {
                after.get(&folder.join(name.as_bytes())).map(|it| it.kind == EntryKind::Directory)
            };
            git::is_git_dir(is_folder)
                && (!folder.is_in_dot_git() || after.contains_key(&folder.join(git::SENTINEL)))
        };
        let destroyed = packed
            .git_dirs
            .iter()
            .filter(|folder| !is_intact(folder))
            .map(RelPath::folded)
            .collect();
        Self { protected: &packed.protected, existing, planted, destroyed }
    }

    /// The git directories that stay as the host has them, less any inside another.
    pub(super) fn destroyed(&self) -> impl Iterator<Item = &RelPath> {
        let is_outermost = |folder: &&RelPath| {
            folder.lineage().filter(|at| self.destroyed.contains(*at)).count() == 1
        };
        self.destroyed.iter().filter(is_outermost)
    }

    pub(super) fn rule(&self, path: &RelPath, action: Action, existed: bool) -> Ruling {
        let folded = path.folded();
        if folded.lineage().any(|at| self.destroyed.contains(at)) {
            return Ruling::Ignore;
        }
        if let Some(reason) = self.steers(&folded, action) {
            return Ruling::Refuse(reason);
        }
        // The nearest that exists, for a submodule's. Else the outermost, so that none hides in another.
        let lineage = || folded.lineage().enumerate();
        let named = || lineage().filter(|(_, at)| *at == b".git" || at.ends_with(b"/.git")).last();
        let Some((depth, git_dir)) =
            lineage().find(|(_, at)| self.existing.contains(*at)).or_else(named)
        else {
            return Ruling::Allow(Role::Work);
        };
        if folded.names().rev().take(depth).any(|name| name == b".git") {
            return Ruling::Refuse(SkipReason::SteersGit);
        }
        let mut inside: Vec<_> = path.names().rev().take(depth).collect();
        inside.reverse();
        rule_in_git_dir(RelPath::parse(git_dir).unwrap_or_default(), &inside, action, existed)
    }

    fn steers(&self, folded: &RelPath, action: Action) -> Option<SkipReason> {
        let is_ours = |name: &[u8]| name == PROJECT_CONFIG || name == MARKER.as_bytes();
        // A link in a folder's place would move what is protected below it.
        let moves = || {
            self.protected
                .iter()
                .find(|(inner, _)| inner.below(folded).is_some())
                .map(|(_, reason)| reason)
        };
        let protected = folded.lineage().find_map(|at| self.protected.get(at));
        (protected.or_else(|| (action == Action::Link).then(moves)?).copied())
            .or_else(|| folded.names().any(is_ours).then_some(SkipReason::SteersRun))
            .or_else(|| {
                folded
                    .lineage()
                    .any(|at| self.planted.contains(at))
                    .then_some(SkipReason::SteersGit)
            })
    }
}

/// An allowlist, in git's exact spelling.
fn rule_in_git_dir(git_dir: RelPath, inside: &[&[u8]], action: Action, existed: bool) -> Ruling {
    let is_fan_out = |name: &[u8]| name.len() == 2 && name.iter().all(u8::is_ascii_hexdigit);
    // Objects are only ever added. What `git gc` packed stays beside its pack, which does no harm.
    let object = if existed { Ruling::Ignore } else { Ruling::Allow(Role::Object) };
    let is_folder = action == Action::MakeDirectory;
    match inside {
        _ if action == Action::Link => Ruling::Refuse(SkipReason::SteersGit),
        // A lock that a killed git left would block the user's.
        _ if inside.iter().any(|name| name.ends_with(b".lock")) => Ruling::Ignore,
        [] | [b"objects" | b"refs"] if is_folder => object,
        [b"objects", b"pack", name] if name.starts_with(b"pack-") && !is_folder => object,
        [b"objects", fan_out, _] if is_fan_out(fan_out) && !is_folder => object,
        [b"lfs", b"objects", _, ..] => object,
        [name] if name.starts_with(b"sharedindex.") && action == Action::Write => {
            Ruling::Allow(Role::Object)
        }
        [b"refs" | b"logs" | b"reftable", _, ..] => Ruling::Allow(Role::History(git_dir)),
        _ if is_plan(inside) && action == Action::Delete => Ruling::Allow(Role::History(git_dir)),
        // A folder is made for the first file that needs it.
        [_, ..] if is_folder => Ruling::Ignore,
        [b"HEAD" | b"ORIG_HEAD" | b"packed-refs" | b"shallow" | b"index"] => {
            Ruling::Allow(Role::History(git_dir))
        }
        [
            b"MERGE_HEAD" | b"MERGE_MSG" | b"MERGE_MODE" | b"MERGE_AUTOSTASH" | b"MERGE_RR"
            | b"SQUASH_MSG" | b"CHERRY_PICK_HEAD" | b"REVERT_HEAD" | b"REBASE_HEAD",
        ] => Ruling::Allow(Role::History(git_dir)),
        _ if is_plan(inside) => Ruling::Allow(Role::Unfinished(git_dir)),
        // What `git init` copies from its templates.
        [b"hooks", name] if name.ends_with(b".sample") => Ruling::Ignore,
        [b"description"] => Ruling::Ignore,
        // The one thing under `objects` that steers: it points git at other folders.
        [b"objects", b"info", name] if name.to_ascii_lowercase().ends_with(b"alternates") => {
            Ruling::Refuse(SkipReason::SteersGit)
        }
        // Caches and scratch files, which git does without.
        [b"objects", ..]
        | [b"info", b"refs"]
        | [b"logs"]
        | [b"COMMIT_EDITMSG" | b"FETCH_HEAD" | b"AUTO_MERGE" | b"gc.log"] => Ruling::Ignore,
        [name] if name.starts_with(b"sharedindex.") => Ruling::Ignore,
        _ => Ruling::Refuse(SkipReason::SteersGit),
    }
}

/// The state of a rebase, a series of picks, a bisection or a sparse checkout.
fn is_plan(inside: &[&[u8]]) -> bool {
    matches!(
        inside,
        [b"rebase-merge" | b"rebase-apply" | b"sequencer", ..] | [b"info", b"sparse-checkout"]
    ) || matches!(inside, [name] if name.starts_with(b"BISECT_"))
}

/// The folders that git would take for its own, even where letter case is ignored. Each path comes
/// with whether it is a folder.
fn look_alikes<'p>(paths: impl Iterator<Item = (&'p RelPath, bool)>) -> HashSet<RelPath> {
    let is_landmark = |&(path, is_folder): &(&RelPath, bool)| match RelPath::default()
        .join(path.name())
        .folded()
        .as_bytes()
    {
        b"head" => !is_folder,
        name => matches!(name, b"objects" | b"refs" | b"commondir"),
    };
    let landmarks: HashMap<_, _> =
        paths.filter(is_landmark).map(|(path, is_folder)| (path.folded(), is_folder)).collect();
    let folders = landmarks.keys().map(RelPath::parent);
    folders
        .filter(|folder| {
            git::is_git_dir(|name| landmarks.get(&folder.join(name.as_bytes()).folded()).copied())
        })
        .collect()
}

/// Whether a link stays below the workspace whatever other links there are.
///
/// `..` may only lead, since after a name it would climb from wherever that name points.
pub(super) fn link_stays_inside(path: &RelPath, target: &[u8]) -> bool {
    let mut names =
        target.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).peekable();
    let climbs = std::iter::from_fn(|| names.next_if_eq(&b"..".as_slice())).count();
    !target.starts_with(b"/") && climbs < path.names().count() && names.all(|name| name != b"..")
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::*;
    use crate::workspace::listing::Listed;

    /// A name that ends in `/` is a folder.
    const REPOSITORY: [&str; 4] =
        [".git/HEAD", ".git/objects/", ".git/refs/", ".git/cofferdam-copy"];
    const GIT: Ruling = Ruling::Refuse(SkipReason::SteersGit);

    fn path(text: &str) -> RelPath {
        RelPath::parse(text.trim_end_matches('/').as_bytes()).unwrap()
    }

    fn rule(
        git_dirs: &[&str],
        before: &[&str],
        after: &[&str],
        target: &str,
        action: Action,
    ) -> Ruling {
        let version = |text: &&str| {
            (path(text), if text.ends_with('/') { Version::Directory } else { Version::Special })
        };
        let packed = Packed {
            versions: before.iter().map(version).collect(),
            git_dirs: git_dirs.iter().map(|text| path(text)).collect(),
            protected: HashMap::from([(path("tools/hooks"), SkipReason::SteersGit)]),
            left_out: Vec::new(),
        };
        let kind =
            |text: &str| if text.ends_with('/') { EntryKind::Directory } else { EntryKind::File };
        let after = after
            .iter()
            .map(|text| (path(text), Listed { kind: kind(text), size: 0, stamp: 0 }))
            .collect();
        Filter::new(&packed, &after).rule(&path(target), action, action == Delete)
    }

    #[test]
    fn only_history_comes_back_into_a_git_directory() {
        let history = Ruling::Allow(Role::History(path(".git")));
        let cases = [
            ("src/config", Write, Ruling::Allow(Role::Work)),
            (".gitignore", Write, Ruling::Allow(Role::Work)),
            (".git/objects/ab/cdef", Write, Ruling::Allow(Role::Object)),
            (".git/objects/ab/cdef", Delete, Ruling::Ignore),
            (".git/refs/heads/main", Delete, history.clone()),
            (".git/index", Write, history),
            (".git/refs/heads/main.lock/x", Write, Ruling::Ignore),
            (".git/packed-refs", MakeDirectory, Ruling::Ignore),
            (".git/objects/info/alternates", Write, GIT),
            (".git/hooks/pre-commit", Write, GIT),
            (".git/hooks/pre-commit", Delete, GIT),
            (".git/commondir", Write, GIT),
            (".git/commondir/.git", MakeDirectory, GIT),
            (".git/refs/.git/config", Write, GIT),
            (".git/refs/heads/main", Link, GIT),
            (".GIT/config", Write, GIT),
            ("sub/.git/config", Write, GIT),
            ("sub/.git/hooks/x/.git/HEAD", Write, GIT),
            ("sub/.git", Write, GIT),
            ("sub/.git", Link, GIT),
            ("Tools/Hooks/pre-push", Write, GIT),
            ("tools", Link, GIT),
            ("a/Cofferdam.toml", Write, Ruling::Refuse(SkipReason::SteersRun)),
            ("src/.cofferdam-run", Write, Ruling::Refuse(SkipReason::SteersRun)),
        ];
        for (target, action, expected) in cases {
            assert_eq!(
                rule(&[".git"], &REPOSITORY, &REPOSITORY, target, action),
                expected,
                "{target} {action:?}"
            );
        }
    }

    #[test]
    fn a_bare_repository_is_a_git_directory_under_any_name() {
        let bare = ["x/HEAD", "x/objects/", "x/refs/"];
        assert_eq!(rule(&["x"], &bare, &bare, "x/config", Write), GIT);
        assert_eq!(
            rule(&["x"], &bare, &bare, "x/refs/heads/a", Write),
            Ruling::Allow(Role::History(path("x")))
        );
        assert_eq!(rule(&[], &[], &bare, "x/HEAD", Write), GIT);
        // Planted over two runs.
        assert_eq!(rule(&[], &bare[..1], &bare[1..], "x/objects", MakeDirectory), GIT);
        let ordinary = ["src/head/", "src/objects/", "src/refs/"];
        assert_eq!(
            rule(&[], &ordinary, &ordinary, "src/main.rs", Write),
            Ruling::Allow(Role::Work)
        );
    }

    #[test]
    fn a_repository_that_lost_any_landmark_stays_as_it_was() {
        for lost in 0..REPOSITORY.len() {
            let after = [&REPOSITORY[..lost], &REPOSITORY[lost + 1..]].concat();
            assert_eq!(
                rule(&[".git"], &REPOSITORY, &after, ".git/refs/heads/main", Delete),
                Ruling::Ignore
            );
        }
    }

    #[test]
    fn a_link_may_not_climb_out() {
        let cases = [
            ("x", true),
            ("../x", true),
            ("./../a/x", true),
            ("../../x", false),
            ("/etc", false),
            ("up/../x", false),
        ];
        for (target, expected) in cases {
            assert_eq!(link_stays_inside(&path("a/link"), target.as_bytes()), expected, "{target}");
        }
    }
}
