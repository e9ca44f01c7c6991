//! Coming back: which changes may touch the host. Plain functions of paths, with no I/O.

use std::collections::{HashMap, HashSet};

use super::path::RelPath;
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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// An ordinary file of the project.
    Work,
    /// Objects. They go first.
    Object,
    /// Refs, logs and the like. They go after what they point to.
    Pointer,
    /// The index, which git rewrites even when it only looks.
    Index,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ruling {
    Allow(Role),
    Refuse(SkipReason),
    /// Leave the host as it is, with nothing worth telling.
    Ignore,
}

pub(super) struct Filter<'a> {
    protected: &'a HashMap<RelPath, SkipReason>,
    /// Folded. Git directories under any name that were there going in.
    existing: HashSet<RelPath>,
    /// Folded. Folders that the changes would turn into a bare repository, which git obeys too.
    planted: HashSet<RelPath>,
    /// Folded. Git directories that have lost their `HEAD`.
    removed: HashSet<RelPath>,
}

impl<'a> Filter<'a> {
    pub(super) fn new<'p>(
        protected: &'a HashMap<RelPath, SkipReason>,
        before: impl Iterator<Item = &'p RelPath>,
        after: impl Iterator<Item = &'p RelPath>,
    ) -> Self {
        let (before, after) = (landmarks(before), landmarks(after));
        let existing = git_directories(&before);
        // Both together, since a deletion that is refused leaves its file in place.
        let mut planted = git_directories(&(&before | &after));
        planted.retain(|folder| !existing.contains(folder) && folder.name() != b".git");
        let removed = existing
            .iter()
            .filter(|folder| !after.contains(&folder.join(b"head")))
            .cloned()
            .collect();
        Self { protected, existing, planted, removed }
    }

    pub(super) fn rule(&self, path: &RelPath, action: Action, existed: bool) -> Ruling {
        let folded = path.folded();
        if let Some(&reason) = folded.lineage().find_map(|at| self.protected.get(at)) {
            return Ruling::Refuse(reason);
        }
        // A link in a folder's place would move what is protected below it.
        let below = |inner: &RelPath| inner.ancestors().any(|at| at == folded.as_bytes());
        if action == Action::Link
            && let Some((_, &reason)) = self.protected.iter().find(|(inner, _)| below(inner))
        {
            return Ruling::Refuse(reason);
        }
        if folded.names().any(|name| name == b"cofferdam.toml" || name == MARKER.as_bytes()) {
            return Ruling::Refuse(SkipReason::SteersRun);
        }
        if folded.lineage().any(|at| self.planted.contains(at)) {
            return Ruling::Refuse(SkipReason::SteersGit);
        }
        let is_git_dir =
            |at: &&[u8]| *at == b".git" || at.ends_with(b"/.git") || self.existing.contains(*at);
        let Some((depth, git_dir)) = folded.lineage().enumerate().find(|(_, at)| is_git_dir(at))
        else {
            return Ruling::Allow(Role::Work);
        };
        if let Some(outermost) = folded.lineage().filter(|at| self.removed.contains(*at)).last() {
            // Said once, of the directory. A write below it is still worth keeping.
            let is_detail = action == Action::Delete && outermost != folded.as_bytes();
            return if is_detail {
                Ruling::Ignore
            } else {
                Ruling::Refuse(SkipReason::DestroysHistory)
            };
        }
        if depth == 0 && git_dir.ends_with(b".git") && action == Action::MakeDirectory {
            return Ruling::Allow(Role::Object);
        }
        let mut inside: Vec<_> = path.names().rev().take(depth).collect();
        inside.reverse();
        rule_in_git_dir(&inside, action, existed)
    }
}

/// An allowlist, in git's exact spelling.
fn rule_in_git_dir(inside: &[&[u8]], action: Action, existed: bool) -> Ruling {
    let is_fan_out = |name: &[u8]| name.len() == 2 && name.iter().all(u8::is_ascii_hexdigit);
    let (role, immutable) = match inside {
        _ if action == Action::Link => return Ruling::Refuse(SkipReason::SteersGit),
        [b"objects"] | [b"objects", b"info" | b"pack"] => (Role::Object, true),
        // Caches. Not the rest of `info`: `alternates` points git at other folders.
        [b"objects", b"info", b"packs" | b"commit-graph" | b"commit-graphs", ..]
        | [b"objects", b"pack", b"multi-pack-index"] => {
            return if action == Action::Delete {
                Ruling::Ignore
            } else {
                Ruling::Allow(Role::Pointer)
            };
        }
        [b"objects", b"pack", _] | [b"lfs"] | [b"lfs", b"objects", ..] => (Role::Object, true),
        [b"objects", fan_out, ..] if is_fan_out(fan_out) => (Role::Object, true),
        // A lock that a killed git left would block the user's.
        [.., name] if name.ends_with(b".lock") => return Ruling::Ignore,
        [b"index"] => (Role::Index, false),
        [name] if name.starts_with(b"sharedindex.") => (Role::Object, false),
        [b"refs" | b"logs" | b"reftable", ..]
        | [b"HEAD" | b"ORIG_HEAD" | b"packed-refs" | b"shallow"] => (Role::Pointer, false),
        // Git's scratch files, which nothing reads later.
        [b"COMMIT_EDITMSG" | b"FETCH_HEAD" | b"AUTO_MERGE"] | [b"info", b"refs"] => {
            return Ruling::Ignore;
        }
        _ if action == Action::MakeDirectory => return Ruling::Ignore,
        _ => return Ruling::Refuse(SkipReason::SteersGit),
    };
    // Objects are only ever added. What `git gc` packed stays beside its pack, which does no harm.
    if immutable && existed { Ruling::Ignore } else { Ruling::Allow(role) }
}

