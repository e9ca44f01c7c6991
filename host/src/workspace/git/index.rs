//! The entries of git's index, versions 2 to 4; see `gitformat-index(5)`.
//!
//! Git rewrites the index whenever it looks at a file's times, and editors make it look all day.
//! Only the entries say whether anything was staged.

use twox_hash::XxHash3_128;

/// The times, device, inode, mode, owner and size, which come before the object's name.
const STAT_BYTES: usize = 40;

/// SHA-1 and SHA-256. The file does not say which it uses.
const NAME_BYTES: [usize; 2] = [20, 32];

const HAS_MORE_FLAGS: u8 = 0x40;

struct Entry<'a> {
    path: &'a [u8],
    size: u32,
    mode: &'a [u8],
    object_and_flags: &'a [u8],
}

/// A hash of what is staged, or `None` if this is no index that we can read.
pub(in crate::workspace) fn staged_hash(index: &[u8]) -> Option<u128> {
    let mut hasher = XxHash3_128::new();
    visit(index, |entry| {
        [entry.mode, entry.object_and_flags, entry.path, b"\0"]
            .iter()
            .for_each(|part| hasher.write(part))
    })?;
    Some(hasher.finish_128())
}

/// The size that a file had when it was last staged.
pub(in crate::workspace) fn staged_size(index: &[u8], path: &[u8]) -> Option<u32> {
    let mut size = None;
    visit(index, |entry| size = size.or((entry.path == path).then_some(entry.size)))?;
    size
}

fn visit(index: &[u8], visit: impl FnMut(Entry<'_>)) -> Option<()> {
    let name_bytes = NAME_BYTES.into_iter().find(|&bytes| parse(index, bytes, |_| ()).is_some())?;
    parse(index, name_bytes, visit)
}

fn parse(index: &[u8], name_bytes: usize, mut visit: impl FnMut(Entry<'_>)) -> Option<()> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
    let version =
        number(index.strip_prefix(b"DIRC")?, 0).filter(|version| (2..=4).contains(version))?;
    let (mut rest, mut path) = (index.get(12..)?, Vec::new());
    for _ in 0..number(index, 8)? {
        let flags = rest.get(STAT_BYTES + name_bytes..)?.first_chunk::<2>()?;
        let fixed = STAT_BYTES + name_bytes + if flags[0] & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        // Version 4 gives how much of the last path to drop, and then what to add.
        let (dropped, start) =
            if version == 4 { varint(rest, fixed)? } else { (path.len(), fixed) };
        let end = start + memchr::memchr(0, rest.get(start..)?)?;
        path.truncate(path.len().checked_sub(dropped)?);
        path.extend_from_slice(&rest[start..end]);
        // The flags hold the path's length. Read at the wrong place, they do not.
        if path.len().min(0xfff) != usize::from(u16::from_be_bytes([flags[0] & 0xf, flags[1]]))
            || path.len() > 4096
        {
            return None;
        }
        visit(Entry {
            path: &path,
            size: number(rest, 36)?,
            mode: &rest[24..28],
            object_and_flags: &rest[STAT_BYTES..fixed],
        });
        rest = rest.get(if version == 4 { end + 1 } else { (end + 1).next_multiple_of(8) }..)?;
    }
    // A split index keeps most of its entries in another file.
    (!rest.starts_with(b"link")).then_some(())
}

/// Git's offset encoding: the value, and where the next field starts.
fn varint(bytes: &[u8], start: usize) -> Option<(usize, usize)> {
    let mut value = 0;
    for (count, &byte) in bytes.get(start..)?.iter().take(3).enumerate() {
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some((value, start + count + 1));
        }
        value = (value + 1) << 7;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refresh_is_told_from_staging_in_every_version() {
        let folder = tempfile::tempdir().unwrap();
        let after = |script: &str| {
            let mut shell = std::process::Command::new("sh");
            shell.args(["-ec", script]).current_dir(&folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
            assert!(shell.output().unwrap().status.success(), "{script}");
            std::fs::read(folder.path().join(".git/index")).unwrap()
        };
        let first = after(
            "git init -q; mkdir d; echo 1 > d/$(printf %0200d 0); echo 22 > e; echo > n; git add d e; git add -N n",
        );
        for script in ["touch -t 200101010000 e; git status", "git update-index --index-version 4"]
        {
            let index = after(script);
            assert!(
                index != first && staged_hash(&index) == Some(staged_hash(&first).unwrap()),
                "{script}"
            );
            assert_eq!((staged_size(&index, b"e"), staged_size(&index, b"d")), (Some(3), None));
        }
        assert_ne!(staged_hash(&after("echo 33 > e; git add e")), staged_hash(&first));
        (0..first.len()).for_each(|length| _ = staged_hash(&first[..length]));
        assert_eq!(
            staged_size(
                &after("rm -r .git; git init -q --object-format=sha256; git add d e"),
                b"e"
            ),
            Some(3)
        );
    }
}
