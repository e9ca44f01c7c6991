//! What the workspace needs to know of git, which it never runs.

pub(super) mod index;

/// Put into the sandbox's copy of each `.git`. Git never removes it, so a `.git` without it has been
/// deleted and made anew.
pub(super) const SENTINEL: &[u8] = b"cofferdam-copy";

/// Whether git takes a folder for one of its own, whatever it is called.
///
/// `is_folder` says of a name in it whether that is a folder, or `None` if it is not there.
pub(super) fn is_git_dir(is_folder: impl Fn(&str) -> Option<bool>) -> bool {
    let has = |name| is_folder(name).is_some();
    is_folder("HEAD") == Some(false) && (has("commondir") || (has("objects") && has("refs")))
}
