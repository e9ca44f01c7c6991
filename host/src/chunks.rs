//! Feeds a reader to something that takes slices, such as a hasher.

use std::io::{self, BufRead, BufReader, Read};

pub(crate) fn each(source: impl Read, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut source = BufReader::with_capacity(256 << 10, source);
    while let chunk @ [_, ..] = source.fill_buf()? {
        take(chunk);
        let count = chunk.len();
        source.consume(count);
    }
    Ok(())
}
