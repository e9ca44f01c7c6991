//! Frames to lines and back, with no I/O.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Id, MAX_FRAME_BYTES};

/// One direction's frames: [`Request`](crate::Request) or [`Event`](crate::Event).
pub trait Frame: Serialize + DeserializeOwned {
    /// Every `type`, which is how a newer peer's frame is told from a broken one.
    const TYPES: &[&str];
}

/// A frame is longer than [`MAX_FRAME_BYTES`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a frame is over the limit of {MAX_FRAME_BYTES} bytes")]
pub struct FrameTooLong;

/// A line that is not a frame. The decoder goes on with the next line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The line is over the limit. The rest of it is skipped as it arrives.
    #[error(transparent)]
    TooLong(#[from] FrameTooLong),
    /// The `type` is not one that this crate knows.
    #[error("unknown frame type {kind:?}")]
    Unknown {
        /// The `type`.
        kind: String,
        /// The `id`, if the line has one.
        id: Option<Id>,
    },
    /// The line is not JSON, or a field is missing or wrong.
    #[error("malformed frame: {reason}")]
    Malformed {
        /// What the parser found.
        reason: String,
        /// The `id`, if the line has one.
        id: Option<Id>,
    },
}

/// The line for a frame, with its line feed.
pub fn encode(frame: &impl Frame) -> Result<Vec<u8>, FrameTooLong> {
    let line = to_line(frame);
    if line.len() > MAX_FRAME_BYTES + 1 { Err(FrameTooLong) } else { Ok(line) }
}

pub(crate) fn to_line(frame: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(frame).expect("every map in a frame has string keys");
    line.push(b'\n');
    line
}

/// Turns bytes, cut anywhere, into frames. [`push`](Self::push) bytes in, then iterate.
///
/// Used that way it holds at most one frame and one push.
#[derive(Debug)]
pub struct Decoder<F> {
    buffer: Vec<u8>,
    /// Where the current line starts.
    start: usize,
    /// There is no line feed between `start` and here.
    searched: usize,
    /// The current line is over the limit and has been reported.
    skipping: bool,
    frame: PhantomData<fn() -> F>,
}

impl<F> Default for Decoder<F> {
    fn default() -> Self {
        Self::new()
    }
}

impl<F> Decoder<F> {
    /// A decoder at the start of a stream.
    pub fn new() -> Self {
        Self { buffer: Vec::new(), start: 0, searched: 0, skipping: false, frame: PhantomData }
    }

    /// Adds the next bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.start);
        self.searched -= self.start;
        self.start = 0;
        self.buffer.extend_from_slice(bytes);
    }
}

/// `None` means that more bytes are needed.
impl<F: Frame> Iterator for Decoder<F> {
    type Item = Result<F, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        while let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
            let line = &self.buffer[self.start..self.searched + offset];
            self.start = self.searched + offset + 1;
            self.searched = self.start;
            if std::mem::take(&mut self.skipping) {
                continue;
            }
            if line.len() > MAX_FRAME_BYTES {
                return Some(Err(FrameTooLong.into()));
            }
            if !line.trim_ascii().is_empty() {
                return Some(parse(line));
            }
        }
        self.searched = self.buffer.len();
        if self.skipping || self.searched - self.start > MAX_FRAME_BYTES {
            self.start = self.searched;
            if !std::mem::replace(&mut self.skipping, true) {
                return Some(Err(FrameTooLong.into()));
            }
        }
        None
    }
}

fn parse<F: Frame>(line: &[u8]) -> Result<F, DecodeError> {
    #[derive(Default, Deserialize)]
    struct Envelope {
        r#type: Option<String>,
        id: Option<Id>,
    }

    // Serde would also read a frame from an array.
    if line.trim_ascii_start().first() != Some(&b'{') {
        return Err(DecodeError::Malformed { reason: "not a JSON object".into(), id: None });
    }
    serde_json::from_slice(line).map_err(|error| {
        let Envelope { r#type, id } = serde_json::from_slice(line).unwrap_or_default();
        match r#type {
            Some(kind) if !F::TYPES.contains(&kind.as_str()) => {
                DecodeError::Unknown { kind: clip(&kind), id }
            }
            _ => DecodeError::Malformed { reason: clip(&error.to_string()), id },
        }
    })
}

/// Errors quote the peer, and must themselves fit in a frame.
fn clip(text: &str) -> String {
    text.chars().take(200).collect()
}
