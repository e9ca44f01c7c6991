//! What a path holds, in enough detail to tell whether it has changed.

use std::io::{self, Read};

use twox_hash::XxHash3_128;

use super::git;
use super::path::RelPath;

/// An index of a million files is about half this size.
const MAX_INDEX_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Version {
    Directory,
    /// The hash need not resist an attacker: a collision only leaves an edit out.
    File {
        hash: u128,
        mode: u32,
    },
    Link(Vec<u8>),
    Special,
}

impl Version {
    pub(super) fn of_file(path: &RelPath, contents: impl Read, mode: u32) -> io::Result<Self> {
        let mut hashing = Hashing::new(path, contents);
        io::copy(&mut hashing, &mut io::sink())?;
        Ok(hashing.digest().version(mode))
    }
}

/// Of its bytes, whatever it is called.
pub(crate) fn hash(inner: impl Read) -> io::Result<u128> {
    let mut hashing = Hashing { inner, hasher: XxHash3_128::new(), index: None };
    io::copy(&mut hashing, &mut io::sink()).map(|_| hashing.hasher.finish_128())
}

/// Hashes a file as it is read.
pub(super) struct Hashing<R> {
    inner: R,
    hasher: XxHash3_128,
    /// The bytes, if this is git's index, which is compared by its entries.
    index: Option<Vec<u8>>,
}

impl<R> Hashing<R> {
    pub(super) fn new(path: &RelPath, inner: R) -> Self {
        let is_index = path.name() == b"index" && path.is_in_dot_git();
        Self { inner, hasher: XxHash3_128::new(), index: is_index.then(Vec::new) }
    }

    pub(super) fn digest(&self) -> Digest {
        self.index
            .as_deref()
            .and_then(git::index::staged_hash)
            .map_or_else(|| Digest::Bytes(self.hasher.finish_128()), Digest::Staged)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Digest {
    Bytes(u128),
    /// Of the entries of git's index.
    Staged(u128),
}

impl Digest {
    pub(super) fn version(self, mode: u32) -> Version {
        match self {
            Self::Bytes(hash) => Version::File { hash, mode: mode & 0o777 },
            // Git also gives each new index the mode that the umask allows.
            Self::Staged(hash) => Version::File { hash, mode: 0o644 },
        }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.write(&buffer[..count]);
        self.index.take_if(|index| index.len() > MAX_INDEX_BYTES);
        self.index.iter_mut().for_each(|index| index.extend_from_slice(&buffer[..count]));
        Ok(count)
    }
}
