//! Which files cross by the engine's bulk copy in place of the bridge.

use std::collections::HashMap;

use cofferdam_protocol::EntryKind;

use super::listing::Listing;
use super::path::RelPath;
use super::spool::ENTRY_OVERHEAD_BYTES;
use crate::sandbox::Bulk;

/// Costs, as the number of bytes that the bridge moves in the same time.
const ENGINE_CALL: i64 = 16 << 20;
const ENGINE_ENTRY: i64 = 32 << 10;

/// Going in, a file of this size is quicker through the engine.
pub(super) const LARGE_FILE_BYTES: u64 = 4 * ENGINE_ENTRY.unsigned_abs();

/// The bridge carries this much of such files first, so that most projects need no call.
pub(super) const BRIDGE_SHARE_BYTES: u64 = 2 * ENGINE_CALL.unsigned_abs();

/// The files and folders to ask the engine for, each with a bound on its archive's size. A folder
/// comes with all that is in it, wanted or not.
pub(super) fn coming_back(
    listing: &Listing,
    wanted: &HashMap<RelPath, u64>,
) -> Vec<(RelPath, u64)> {
    /// What a path saves if it comes in a call that is made anyway, and the best choice below it.
    #[derive(Default)]
    struct Tally {
        whole: i64,
        best: i64,
        chosen: Vec<(RelPath, u64)>,
        archive_bytes: u64,
    }

    if wanted.values().sum::<u64>() < BRIDGE_SHARE_BYTES {
        return Vec::new();
    }
    let root = RelPath::default();
    let mut paths: Vec<_> = listing.keys().chain([&root]).collect();
    // Each folder after all that is in it.
    paths.sort_unstable_by_key(|path| std::cmp::Reverse(path.as_bytes().len()));
    let mut folders = HashMap::<RelPath, Tally>::new();
    for path in paths {
        let mut tally = folders.remove(path).unwrap_or_default();
        let size =
            listing.get(path).filter(|it| it.kind == EntryKind::File).map_or(0, |it| it.size);
        // Far above any real file, and no sum of these overflows.
        let size = size.min(1 << 40);
        tally.archive_bytes += size + ENTRY_OVERHEAD_BYTES;
        let size = size.cast_signed();
        tally.whole += if wanted.contains_key(path) { size } else { 0 } - size / 2 - ENGINE_ENTRY;
        if tally.whole - ENGINE_CALL > tally.best && Bulk::can_name(path.as_bytes()) {
            (tally.best, tally.chosen) =
                (tally.whole - ENGINE_CALL, vec![(path.clone(), tally.archive_bytes)]);
        }
        if *path == root {
            return tally.chosen;
        }
        let parent = folders.entry(path.parent()).or_default();
        (parent.whole, parent.best) = (parent.whole + tally.whole, parent.best + tally.best);
        parent.archive_bytes += tally.archive_bytes;
        parent.chosen.append(&mut tally.chosen);
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::super::listing::Listed;
    use super::*;

    #[test]
    fn a_new_folder_comes_whole_and_a_huge_file_among_unchanged_ones_alone() {
        let path = |text: &str| RelPath::parse(text.as_bytes()).unwrap();
        let mut files = vec![
            (path("old/same"), 900 << 20, false),
            (path("old/huge"), 100 << 20, true),
            (path("note"), 9, true),
        ];
        files.extend((0..100).map(|n| (path(&format!("new/{n}")), 1 << 20, true)));
        let listed = |kind, size| Listed { kind, size, stamp: 0 };
        let mut listing: Listing = files
            .iter()
            .map(|(path, size, _)| (path.clone(), listed(EntryKind::File, *size)))
            .collect();
        listing.extend(["old", "new"].map(|name| (path(name), listed(EntryKind::Directory, 0))));
        let wanted =
            files.into_iter().filter(|it| it.2).map(|(path, size, _)| (path, size)).collect();

        let mut chosen: Vec<_> =
            coming_back(&listing, &wanted).into_iter().map(|it| it.0).collect();
        chosen.sort();
        assert_eq!(chosen, [path("new"), path("old/huge")]);
    }
}
