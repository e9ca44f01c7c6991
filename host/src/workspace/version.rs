//! What a path holds, in enough detail to tell whether it has changed.

use std::io::{self, Read};

use twox_hash::XxHash3_128;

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
    pub(super) fn of_file(contents: impl Read, mode: u32) -> io::Result<Self> {
        let mut hashing = Hashing::new(contents);
        io::copy(&mut io::BufReader::with_capacity(64 << 10, &mut hashing), &mut io::sink())?;
        Ok(hashing.version(mode))
    }
}

/// Hashes what is read through it.
pub(super) struct Hashing<R> {
    inner: R,
    hasher: XxHash3_128,
}

impl<R> Hashing<R> {
    pub(super) fn new(inner: R) -> Self {
        Self { inner, hasher: XxHash3_128::new() }
    }

    pub(super) fn version(&self, mode: u32) -> Version {
        Version::File { hash: self.hasher.finish_128(), mode: mode & 0o777 }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.write(&buffer[..count]);
        Ok(count)
    }
}