/// The folded paths by whose names git recognizes its directories.
fn landmarks<'p>(paths: impl Iterator<Item = &'p RelPath>) -> HashSet<RelPath> {
    let is_landmark = |path: &&RelPath| {
        let name = RelPath::default().join(path.name()).folded();
        matches!(name.as_bytes(), b"head" | b"objects" | b"refs" | b"commondir")
    };
    paths.filter(is_landmark).map(RelPath::folded).collect()
}

fn git_directories(landmarks: &HashSet<RelPath>) -> HashSet<RelPath> {
    let has = |folder: &RelPath, name: &[u8]| landmarks.contains(&folder.join(name));
    let with_head = landmarks.iter().filter(|path| path.name() == b"head").map(RelPath::parent);
    with_head
        .filter(|folder| {
            has(folder, b"commondir") || (has(folder, b"objects") && has(folder, b"refs"))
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

    const REPOSITORY: [&str; 3] = [".git/HEAD", ".git/objects", ".git/refs"];
    const GIT: Ruling = Ruling::Refuse(SkipReason::SteersGit);

    fn path(text: &str) -> RelPath {
        RelPath::parse(text.as_bytes()).unwrap()
    }

    fn rule(before: &[&str], after: &[&str], target: &str, action: Action) -> Ruling {
        let protected = HashMap::from([(path("tools/hooks"), SkipReason::SteersGit)]);
        let paths = |texts: &[&str]| texts.iter().map(|text| path(text)).collect::<Vec<_>>();
        Filter::new(&protected, paths(before).iter(), paths(after).iter()).rule(
            &path(target),
            action,
            action == Delete,
        )
    }

    #[test]
    fn only_history_comes_back_into_a_git_directory() {
        let cases = [
            ("src/config", Write, Ruling::Allow(Role::Work)),
            (".gitignore", Write, Ruling::Allow(Role::Work)),
            (".git/objects/ab/cdef", Write, Ruling::Allow(Role::Object)),
            (".git/objects/ab/cdef", Delete, Ruling::Ignore),
            (".git/refs/heads/main", Delete, Ruling::Allow(Role::Pointer)),
            (".git/refs/heads/main.lock", Write, Ruling::Ignore),
            (".git/index", Write, Ruling::Allow(Role::Index)),
            (".git/objects/info/alternates", Write, GIT),
            (".git/hooks/pre-commit", Write, GIT),
            (".git/hooks/pre-commit", Delete, GIT),
            (".git/commondir", Write, GIT),
            (".git/refs/heads/main", Link, GIT),
            (".GIT/config", Write, GIT),
            ("sub/.git/config", Write, GIT),
            ("sub/.git", Write, GIT),
            ("sub/.git", Link, GIT),
            ("Tools/Hooks/pre-push", Write, GIT),
            ("tools", Link, GIT),
            ("a/Cofferdam.toml", Write, Ruling::Refuse(SkipReason::SteersRun)),
            ("src/.cofferdam-run", Write, Ruling::Refuse(SkipReason::SteersRun)),
        ];
        for (target, action, expected) in cases {
            assert_eq!(
                rule(&REPOSITORY, &REPOSITORY, target, action),
                expected,
                "{target} {action:?}"
            );
        }
    }

    #[test]
    fn a_bare_repository_is_a_git_directory_under_any_name() {
        let bare = ["x/HEAD", "x/objects", "x/refs"];
        assert_eq!(rule(&bare, &bare, "x/config", Write), GIT);
        assert_eq!(rule(&bare, &bare, "x/refs/heads/a", Write), Ruling::Allow(Role::Pointer));
        assert_eq!(rule(&[], &bare, "x/HEAD", Write), GIT);
        // Planted over two runs.
        assert_eq!(rule(&bare[..1], &bare[1..], "x/objects", MakeDirectory), GIT);
    }

    #[test]
    fn a_deleted_repository_keeps_its_history() {
        assert_eq!(
            rule(&REPOSITORY, &[], ".git", Delete),
            Ruling::Refuse(SkipReason::DestroysHistory)
        );
        assert_eq!(rule(&REPOSITORY, &[], ".git/refs/heads/main", Delete), Ruling::Ignore);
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
